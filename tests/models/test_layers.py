"""Each layer against a direct transcription of its equations."""

import math

import pytest
import torch
from mmdet.models.layers import CSPLayer
from mmyolo.models.plugins import CBAM
from torch.nn import functional

from insulator_plugin.evaluation.complexity import count_parameters
from insulator_plugin.models import AMFDH, AWDMSM, ACDarknet, AttnC3, SANet, YOLOv4Neck
from insulator_plugin.models.layers.awdmsm import AWDMSMBlock, compute_positional_encoding
from insulator_plugin.models.layers.meta_acon import MetaACON
from insulator_plugin.models.necks.yolov4_neck import SPP


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "channels", "expected"),
    [(AWDMSM, 256, 218_385), (AWDMSM, 128, 54_921), (AWDMSM, 64, 15_177), (MetaACON, 128, 4_496), (SANet, 64, 24)],
)
def test_parameter_counts(layer, channels, expected):
    assert count_parameters(layer(channels)) == expected


@pytest.mark.parametrize("shape", [(1, 32, 1, 2), (1, 32, 7, 3), (3, 32, 4, 9)])
@pytest.mark.parametrize("layer", [AWDMSM, MetaACON, SANet, lambda c: AttnC3(c, c)])
def test_any_size_and_batch_in_training(layer, shape):
    x = torch.randn(shape)
    module = layer(32)
    assert module(x).shape == shape
    torch.testing.assert_close(module(x.contiguous(memory_format=torch.channels_last)), module(x), atol=1e-4, rtol=1e-3)


def test_positional_encoding_values():
    encoding = compute_positional_encoding(torch.zeros(1, 8, 3, 5))[:, 2, 4]
    expected = [f(cell * rate) for cell in (4, 2) for f in (math.sin, math.cos) for rate in (1, 0.01)]
    assert encoding.tolist() == pytest.approx(expected, abs=1e-6)


def test_awdmsm_starts_as_the_identity_with_only_xi_learning():
    module, x = AWDMSM(16), torch.randn(2, 16, 3, 4)
    assert torch.equal(module(x), x)
    module(x).square().sum().backward()
    assert [name for name, p in module.named_parameters() if p.grad.any()] == ["xi.weight"]


@torch.no_grad()
def test_awdmsm_equations():
    module, x = AWDMSM(16), torch.randn(1, 16, 3, 4)
    module.xi.weight.fill_(0.7)
    gates, encoded = module.adaptive_weights, x + compute_positional_encoding(x)
    q, k, v = (t.reshape(16, 12) for t in (module.query(encoded), module.key(encoded), module.value(x)))
    u = functional.relu(gates.squeeze(torch.cat([q.mean(1), k.mean(1), v.mean(1)])))
    k, v = k * gates.key_gate(u).sigmoid()[:, None], v * gates.value_gate(u).sigmoid()[:, None]
    heads = [v[h : h + 4] @ (q[h : h + 4].T @ k[h : h + 4] / 2).softmax(1).T for h in range(0, 16, 4)]
    torch.testing.assert_close(module(x), x + 0.7 * torch.cat(heads).reshape(x.shape))


def test_only_the_neck_form_has_an_outer_skip():
    x = torch.randn(1, 16, 3, 3)
    backbone_form, neck_form = AWDMSMBlock(16, residual=False), AWDMSMBlock(16, residual=True)
    torch.testing.assert_close(backbone_form(x), backbone_form[0](x))
    torch.testing.assert_close(neck_form(x), x + neck_form[1](neck_form[0](x)))


def test_initialized_backbone_gates_are_close_to_the_identity():
    backbone = ACDarknet(deepen_factor=0.33, widen_factor=0.25)
    backbone.init_weights()
    gates = [module for module in backbone.modules() if isinstance(module, CBAM)]
    assert len(gates) == 3
    for gate, channels in zip(gates, (64, 128, 256), strict=True):
        x = torch.randn(2, channels, 5, 6)
        torch.testing.assert_close(gate(x), 0.907 * x, rtol=1e-3, atol=0)


def test_attn_c3_equations():
    module, x = AttnC3(32, 32), torch.randn(2, 32, 5, 6)
    for parameter in module.cbam.parameters():  # the initial gates are the same for every input
        torch.nn.init.normal_(parameter, std=0.5)
    features, mlp = CSPLayer.forward(module, x), module.cbam.channel_attention.fc
    features = features * (mlp(features.mean((2, 3), True)) + mlp(features.amax((2, 3), True))).sigmoid()
    pooled = torch.cat([features.mean(1, True), features.amax(1, True)], 1)
    torch.testing.assert_close(module(x), features * module.cbam.spatial_attention.conv.conv(pooled).sigmoid())


def test_meta_acon_equation():
    module, x = MetaACON(8), torch.randn(2, 8, 3, 4)
    p1, p2 = (torch.nn.init.normal_(gain.weight).view(8, 1, 1) for gain in (module.p1, module.p2))
    beta = module.switch[1](module.switch[0](x.mean((2, 3)))).sigmoid().view(2, 8, 1, 1)
    d = (p1 - p2) * x
    torch.testing.assert_close(module(x), d * torch.sigmoid(beta * d) + p2 * x)


@pytest.mark.parametrize(("act", "expected"), [("MetaACON", 1_051_480), ("SiLU", 1_051_480 - 9 * 4_496)])
def test_amfdh_shapes_and_prior_bias(act, expected):
    head = AMFDH(num_classes=3, in_channels=[128, 256, 512], act_cfg=dict(type=act))
    head.init_weights()
    assert count_parameters(head) == expected
    outputs = head([torch.randn(1, c, 2, 3) for c in (128, 256, 512)])
    assert [levels[1].shape for levels in outputs] == [(1, 9, 2, 3), (1, 12, 2, 3), (1, 3, 2, 3)]
    assert head.levels[0].obj.bias.tolist() == pytest.approx([math.log(8 / 80**2)] * 3)


@torch.no_grad()
def test_sanet_equations():
    module, x = SANet(8, groups=2), torch.randn(2, 8, 3, 4)
    for parameter in module.parameters():
        parameter.normal_()
    gated = []
    for channel in range(8):
        plane, i = x[:, channel], channel % 2
        if channel % 4 < 2:
            gate, gate_input = module.channel_gate, plane.mean((1, 2), True)
        else:
            gate, gate_input = (
                module.spatial_gate,
                functional.layer_norm(plane, (3, 4)) * module.norm.weight[i] + module.norm.bias[i],
            )
        gated.append(plane * (gate.weight[i] * gate_input + gate.bias[i]).sigmoid())
    torch.testing.assert_close(module(x), torch.stack([gated[c] for c in (0, 4, 1, 5, 2, 6, 3, 7)], 1))


def test_spp_equals_parallel_pooling():
    x = torch.randn(1, 2, 15, 17)
    assert torch.equal(SPP()(x), torch.cat([*(functional.max_pool2d(x, k, 1, k // 2) for k in (13, 9, 5)), x], 1))


@pytest.mark.parametrize("depthwise", [True, False])
def test_yolov4_neck_gradient_does_not_explode(depthwise):
    torch.manual_seed(0)
    neck = YOLOv4Neck([128, 256, 512, 1024], depthwise)
    neck.init_weights()
    inputs = [torch.randn(2, 128 << i, 32 >> i, 32 >> i, requires_grad=True) for i in range(4)]
    sum((output * torch.randn_like(output)).sum() for output in neck(inputs)).backward()
    assert inputs[-1].grad.std() < 50

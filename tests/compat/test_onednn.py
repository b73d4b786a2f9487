"""The convolutions that replace oneDNN's backward pass."""

import copy

import pytest
import torch

from insulator_plugin.compat import onednn
from insulator_plugin.engine.precision import optimize_model


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_gradients_equal_torch(seed):
    torch.manual_seed(seed)
    size, stride = (3, 5, 7)[seed % 3], 1 + seed % 2
    plain = torch.nn.Conv2d(24, 24, size, stride, size // 2, groups=24, bias=seed < 6)
    optimized = optimize_model(torch.nn.ModuleDict(dict(backbone=copy.deepcopy(plain))))["backbone"]
    assert (type(optimized) is torch.nn.Conv2d) == (size == 3 and stride == 1)
    x = torch.randn(2, 24, *torch.randint(1, 20, (2,)).tolist(), requires_grad=True)
    expected, actual = (
        torch.autograd.grad(conv(x).square().sum(), [x, *conv.parameters()]) for conv in (plain, optimized)
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_im2col_gradients_equal_torch(seed, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(onednn, "IM2COL_PATCH_COUNT", (5, 40, 500)[seed % 3])  # strips of a row, of rows and of images
    torch.manual_seed(seed)
    plain = torch.nn.Conv2d(8, 64, 3, 1 + seed % 2, 1, bias=False)
    optimized = optimize_model(torch.nn.ModuleDict(dict(backbone=copy.deepcopy(plain))))["backbone"]
    x = torch.randn(3, 8, *torch.randint(1, 20, (2,)).tolist(), requires_grad=True)
    assert "Im2col" in optimized(x).grad_fn.name()
    expected, actual = (torch.autograd.grad(conv(x).square().sum(), [x, conv.weight]) for conv in (plain, optimized))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_strided_pointwise_gradient_is_correct_with_three_channels():
    layer = optimize_model(torch.nn.ModuleDict(dict(backbone=torch.nn.Conv2d(3, 32, 1, 2))))["backbone"]
    x = torch.rand(2, 3, 128, 160)
    (gradient,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    torch.testing.assert_close(gradient[0, :, 0, 0], x[..., ::2, ::2].sum((0, 2, 3)), atol=0, rtol=1e-4)


@pytest.mark.parametrize("groups", [1, 64])
def test_bf16_gradients_are_correct_at_width_one(groups):
    model = optimize_model(torch.nn.ModuleDict(dict(backbone=torch.nn.Conv2d(64, 64, 3, 2, 1, groups=groups))))
    x, layer = torch.randn(2, 64, 3, 1), model["backbone"]
    (expected,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(x)
    assert torch.allclose(torch.autograd.grad(output.sum(), layer.weight)[0], expected, atol=0.1)

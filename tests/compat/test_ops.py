import pytest
import torch
from helpers import run_python
from mmcv import _ext, ops
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction, multi_scale_deformable_attn_pytorch
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from torchvision.ops import deform_conv2d, roi_align

from insulator_plugin.compat import ops as substitute_ops

lite_only = pytest.mark.skipif(not _ext.__file__.endswith(".py"), reason="this environment has compiled mmcv")


def test_compiled_ops_take_precedence(tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv/__init__.py").touch()
    (tmp_path / "mmcv/_ext.py").write_text("compiled = True")
    assert run_python("-c", "import insulator_mmcv_ops, mmcv._ext; print(mmcv._ext.compiled)").strip() == "True"


def test_nms_applies_the_offset():
    boxes, scores = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]), torch.tensor([0.5, 0.9, 0.7])
    assert ops.nms(boxes, scores, 0.5)[1].tolist() == [1, 2]
    assert ops.nms(boxes, scores, 0.825)[1].tolist() == [1, 2, 0]  # IoU 9/11, or 10/12 with the offset
    assert ops.nms(boxes, scores, 0.825, offset=1)[1].tolist() == [1, 2]


def test_roi_align_and_its_gradient():
    features = torch.randn(2, 4, 9, 9, generator=torch.Generator().manual_seed(0), requires_grad=True)
    rois = torch.tensor([[0, 1.0, 2, 12, 15], [1, 0, 0, 8, 6]])
    actual, expected = ops.RoIAlign(3, 0.5)(features, rois), roi_align(features, rois, 3, 0.5, 0, True)
    assert_same_values_and_gradients(actual, expected, features)


def test_focal_loss_and_its_gradient():
    logits, labels = torch.linspace(-3, 3, 12).reshape(4, 3).requires_grad_(), torch.tensor([0, 2, 3, 1])
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3], reduction="none")
    loss, gradient = torch.empty(4, 3), torch.empty(4, 3)
    substitute_ops.sigmoid_focal_loss_forward(logits.detach(), labels, torch.empty(0), loss, gamma=2, alpha=0.25)
    substitute_ops.sigmoid_focal_loss_backward(logits, labels, torch.empty(0), gradient, gamma=2, alpha=0.25)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), logits)[0])


def assert_same_values_and_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), inputs) for out in (actual, expected)))


def test_deformable_convolutions_and_their_gradients():
    shapes = (2, 4, 8, 6), (2, 18, 4, 6), (3, 4, 3, 3), (2, 9, 4, 6), (3,)
    x, offset, weight, mask, bias = inputs = [torch.rand(shape, requires_grad=True) for shape in shapes]
    expected = deform_conv2d(x, offset, weight, None, (2, 1), 1)
    assert_same_values_and_gradients(ops.deform_conv2d(x, offset, weight, (2, 1), 1), expected, inputs[:3])
    actual = ops.modulated_deform_conv2d(x, offset, mask, weight, bias, (2, 1), 1)
    assert_same_values_and_gradients(actual, deform_conv2d(x, offset, weight, bias, (2, 1), 1, mask=mask), inputs)


@lite_only
def test_deformable_attention_as_mmcv_calls_it_on_a_gpu():
    shapes, level_shapes = ((1, 6, 2, 4), (1, 5, 2, 1, 3, 2), (1, 5, 2, 1, 3)), torch.tensor([[2, 3]])
    value, locations, weights = inputs = [torch.rand(shape, requires_grad=True) for shape in shapes]
    actual = MultiScaleDeformableAttnFunction.apply(value, level_shapes, torch.zeros(1), locations, weights, 64)
    expected = multi_scale_deformable_attn_pytorch(value, level_shapes, locations, weights)
    assert_same_values_and_gradients(actual, expected, inputs)


@lite_only
def test_unsupported_op_raises_with_its_name():
    with pytest.raises(NotImplementedError, match="softnms"):
        ops.soft_nms(torch.ones(1, 4), torch.ones(1))

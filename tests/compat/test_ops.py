import pytest
import torch
from helpers import run_python
from mmcv import _ext, ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from torchvision.ops import roi_align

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
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), features)[0] for out in (actual, expected)))


def test_focal_loss_and_its_gradient():
    logits, labels = torch.linspace(-3, 3, 12).reshape(4, 3).requires_grad_(), torch.tensor([0, 2, 3, 1])
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3], reduction="none")
    loss, gradient = torch.empty(4, 3), torch.empty(4, 3)
    substitute_ops.sigmoid_focal_loss_forward(logits.detach(), labels, torch.empty(0), loss, gamma=2, alpha=0.25)
    substitute_ops.sigmoid_focal_loss_backward(logits, labels, torch.empty(0), gradient, gamma=2, alpha=0.25)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), logits)[0])


@lite_only
def test_unsupported_op_raises_with_its_name():
    with pytest.raises(NotImplementedError, match="softnms"):
        ops.soft_nms(torch.ones(1, 4), torch.ones(1))

import pytest
import torch
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmyolo.models.losses.iou_loss import bbox_overlaps

from insulator_plugin.models import SIoU

PRED = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 10], [5, 5, 15, 15], [0, 0, 8, 4], [20, 30, 24, 32]])
TARGET = torch.tensor([[5.0, 0, 15, 10], [5, 5, 15, 15], [0, -10, 20, 30], [4, 1, 10, 11], [0, 0, 8, 10]])
GOLDEN = {
    5: [0.7662980, 0.9623035, 0.9001626, 0.9685320, 1.5075199],
    4: [0.7662980, 0.9623035, 0.9257368, 0.9808359, 1.5354475],
}


@pytest.mark.parametrize("theta", GOLDEN)
def test_golden_values_in_both_formats(theta):
    assert SIoU(theta, reduction="none")(PRED, TARGET).tolist() == pytest.approx(GOLDEN[theta], abs=1e-6)
    loss, score = SIoU(theta, "xywh", return_iou=True)(bbox_xyxy_to_cxcywh(PRED), bbox_xyxy_to_cxcywh(TARGET))
    assert (1 - score).tolist() == pytest.approx(GOLDEN[theta], abs=1e-6)
    assert loss.item() == pytest.approx(sum(GOLDEN[theta]) / 5)


def test_random_boxes_equal_mmyolo():
    corners = torch.rand(2, 500, 4, generator=torch.Generator().manual_seed(0)) * 50 + 1
    a, b = torch.cat([corners[..., :2], corners[..., :2] + corners[..., 2:]], -1)
    torch.testing.assert_close(SIoU(reduction="none")(a, b), 1 - bbox_overlaps(a, b, "siou", "xyxy", siou_theta=5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_identical_boxes_give_zero_and_a_finite_gradient(dtype):
    pred = (PRED * 40).to(dtype).requires_grad_()
    loss = SIoU()(pred, pred.detach())
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(0, abs=1e-6)
    assert pred.grad.isfinite().all()


def test_weights_and_empty_input():
    weight = torch.tensor([1.0, 0, 0, 0, 1])[:, None].expand(5, 4)
    assert SIoU()(PRED, TARGET, weight, avg_factor=2).item() == pytest.approx((0.7662980 + 1.5075199) / 2)
    assert SIoU()(torch.empty(0, 4), torch.empty(0, 4)) == 0

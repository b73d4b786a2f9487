"""The SCYLLA-IoU box loss.

Neither toolbox's version is usable: mmyolo's ``IoULoss`` never passes θ on, and mmdet's ``SIoULoss`` has the wrong
sign by default. This follows the original form, with the squares that AC-YOLO's Eq. 11 drops.
"""

import torch
from mmdet.models.losses.utils import weight_reduce_loss
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.registry import MODELS
from mmyolo.models.losses import IoULoss
from torch import Tensor


def _multiply_axes(xy: Tensor) -> Tensor:
    """Return ``xy.prod(-1)``, without the host synchronization of that function's backward pass."""
    return xy[..., 0] * xy[..., 1]


def compute_siou(pred_xyxy: Tensor, target_xyxy: Tensor, theta: float = 5, eps: float = 1e-7) -> Tensor:
    """Compute SIoU = IoU - (Δ + Ω) / 2 in fp32, with distance cost Δ and shape cost Ω.

    The angle cost is written without the arcsine, whose gradient is not finite where the centers coincide.

    Args:
        pred_xyxy: (..., 4) boxes.
        target_xyxy: (..., 4) boxes in the same units, paired with ``pred_xyxy``.
        theta: The exponent of the shape cost.
        eps: Added to each denominator.

    Returns:
        (...) scores, which are 1 for identical boxes.
    """
    (lo, hi), (target_lo, target_hi) = pred_xyxy.float().split(2, -1), target_xyxy.float().split(2, -1)
    size, target_size = hi - lo, target_hi - target_lo
    overlap = _multiply_axes((torch.minimum(hi, target_hi) - torch.maximum(lo, target_lo)).clamp(min=0))
    iou = overlap / (_multiply_axes(size) + _multiply_axes(target_size) - overlap + eps)

    offset = (target_lo + target_hi - lo - hi) / 2
    enclosing = torch.maximum(hi, target_hi) - torch.minimum(lo, target_lo)
    angle = 2 * _multiply_axes(offset)[..., None].abs() / (offset.square().sum(-1, keepdim=True) + eps)
    distance = 1 - torch.exp(-(2 - angle) * (offset / (enclosing + eps)).square())
    shape = (1 - torch.exp(-(size - target_size).abs() / (torch.maximum(size, target_size) + eps))) ** theta
    return iou - (distance + shape).sum(-1) / 2


@MODELS.register_module()
class SIoU(IoULoss):
    """The SIoU loss. The defaults suit mmdet; ``YOLOv5Head`` needs ``bbox_format='xywh'`` and ``return_iou=True``."""

    def __init__(
        self,
        theta: float = 5,
        bbox_format: str = "xyxy",
        reduction: str = "mean",
        return_iou: bool = False,
        loss_weight: float = 1.0,
        eps: float = 1e-7,
    ) -> None:
        if bbox_format not in ("xyxy", "xywh"):
            raise ValueError(f"bbox_format must be 'xyxy' or 'xywh', got {bbox_format!r}")
        super().__init__("siou", bbox_format, eps, reduction, loss_weight, return_iou)
        self.theta = theta

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Return the loss 1 - SIoU of paired (N, 4) boxes in ``bbox_format``, and with ``return_iou`` the (N,) SIoU."""
        if self.bbox_format == "xywh":
            pred, target = bbox_cxcywh_to_xyxy(pred.float()), bbox_cxcywh_to_xyxy(target.float())
        score = compute_siou(pred, target, self.theta, self.eps)
        if weight is not None and weight.dim() > score.dim():
            weight = weight.mean(-1)  # mmdet heads give a weight for each coordinate
        reduction = (reduction_override or self.reduction) if score.numel() else "sum"
        loss = self.loss_weight * weight_reduce_loss(
            1 - score, weight, reduction, avg_factor if score.numel() else None
        )
        return (loss, score) if self.return_iou else loss

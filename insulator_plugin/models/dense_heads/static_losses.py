"""Which losses may be computed on padded rows, and how the others are called."""

from mmdet.models.losses import CrossEntropyLoss, DistributionFocalLoss
from mmyolo.models.losses import IoULoss
from torch import Tensor, nn

from ..losses.siou import SIoU

ROW_WISE_LOSSES = (IoULoss, SIoU, CrossEntropyLoss, DistributionFocalLoss)


def is_row_wise(loss: nn.Module, reduction: str) -> bool:
    """Return whether ``loss`` is known to be the ``reduction`` of terms that each depend on one row.

    A subclass is not: it may use statistics of the batch, as Wise-IoU does, which padded rows would change.
    """
    return type(loss) in ROW_WISE_LOSSES and loss.reduction == reduction


def compute_weighted_loss(loss: nn.Module, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Call ``loss`` with element-wise ``weights`` only if one is not 1, since MMYOLO's heads pass none."""
    return loss(logits, targets) if (weights == 1).all() else loss(logits, targets, weight=weights)

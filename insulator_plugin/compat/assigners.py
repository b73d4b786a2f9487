"""The ATSS assigner of YOLOv6 and PP-YOLOE fails if a level has fewer cells than its ``topk``, as on a small crop."""

from types import SimpleNamespace

from mmyolo.models.task_modules.assigners import BatchATSSAssigner
from torch import Tensor

_select_stock_candidates = BatchATSSAssigner.select_topk_candidates


def _select_candidates(
    self: BatchATSSAssigner, distances: Tensor, num_level_priors: list[int], pad_bbox_flag: Tensor
) -> tuple[Tensor, Tensor]:
    """Call the stock method, which reads only ``topk`` from the assigner, with a ``topk`` that every level has."""
    assigner = SimpleNamespace(topk=min(self.topk, *num_level_priors))
    return _select_stock_candidates(assigner, distances, num_level_priors, pad_bbox_flag)


BatchATSSAssigner.select_topk_candidates = _select_candidates

"""YOLO heads whose anchors are stored with their weights."""

from typing import Any

import torch
from mmengine.registry import MODELS
from mmyolo.models.dense_heads import YOLOv5Head, YOLOv7Head
from torch import Tensor

from .static_yolov5 import StaticYOLOv5Head


class StoredAnchorsHead(YOLOv5Head):
    """Stores the anchors in the state dict, as (levels, priors, 2) pixels, because the box weights depend on them."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.register_buffer("anchors", torch.tensor(self.prior_generator.base_sizes, dtype=torch.float))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.prior_generator.base_sizes = self.anchors.tolist()
        self.prior_generator.base_anchors = self.prior_generator.gen_base_anchors()
        self.priors_base_sizes.copy_(self.anchors / self.anchors.new_tensor(self.featmap_strides)[:, None, None])
        self.featmap_sizes = [torch.empty(1)] * self.num_levels  # makes the head rebuild its cached grid

    def loss_by_feat(self, cls_scores: list[Tensor], *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Compute the losses. Objectness is a mean over cells, so it is scaled by the input's area over 640 x 640."""
        losses = super().loss_by_feat(cls_scores, *args, **kwargs)
        area = cls_scores[0].shape[2:].numel() * self.featmap_strides[0] ** 2
        return {**losses, "loss_obj": losses["loss_obj"] * area / 640**2}


@MODELS.register_module()
class FittedYOLOv5Head(StoredAnchorsHead, StaticYOLOv5Head):  # type: ignore[misc]
    """``YOLOv5Head`` with stored anchors and a static loss."""


@MODELS.register_module()
class FittedYOLOv7Head(StoredAnchorsHead, YOLOv7Head):
    """``YOLOv7Head`` with stored anchors."""

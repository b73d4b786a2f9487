"""Stock heads that fail with standard inputs. Two are also registered by the names that runs store."""

from typing import Any

from mmdet.models.dense_heads import CenterNetHead, SSDHead
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmyolo.models.dense_heads import YOLOXHead
from torch import Tensor

_split_stock_targets = YOLOXHead.gt_instances_preprocess
_predict_stock_centers = CenterNetHead._predict_by_feat_single


def _split_targets(batch_gt_instances: Tensor | list[InstanceData], batch_size: int) -> list[InstanceData]:
    """Also accept a list of ``InstanceData``. The stock method takes only the tensor of ``yolov5_collate``."""
    if isinstance(batch_gt_instances, list):
        return batch_gt_instances
    return _split_stock_targets(batch_gt_instances, batch_size)


def _predict_centers(
    self: CenterNetHead, heatmap: Tensor, sizes: Tensor, offsets: Tensor, img_meta: dict, **kwargs: Any
) -> InstanceData:
    """Also accept a channels-last ``heatmap``, and an image without the ``border`` of ``RandomCenterCropPad``."""
    img_meta = {"border": (0, 0, 0, 0), **img_meta}
    return _predict_stock_centers(self, heatmap.contiguous(), sizes, offsets, img_meta, **kwargs)


CenterNetHead._predict_by_feat_single = _predict_centers
YOLOXHead.gt_instances_preprocess = staticmethod(_split_targets)
SSDHead.loss_cls = None  # mmdet 3.3.0 reads it from every head when it predicts
MODELS.register_module("ListYOLOXHead", module=YOLOXHead)
MODELS.register_module("PredictingSSDHead", module=SSDHead)

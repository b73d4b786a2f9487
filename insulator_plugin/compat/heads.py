"""Subclasses of two stock heads that fail with MMDetection's standard inputs."""

from mmdet.models.dense_heads import SSDHead
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmyolo.models.dense_heads import YOLOXHead


@MODELS.register_module()
class ListYOLOXHead(YOLOXHead):
    """``YOLOXHead`` for a list of ``InstanceData``. The stock head takes only the tensor of ``yolov5_collate``."""

    @staticmethod
    def gt_instances_preprocess(batch_gt_instances: list[InstanceData], batch_size: int) -> list[InstanceData]:
        """Return the list unchanged."""
        return batch_gt_instances


@MODELS.register_module()
class PredictingSSDHead(SSDHead):
    """``SSDHead`` with a ``loss_cls`` attribute, which mmdet 3.3.0 reads from every head when it predicts."""

    loss_cls = None

"""A head's outputs as boxes and scores, in a form that is cheap in an ONNX runtime."""

from collections.abc import Sequence
from typing import Any

import torch
from mmyolo.models.dense_heads import YOLOv8Head, YOLOv8HeadModule
from mmyolo.models.task_modules.coders import DistancePointBBoxCoder
from torch import Tensor

_DISTANCE_SIGNS = (-1.0, -1.0, 1.0, 1.0)  # of the distances from a point to the left, top, right and bottom of its box


def _flatten_maps(maps: Sequence[Tensor], column_count: int) -> Tensor:
    """Concatenate (B, A * column_count, H, W) maps as (B, N, column_count)."""
    return torch.cat([one.permute(0, 2, 3, 1).reshape(one.shape[0], -1, column_count) for one in maps], 1)


def _has_yolov8_decoding(head: Any) -> bool:
    """Return whether the head computes its boxes as YOLOv8's does. A subclass may override any step."""
    module = head.head_module
    return (
        type(head).forward is YOLOv8Head.forward
        and type(module).forward is YOLOv8HeadModule.forward
        and type(module).forward_single is YOLOv8HeadModule.forward_single
        and type(head.bbox_coder) is DistancePointBBoxCoder
        and module.reg_max > 1
    )


def _decode_distances(logits: Tensor, bins: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Map (B, 4 * R, H, W) logits of the (R,) distance ``bins`` from the (W,) ``x`` and (H,) ``y`` to (B, 4, H * W).

    Cells are the innermost axis of every step, so that a runtime vectorizes over them. MMYOLO's layout has the 16 bins
    and then the 4 coordinates there.
    """
    cell_count = y.shape[0] * x.shape[0]
    probabilities = logits.reshape(-1, 4, len(bins), cell_count).softmax(2)
    distances = (bins[None] @ probabilities).reshape(-1, 4, cell_count)
    is_x, signs = torch.tensor([1.0, 0, 1, 0])[:, None, None], torch.tensor(_DISTANCE_SIGNS)[:, None]
    return distances * signs + (is_x * x + (1 - is_x) * y[:, None]).reshape(4, -1)


def _decode_yolov8(head: Any, features: Sequence[Tensor], input_hw: Sequence[int]) -> tuple[Tensor, Tensor]:
    """No size is read from a feature map: OpenVINO fuses nothing into a convolution whose output shape is read."""
    module, boxes, scores = head.head_module, [], []
    levels = zip(features, module.reg_preds, module.cls_preds, head.featmap_strides, strict=True)
    for feature, box_branch, class_branch, stride in levels:
        y, x = ((torch.arange(side // stride).float() + head.prior_generator.offset) * stride for side in input_hw)
        boxes.append(_decode_distances(box_branch(feature), module.proj * stride, x, y))
        scores.append(class_branch(feature).sigmoid().reshape(-1, head.num_classes, y.shape[0] * x.shape[0]))
    return torch.cat(boxes, 2).transpose(1, 2), torch.cat(scores, 2).transpose(1, 2)


def _decode_boxes(coder: Any, priors: Tensor, regressions: Tensor, strides: Tensor) -> Tensor:
    """Return (B, N, 4) xyxy boxes from (B, N, 4) ``regressions``, for N ``priors`` and their (N,) ``strides``."""
    if type(coder) is DistancePointBBoxCoder:  # at a static shape, OpenVINO broadcasts its coordinates to N x N
        return priors.repeat(1, 2) + regressions * (strides[:, None] * torch.tensor(_DISTANCE_SIGNS))
    return coder.decode(priors[None], regressions, strides)


def decode_head_outputs(head: Any, features: Sequence[Tensor], input_hw: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Run a head of the YOLOv5 family, and return (B, N, 4) xyxy boxes and (B, N, classes) scores."""
    if _has_yolov8_decoding(head):
        return _decode_yolov8(head, features, input_hw)
    class_maps, box_maps, *object_maps = head(features)
    priors = head.prior_generator.grid_priors([one.shape[2:] for one in class_maps], device="cpu")
    strides = [torch.full_like(p[:, 0], stride) for p, stride in zip(priors, head.featmap_strides, strict=True)]
    boxes = _decode_boxes(head.bbox_coder, torch.cat(priors), _flatten_maps(box_maps, 4), torch.cat(strides))
    scores = _flatten_maps(class_maps, head.num_classes).sigmoid()
    return boxes, scores * _flatten_maps(object_maps[0], 1).sigmoid() if object_maps else scores

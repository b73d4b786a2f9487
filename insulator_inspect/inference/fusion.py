"""Weighted box fusion over several views of one image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..structures.box_ops import apply_nms, compute_diagonals, compute_iof, compute_iou
from ..structures.detections import Detections, concatenate_detections
from .slicing import Region

EDGE_PX = 3  # at the network's scale
SAME_OBJECT_IOU = 0.45
BEST_SIZE_RATIO = 1.2  # to the class's median size in training
LOG_SIZE_SIGMA = 0.8


class RegionDetections(NamedTuple):
    """One view: a region, and what the network found in it, in pixels of the full-size image."""

    region: Region
    detections: Detections


def is_untruncated(xyxy: np.ndarray, region: Region, image_wh: tuple[int, int]) -> np.ndarray:
    """Return (N,): whether each of the (N, 4) boxes is clear of those region edges that are not image edges."""
    margin = EDGE_PX / region.scale
    low, high = region.xyxy[:2], region.xyxy[2:]
    clear_low = (xyxy[:, :2] > low + margin) | (low < margin)
    clear_high = (xyxy[:, 2:] < high - margin) | (high > np.subtract(image_wh, margin))
    return (clear_low & clear_high).all(1)


def _weigh_by_size(detections: Detections, region: Region, box_sizes: np.ndarray) -> np.ndarray:
    diagonals = np.maximum(compute_diagonals(detections.xyxy) * region.scale, 1)
    log_ratios = np.log(diagonals / (BEST_SIZE_RATIO * box_sizes[detections.labels]))
    return np.exp(-0.5 * (log_ratios / LOG_SIZE_SIGMA) ** 2) + 1e-6


def fuse_detections(views: Sequence[RegionDetections], image_wh: tuple[int, int], box_sizes: np.ndarray) -> Detections:
    """Fuse views by weighted box fusion.

    Every view that contains an object untruncated votes on its score, with 0 if it missed it. A vote's weight is a
    Gaussian of the log ratio between the object's size in that view and its class's size in training. So an ROI
    decides about a small defect, and the full frame about a long string.

    Args:
        views: One or more views of the image.
        image_wh: The size of the full image.
        box_sizes: (C,) median box diagonal of each class in training, in network pixels.

    Returns:
        One box per object, in descending score order.
    """
    if len(views) == 1:
        return views[0].detections
    views = [
        RegionDetections(region, view_detections[is_untruncated(view_detections.xyxy, region, image_wh)])
        for region, view_detections in views
    ]
    proposals = [
        replace(view_detections, scores=view_detections.scores * _weigh_by_size(view_detections, region, box_sizes))
        for region, view_detections in views
    ]
    objects = apply_nms(concatenate_detections(proposals), SAME_OBJECT_IOU)
    total_weight, total_score, total_xyxy = np.zeros(len(objects)), np.zeros(len(objects)), np.zeros((len(objects), 4))
    for region, view_detections in views:
        indices = np.flatnonzero(compute_iof(objects.xyxy, region.xyxy[None])[:, 0] > 0.5)
        inside, scores = objects[indices], np.zeros(len(indices))
        weights = _weigh_by_size(inside, region, box_sizes)
        if len(view_detections):
            is_match = compute_iou(inside.xyxy, view_detections.xyxy) >= SAME_OBJECT_IOU
            match_scores = np.where(
                is_match & (inside.labels[:, None] == view_detections.labels), view_detections.scores, 0
            )
            scores = match_scores.max(1)
            total_xyxy[indices] += (weights * scores)[:, None] * view_detections.xyxy[match_scores.argmax(1)]
        total_score[indices] += weights * scores
        total_weight[indices] += np.where((scores > 0) | is_untruncated(inside.xyxy, region, image_wh), weights, 0)
    kept = total_score > 0
    xyxy, scores = total_xyxy[kept] / total_score[kept, None], total_score[kept] / total_weight[kept]
    return apply_nms(Detections(xyxy, scores, objects.labels[kept]), SAME_OBJECT_IOU)  # averaging can merge two boxes

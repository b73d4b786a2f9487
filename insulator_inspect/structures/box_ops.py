"""Box geometry and non-maximum suppression."""

from collections.abc import Sequence

import cv2
import numpy as np

from .detections import Detections


def compute_box_sizes(xyxy: np.ndarray) -> np.ndarray:
    """Return the (..., 2) widths and heights of (..., 4) xyxy boxes."""
    return xyxy[..., 2:] - xyxy[..., :2]


def compute_diagonals(xyxy: np.ndarray) -> np.ndarray:
    """Return the (...) diagonal lengths of (..., 4) xyxy boxes."""
    return np.linalg.norm(compute_box_sizes(xyxy), axis=-1)


def _compute_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    width, height = (np.minimum.outer(a[:, i + 2], b[:, i + 2]) - np.maximum.outer(a[:, i], b[:, i]) for i in (0, 1))
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (A, B) intersection over union of (A, 4) and (B, 4) xyxy boxes."""
    intersections = _compute_intersections(a, b)
    unions = compute_box_sizes(a).prod(1)[:, None] + compute_box_sizes(b).prod(1) - intersections
    return intersections / np.maximum(unions, 1e-9)


def compute_iof(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (A, B) intersection of (A, 4) and (B, 4) xyxy boxes, divided by the area of the box of ``a``."""
    return _compute_intersections(a, b) / np.maximum(compute_box_sizes(a).prod(1), 1e-9)[:, None]


def apply_nms(detections: Detections, max_iou: float, class_agnostic: bool = False) -> Detections:
    """Apply greedy non-maximum suppression at IoU > ``max_iou``, by default per class, and sort by score."""
    xywh = np.hstack([detections.xyxy[:, :2], compute_box_sizes(detections.xyxy)]).astype(float)
    kept_indices = [np.zeros(0, int)]
    groups = np.zeros_like(detections.labels) if class_agnostic else detections.labels
    for group in set(groups.tolist()):
        indices = np.flatnonzero(groups == group)
        selected = cv2.dnn.NMSBoxes(xywh[indices].tolist(), detections.scores[indices].tolist(), 0, max_iou)
        kept_indices.append(indices[np.array(selected, int)])
    return detections[np.concatenate(kept_indices)].sort_by_score()


def select_top_class_indices(detections: Detections, exempt_labels: Sequence[int] = ()) -> np.ndarray:
    """Reduce multi-label detections to the highest-scoring class of each box.

    Args:
        detections: Rows with identical coordinates are one box under different classes.
        exempt_labels: The classes that share a box with others. They neither displace a class nor are displaced.

    Returns:
        (K,) row indices, in descending score order.
    """
    order = np.argsort(-detections.scores, kind="stable")
    groups = np.where(np.isin(detections.labels, exempt_labels), detections.labels, -1)
    keys = np.column_stack([detections.xyxy, groups])[order]
    return order[np.sort(np.unique(keys, axis=0, return_index=True)[1])]

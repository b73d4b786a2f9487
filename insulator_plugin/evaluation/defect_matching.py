"""Matching of defect boxes by their location, for labels whose boxes follow another convention than the model's."""

import numpy as np

from insulator_inspect.structures.box_ops import compute_box_sizes

MAX_AREA_RATIO = 10


def _contains_centers(outer_xyxy: np.ndarray, inner_xyxy: np.ndarray) -> np.ndarray:
    centers = (inner_xyxy[:, :2] + inner_xyxy[:, 2:]) / 2
    return ((outer_xyxy[:, None, :2] <= centers) & (centers <= outer_xyxy[:, None, 2:])).all(2)


def match_defects(xyxy: np.ndarray, gt_xyxy: np.ndarray) -> np.ndarray:
    """Match greedily, regardless of class: either box contains the other's center, and their areas are similar.

    Args:
        xyxy: (N, 4) detections in descending score order.
        gt_xyxy: (M, 4) labeled defects.

    Returns:
        (N,) the index of each detection's labeled defect, or -1.
    """
    area_ratios = compute_box_sizes(xyxy).prod(1)[:, None] / compute_box_sizes(gt_xyxy).prod(1)
    is_candidate = _contains_centers(xyxy, gt_xyxy) | _contains_centers(gt_xyxy, xyxy).T
    is_candidate &= (area_ratios >= 1 / MAX_AREA_RATIO) & (area_ratios <= MAX_AREA_RATIO)
    gt_indices = np.full(len(xyxy), -1)
    for index, row in enumerate(is_candidate):
        if row.any():
            gt_indices[index] = row.argmax()
            is_candidate[:, gt_indices[index]] = False
    return gt_indices

"""Relates defects to insulators, and converts thresholded detections to an inspection result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..structures.box_ops import apply_nms, compute_box_sizes, compute_diagonals, compute_iof
from ..structures.detections import Detections, concatenate_detections
from ..structures.discs import InsulatorString
from ..structures.flagging import MIN_INSULATOR_IOF, compute_insulator_support, derive_status
from ..structures.results import BoxResult, InspectionResult
from .model_info import ModelInfo
from .slicing import MAX_ROI_SCALE
from .string_evidence import BROKEN_DISC_CLASS, MISSING_DISC_CLASS, describe_strings

SAME_DEFECT_IOU = 0.45
SLENDER_ASPECT_RATIO = 2.5
MIN_RESOLUTION_RATIO = 0.5  # of an insulator's diagonal at the scale inspected, to its size in training


def rescore_defects(detections: Detections, info: ModelInfo) -> Detections:
    """Scale the score of each defect that needs an insulator by the confidence that it is on one.

    Returns:
        The detections in descending score order, with one class per defect. They are unchanged if
        ``info.full_support_score`` is 0.
    """
    if not info.full_support_score:
        return detections.sort_by_score()
    rule = info.flag_rule
    is_defect = np.isin(detections.labels, rule.defect_labels)
    defects = detections[is_defect]
    support = compute_insulator_support(defects, detections.select_labels(rule.insulator_labels))
    weights = np.where(np.isin(defects.labels, rule.attached_labels), support / info.full_support_score, 1).clip(max=1)
    defects = apply_nms(replace(defects, scores=defects.scores * weights), SAME_DEFECT_IOU, class_agnostic=True)
    return concatenate_detections([detections[~is_defect], defects]).sort_by_score()


def assign_defects_to_insulators(defects: Detections, insulators: Detections) -> list[int | None]:
    """Choose, among the insulators that contain each defect, the one whose axis is nearest to it.

    A string runs along its box's center line or a diagonal, and a slanted one's box often covers part of its neighbor.
    """
    if not len(insulators):
        return [None] * len(defects)
    iof, defect_sizes = compute_iof(defects.xyxy, insulators.xyxy), compute_box_sizes(defects.xyxy)
    half = compute_box_sizes(insulators.xyxy) / 2
    offset = np.abs((defects.xyxy[:, :2] + defect_sizes / 2)[:, None] - (insulators.xyxy[:, :2] + half))
    to_diagonal = np.abs(offset[..., 0] * half[:, 1] - offset[..., 1] * half[:, 0]) / np.linalg.norm(half, axis=1)
    to_center_line = np.where(half[:, 0] < half[:, 1], offset[..., 0], offset[..., 1])
    is_slender = half.max(1) > SLENDER_ASPECT_RATIO * half.min(1)
    distance = np.minimum(to_diagonal, np.where(is_slender, to_center_line, np.inf))
    affinity = iof * insulators.scores / (1 + distance / defect_sizes.max(1, keepdims=True))
    affinity[iof < MIN_INSULATOR_IOF] = 0
    return [int(row.argmax()) if row.any() else None for row in affinity]


def _is_too_small(insulators: Detections, size_wh: tuple[int, int], info: ModelInfo, mode: str) -> bool:
    """Return whether no insulator had enough pixels, at the scale inspected, for a defect on it to be found."""
    scale = min(info.image_size / max(size_wh), 1) if mode == "fast" else MAX_ROI_SCALE
    if not info.get_labels_with_role("insulator"):
        return info.detail_scale > 1 and scale < 1
    trained_sizes = np.array([info.box_sizes[info.classes[label]] for label in insulators.labels]) * info.detail_scale
    has_min_resolution = compute_diagonals(insulators.xyxy) * scale >= MIN_RESOLUTION_RATIO * trained_sizes
    return len(insulators) > 0 and not has_min_resolution.any()


def build_result(
    detections: Detections,
    size_wh: tuple[int, int],
    info: ModelInfo,
    mode: str = "closer",
    strings: Sequence[InsulatorString] | None = None,
) -> InspectionResult:
    """Build the result for one image, from the ``detections`` that passed the thresholds, in full-size pixels."""
    rule, string_labels = info.flag_rule, info.get_string_labels()
    defects = np.flatnonzero(np.isin(detections.labels, rule.defect_labels))
    insulators = np.flatnonzero(np.isin(detections.labels, rule.insulator_labels))
    boxes = [
        BoxResult(label=info.classes[label], role=info.roles[info.classes[label]], score=round(score, 4), xyxy=xyxy)
        for xyxy, score, label in zip(
            detections.xyxy.round(1).tolist(), detections.scores.tolist(), detections.labels.tolist(), strict=True
        )
    ]
    is_counted = rule.find_counted_defects(detections)
    insulator_indices = assign_defects_to_insulators(detections[defects], detections[insulators])
    for index, insulator_index in zip(defects, insulator_indices, strict=True):
        # A string that overlaps a defective string is its neighbor, and not its insulator.
        has_insulator = insulator_index is not None and detections.labels[index] not in string_labels
        boxes[index]["insulator"] = int(insulators[insulator_index]) if has_insulator else None
        boxes[index]["is_counted"] = bool(is_counted[index])
    if strings is not None:
        names = np.array(info.classes)[detections.labels]
        failed_xyxy = (detections.xyxy[names == name] for name in (MISSING_DISC_CLASS, BROKEN_DISC_CLASS))
        for index, results in zip(
            insulators, describe_strings(strings, detections[insulators], *failed_xyxy), strict=True
        ):
            boxes[index]["strings"] = results
    is_too_small = _is_too_small(detections.select_labels(string_labels), size_wh, info, mode)
    is_insulator_missing = bool(rule.insulator_labels) and not len(insulators)
    status = derive_status(
        is_flagged=bool(is_counted.any()), is_too_small=is_too_small, is_insulator_missing=is_insulator_missing
    )
    result = InspectionResult(status=status, width=size_wh[0], height=size_wh[1], boxes=boxes)
    if is_too_small:
        result["is_too_small"] = True
    return result

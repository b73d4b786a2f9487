"""Whether a fine-tuned model is better than its starting model, by their errors on the same held-out images."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from insulator_inspect.structures.box_ops import compute_iof

from .defect_matching import match_defects
from .matching import EvaluationSample

MIN_TOWER_COUNT = 2  # the images of one tower show the same defects, and are no independent evidence
MISS_COST = 2  # in false boxes: one of those costs a glance, and a miss leaves a defect on the line
MAX_P_VALUE = 0.05
MIN_UNCHECKED_IOF = 0.5

type Verdict = Literal["better", "worse", "too little data to tell"]


class DefectCounts(NamedTuple):
    """A model's defect boxes in one image. ``unchecked`` ones lie where the reviewer said nothing."""

    found: int
    missed: int
    false: int
    unchecked: int


class ModelComparison(TypedDict):
    """A checkpoint's ``meta.comparison``. ``initial`` and ``tuned`` have the sums of ``DefectCounts``."""

    verdict: Verdict
    tower_count: int
    image_count: int
    partly_checked_count: int
    initial: dict[str, int]
    tuned: dict[str, int]


def count_defects(sample: EvaluationSample, defect_labels: Sequence[int]) -> DefectCounts:
    """Count the detections of a thresholded ``sample``. A box of any defect class finds a defect of any other."""
    defects = sample.detections.select_labels(defect_labels).sort_by_score()
    xyxy, labels = defects.xyxy, defects.labels
    gt_xyxy = sample.gt_xyxy[np.isin(sample.gt_labels, defect_labels)]
    is_match = match_defects(xyxy, gt_xyxy) >= 0
    is_ignored = (compute_iof(xyxy, sample.crowd_xyxy) > MIN_UNCHECKED_IOF) & (labels[:, None] == sample.crowd_labels)
    found, unchecked = int(is_match.sum()), int((is_ignored.any(1) & ~is_match).sum())
    return DefectCounts(found, len(gt_xyxy) - found, len(xyxy) - found - unchecked, unchecked)


def _is_significant(gains: Sequence[int]) -> bool:
    """Return whether the total of ``gains`` is positive, and so are most of them by a one-sided sign test."""
    win_count, trial_count = sum(gain > 0 for gain in gains), sum(gain != 0 for gain in gains)
    p_value = sum(math.comb(trial_count, count) for count in range(win_count, trial_count + 1)) / 2**trial_count
    return sum(gains) > 0 and p_value <= MAX_P_VALUE


def decide_verdict(initial: Sequence[DefectCounts], tuned: Sequence[DefectCounts], tower_count: int) -> Verdict:
    """Compare the cost of each image's errors. "better" must hold even if every added unchecked box is false."""
    if tower_count < MIN_TOWER_COUNT:
        return "too little data to tell"
    pairs = list(zip(initial, tuned, strict=True))
    gains = [MISS_COST * (old.missed - new.missed) + old.false - new.false for old, new in pairs]
    if _is_significant([-gain for gain in gains]):
        return "worse"
    added_counts = [max(new.unchecked - old.unchecked, 0) for old, new in pairs]
    is_better = _is_significant([gain - added for gain, added in zip(gains, added_counts, strict=True)])
    return "better" if is_better else "too little data to tell"


def sum_counts(counts: Sequence[DefectCounts]) -> dict[str, int]:
    """Return the total of each field."""
    return {field: sum(getattr(row, field) for row in counts) for field in DefectCounts._fields}


def describe_comparison(comparison: ModelComparison) -> str:
    """Return the verdict and its counts, as sentences."""
    initial, tuned = comparison["initial"], comparison["tuned"]
    text = f"Compared with its starting model: {comparison['verdict']}."
    if not comparison["tower_count"]:
        return f"{text} No tower was held out from training; review more towers to compare the models."
    text += (
        f" Held out from training: towers {comparison['tower_count']}, images {comparison['image_count']}, defect "
        f"boxes {tuned['found'] + tuned['missed']}. Found: {tuned['found']}, and {initial['found']} before. "
        f"False boxes: {tuned['false']}, and {initial['false']} before."
    )
    if count := comparison["partly_checked_count"]:
        text += (
            f" Images that were not fully checked: {count}. A defect that both models miss there is not counted, and "
            f"these boxes are neither found nor false: {tuned['unchecked']}, and {initial['unchecked']} before."
        )
    return text

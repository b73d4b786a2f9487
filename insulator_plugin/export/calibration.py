"""Chooses an exported model's score thresholds on val, for a stated false-alarm rate."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from insulator_inspect.inference.model_info import Calibration, ModelInfo
from insulator_inspect.structures.flagging import FlagRule

from ..datasets.splits.sufficiency import MIN_VAL_IMAGES
from ..evaluation.matching import (
    DEFAULT_THRESHOLD,
    ClassMatches,
    EvaluationSample,
    compute_map,
    compute_thresholds_by_recall,
    find_best_threshold,
    match_detections,
)

DEFAULT_FALSE_ALARM_RATE = 0.05
DEFECT_BETA = 1.5  # a false box costs a glance at its crop, and a miss leaves a defect on the line
DEFECT_IOU = 0.15  # a box anywhere on a defect leads a crew to it, and datasets box defects differently
MIN_TRUE_POSITIVES = 10
MIN_AP = 5
MIN_HEALTHY_IMAGES = 20
SCORE_STEP = 1e-4  # thresholds are stored with four decimals


def _limit_false_alarms(
    thresholds: np.ndarray, top_scores: np.ndarray, matches: Sequence[ClassMatches], max_flagged: int
) -> np.ndarray:
    """Greedily raise thresholds to clear the flagged image that costs the fewest true positives, until few remain.

    Args:
        thresholds: (D,) one for each defect class.
        top_scores: (N, D) the highest score of each class in each healthy image.
        matches: The matches of each class on val.
        max_flagged: How many healthy images may stay flagged.
    """
    true_scores = [class_matches.scores[class_matches.is_true_positive[0]] for class_matches in matches]

    def count_true_positives(candidate: np.ndarray) -> int:
        return sum(int((scores >= threshold).sum()) for scores, threshold in zip(true_scores, candidate, strict=True))

    while len(flagged := top_scores[(top_scores >= thresholds).any(1)]) > max_flagged:
        candidates = np.maximum(thresholds, flagged + SCORE_STEP)
        thresholds = max(candidates, key=lambda candidate: (count_true_positives(candidate), -candidate.sum()))
    return thresholds


def _compute_top_defect_scores(sample: EvaluationSample, thresholds: np.ndarray, rule: FlagRule) -> list[float]:
    """Return the highest score of each defect class that could flag the image, at the insulators' ``thresholds``."""
    min_scores = thresholds.copy()
    min_scores[list(rule.defect_labels)] = 0
    detections = sample.apply_thresholds(min_scores.tolist()).detections
    counted = detections[rule.find_counted_defects(detections)]
    return [float(counted.scores[counted.labels == label].max(initial=0)) for label in rule.defect_labels]


def _choose_class_thresholds(
    matches: Sequence[ClassMatches],
    loose_matches: Sequence[ClassMatches],
    info: ModelInfo,
    previous: Calibration,
    labeled_image_count: int,
) -> Calibration:
    """Choose each class's threshold by F-score. Without enough evidence, take that of ``previous``, or the default."""
    calibration, defect_labels = Calibration({}, {}), info.get_labels_with_role("defect")
    for label, name in enumerate(info.classes):
        by_recall = compute_thresholds_by_recall(matches[label])
        has_previous = name in previous.thresholds and name not in previous.uncalibrated
        is_found = (
            matches[label].is_true_positive[0].sum() >= MIN_TRUE_POSITIVES and compute_map([matches[label]]) >= MIN_AP
        )
        if is_found and (labeled_image_count >= MIN_VAL_IMAGES or not has_previous):
            class_matches, beta = (loose_matches[label], DEFECT_BETA) if label in defect_labels else (matches[label], 1)
            threshold = find_best_threshold(class_matches, beta)
        elif has_previous:
            threshold, by_recall = previous.thresholds[name], previous.by_recall.get(name, by_recall)
            calibration.inherited.append(name)
        else:
            threshold = DEFAULT_THRESHOLD
            calibration.uncalibrated.append(name)
        calibration.thresholds[name], calibration.by_recall[name] = round(threshold, 4), by_recall
    return calibration


def calibrate_thresholds(
    samples: Sequence[EvaluationSample],
    is_healthy: Sequence[bool],
    info: ModelInfo,
    false_alarm_rate: float,
    previous: Calibration | None = None,
    negative_count: int = 0,
) -> Calibration:
    """Choose each class's threshold by F-score, then raise those of defects until few healthy images are flagged.

    A class with fewer than ``MIN_TRUE_POSITIVES`` keeps its ``previous`` calibration, or else gets
    ``DEFAULT_THRESHOLD`` and is listed as uncalibrated. With fewer than ``MIN_VAL_IMAGES``, every class that has a
    ``previous`` calibration keeps it. With fewer than ``MIN_HEALTHY_IMAGES``, no false-alarm rate is enforced or
    measured.

    Args:
        samples: The ground truth and the detections of each image, in one mode.
        is_healthy: For each sample, whether the image has no labeled defect.
        info: The model's classes and roles.
        false_alarm_rate: The maximum fraction of healthy images that ``info.flag_rule`` flags.
        previous: The model's calibration on other data.
        negative_count: How many of the last ``samples`` are stated to have no defect of any class. Only they can raise
            an inherited threshold, because data that cannot calibrate a class may leave it unlabeled.
    """
    samples, class_count = [sample.select_top_class() for sample in samples], len(info.classes)
    matches, loose_matches = match_detections(samples, class_count), match_detections(samples, class_count, DEFECT_IOU)
    previous = previous or Calibration({}, {})
    calibration = _choose_class_thresholds(matches, loose_matches, info, previous, len(samples) - negative_count)
    if not info.get_labels_with_role("defect"):
        return calibration
    healthy_samples = [sample for sample, healthy in zip(samples, is_healthy, strict=True) if healthy]
    calibration.healthy_image_count = len(healthy_samples)
    if len(healthy_samples) < MIN_HEALTHY_IMAGES:
        is_unchanged = calibration.inherited == info.classes and previous.false_alarm_rate is not None
        return replace(previous, inherited=calibration.inherited) if is_unchanged else calibration

    rule, thresholds = info.flag_rule, np.array(list(calibration.thresholds.values()))
    defect_labels = list(rule.defect_labels)
    defect_names = [info.classes[label] for label in defect_labels]
    top_scores = np.array([_compute_top_defect_scores(sample, thresholds, rule) for sample in healthy_samples])
    false_scores = top_scores.copy()
    false_scores[: len(healthy_samples) - negative_count, np.isin(defect_names, calibration.inherited)] = -1
    defect_matches = [loose_matches[label] for label in defect_labels]
    max_flagged = math.floor(false_alarm_rate * len(healthy_samples))
    raised = _limit_false_alarms(thresholds[defect_labels], false_scores, defect_matches, max_flagged).round(4)
    calibration.thresholds.update(zip(defect_names, raised.tolist(), strict=True))
    calibration.false_alarm_rate = round(float((top_scores >= raised).any(1).mean()), 4)
    return calibration


def describe_calibration(calibration: Calibration, has_defect_class: bool = True) -> list[str]:
    """Return sentences that say what the thresholds rest on, and what they do not."""

    def format_thresholds(names: Sequence[str]) -> str:
        return ", ".join(f"{name} {calibration.thresholds[name]:.2f}" for name in names)

    lines, other_names = [], {*calibration.uncalibrated, *calibration.inherited}
    if chosen := [name for name in calibration.thresholds if name not in other_names]:
        lines.append(f"Thresholds chosen on val: {format_thresholds(chosen)}.")
    if calibration.inherited:
        lines.append(
            "Kept from an earlier calibration, since this val has too few of their boxes: "
            f"{format_thresholds(calibration.inherited)}."
        )
    if calibration.uncalibrated:
        lines.append(
            f"Not calibrated: {', '.join(calibration.uncalibrated)}. On val, the model finds fewer than "
            f"{MIN_TRUE_POSITIVES} boxes of each or has an AP50 under {MIN_AP}, so each gets a default threshold. "
            "Label more images, or train longer."
        )
    if not has_defect_class:
        return lines
    count = calibration.healthy_image_count
    if calibration.false_alarm_rate is None:
        lines.append(
            f"The false-alarm rate is unknown: there are {count} images with no defect, and it needs "
            f"{MIN_HEALTHY_IMAGES}. Give a directory of them as --negatives."
        )
    else:
        lines.append(f"They flag {calibration.false_alarm_rate:.1%} of the {count} images that have no defect.")
    return lines

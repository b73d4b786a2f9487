"""Chooses an exported model's score thresholds on val, for a stated false-alarm rate."""

import math
from collections.abc import Sequence

import numpy as np

from insulator_inspect.inference.model_info import Calibration, ModelInfo
from insulator_inspect.structures.flagging import FlagRule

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
    min_scores = thresholds.round(4)
    min_scores[list(rule.defect_labels)] = 0
    detections = sample.apply_thresholds(min_scores.tolist()).detections
    counted = detections[rule.find_counted_defects(detections)]
    return [float(counted.scores[counted.labels == label].max(initial=0)) for label in rule.defect_labels]


def calibrate_thresholds(
    samples: Sequence[EvaluationSample], is_healthy: Sequence[bool], info: ModelInfo, false_alarm_rate: float
) -> Calibration:
    """Choose each class's threshold by F-score, then raise those of defects until few healthy images are flagged.

    A class with fewer than ``MIN_TRUE_POSITIVES`` gets ``DEFAULT_THRESHOLD`` and is listed as uncalibrated. With fewer
    than ``MIN_HEALTHY_IMAGES``, no false-alarm rate is enforced or recorded.

    Args:
        samples: The ground truth and the detections of each image, in one mode.
        is_healthy: For each sample, whether the image is known to have no defect.
        info: The model's classes and roles.
        false_alarm_rate: The maximum fraction of healthy images that ``info.flag_rule`` flags.
    """
    samples, class_count = [sample.select_top_class() for sample in samples], len(info.classes)
    defect_labels = info.get_labels_with_role("defect")
    matches, loose_matches = match_detections(samples, class_count), match_detections(samples, class_count, DEFECT_IOU)
    thresholds, uncalibrated = np.full(class_count, DEFAULT_THRESHOLD), []
    for label, name in enumerate(info.classes):
        class_matches, beta = (loose_matches[label], DEFECT_BETA) if label in defect_labels else (matches[label], 1)
        if matches[label].is_true_positive[0].sum() < MIN_TRUE_POSITIVES or compute_map([matches[label]]) < MIN_AP:
            uncalibrated.append(name)
        else:
            thresholds[label] = find_best_threshold(class_matches, beta)

    healthy_samples = [sample for sample, healthy in zip(samples, is_healthy, strict=True) if healthy]
    measured_rate = None
    if len(healthy_samples) >= MIN_HEALTHY_IMAGES:
        top_scores = np.array([_compute_top_defect_scores(s, thresholds, info.flag_rule) for s in healthy_samples])
        defect_matches = [loose_matches[label] for label in defect_labels]
        max_flagged = math.floor(false_alarm_rate * len(healthy_samples))
        thresholds[defect_labels] = _limit_false_alarms(
            thresholds[defect_labels], top_scores, defect_matches, max_flagged
        )
        measured_rate = round(float((top_scores >= thresholds[defect_labels].round(4)).any(1).mean()), 4)
    return Calibration(
        thresholds=dict(zip(info.classes, thresholds.round(4).tolist(), strict=True)),
        by_recall={name: compute_thresholds_by_recall(m) for name, m in zip(info.classes, matches, strict=True)},
        uncalibrated=uncalibrated,
        healthy_image_count=len(healthy_samples),
        false_alarm_rate=measured_rate,
    )


def describe_calibration(calibration: Calibration) -> list[str]:
    """Return sentences that say what the thresholds rest on, and what they do not."""
    chosen = {name: score for name, score in calibration.thresholds.items() if name not in calibration.uncalibrated}
    lines = []
    if chosen:
        lines.append(f"Thresholds chosen on val: {', '.join(f'{name} {score:.2f}' for name, score in chosen.items())}.")
    if calibration.uncalibrated:
        lines.append(
            f"Not calibrated: {', '.join(calibration.uncalibrated)}. On val, the model finds fewer than "
            f"{MIN_TRUE_POSITIVES} boxes of each or has an AP50 under {MIN_AP}, so each gets a default threshold. "
            "Label more images, or train longer."
        )
    count = calibration.healthy_image_count
    if calibration.false_alarm_rate is None:
        lines.append(
            f"The false-alarm rate is unknown: there are {count} images with no defect, and it needs "
            f"{MIN_HEALTHY_IMAGES}. Give a directory of them as --negatives."
        )
    else:
        lines.append(f"They flag {calibration.false_alarm_rate:.1%} of the {count} images that have no defect.")
    return lines

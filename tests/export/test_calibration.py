"""Thresholds for a stated false-alarm rate."""

from dataclasses import replace

import numpy as np
import pytest
from blobs import MODEL_INFO

from insulator_inspect.inference.model_info import Calibration
from insulator_plugin.evaluation.matching import DEFAULT_THRESHOLD, EvaluationSample
from insulator_plugin.export.calibration import calibrate_thresholds, describe_calibration

FLASHOVER, BROKEN = 1, 2
STANDALONE_INFO = replace(MODEL_INFO, standalone_defects=["flashover", "broken"])
BOX = np.array([[10.0, 10, 50, 50]])


def build_samples(label, scores, is_true, xyxy=BOX):
    gt_count = 1 if is_true else 0
    ground_truth = BOX[:gt_count], np.full(gt_count, label)
    return [EvaluationSample("", *ground_truth, xyxy, np.array([label]), np.array([score])) for score in scores]


def calibrate(defective, healthy, rate=0.05, info=STANDALONE_INFO):
    return calibrate_thresholds(defective + healthy, [False] * len(defective) + [True] * len(healthy), info, rate)


def add_insulator(sample, score):
    xyxy = np.vstack([sample.xyxy, [0, 0, 400, 60]])
    return sample._replace(xyxy=xyxy, labels=np.append(sample.labels, 0), scores=np.append(sample.scores, score))


def test_only_a_defect_that_would_flag_its_image_is_a_false_alarm():
    defective = build_samples(BROKEN, np.linspace(0.3, 0.9, 40), True)
    [false_defect] = build_samples(BROKEN, [0.35], False)
    healthy = [false_defect, add_insulator(false_defect, 0.1), add_insulator(false_defect, 0.9)]
    healthy += build_samples(BROKEN, [0.01] * 17, False)
    calibration = calibrate(defective, healthy, info=MODEL_INFO)
    assert calibration.false_alarm_rate == 1 / 20 and calibration.thresholds["broken"] < 0.3
    assert calibrate(defective, healthy).thresholds["broken"] > 0.35


@pytest.mark.parametrize(("rate", "expected_flagged"), [(0, 0), (0.05, 2), (0.2, 5)])
def test_thresholds_meet_the_false_alarm_rate_and_raise_only_the_class_that_causes_alarms(rate, expected_flagged):
    true_scores, false_scores = np.linspace(0.3, 0.9, 40), np.array([0.01] * 35 + [0.4, 0.5, 0.6, 0.7, 0.8])
    defective = build_samples(BROKEN, true_scores, True) + build_samples(FLASHOVER, true_scores, True)
    calibration = calibrate(defective, build_samples(BROKEN, false_scores, False), rate)
    assert (false_scores >= calibration.thresholds["broken"]).sum() == expected_flagged
    assert (calibration.healthy_image_count, calibration.false_alarm_rate) == (40, expected_flagged / 40)
    assert calibration.thresholds["flashover"] < 0.3


def test_box_on_part_of_a_defect_is_not_a_false_alarm():
    partial = build_samples(BROKEN, [0.4] * 30, True, xyxy=np.array([[10.0, 10, 30, 30]]))
    assert calibrate(build_samples(BROKEN, [0.9] * 12, True) + partial, []).thresholds["broken"] < 0.4


@pytest.mark.parametrize(
    "samples",
    [build_samples(BROKEN, [0.9] * 9, True), build_samples(BROKEN, [0.9] * 50, True, xyxy=BOX + 100)],
    ids=["too few boxes", "zero AP"],
)
def test_no_calibration_is_claimed_without_evidence(samples):
    calibration = calibrate(samples, build_samples(BROKEN, [0.95] * 3, False))
    assert calibration.thresholds["broken"] == DEFAULT_THRESHOLD
    assert calibration.uncalibrated == MODEL_INFO.classes and calibration.false_alarm_rate is None
    text = " ".join(describe_calibration(calibration))
    assert "Not calibrated" in text and "rate is unknown" in text and "chosen on val" not in text


PREVIOUS = Calibration(dict(insulator=0.4, flashover=0.15, broken=0.12), dict(flashover=[0.6, 0.3]), [], 128, 0.08)


def test_many_boxes_in_few_images_replace_no_threshold():
    [sample] = build_samples(BROKEN, [0.9], True)
    xyxy, labels = sample.xyxy + 100 * np.arange(12)[:, None], np.full(12, BROKEN)
    sample = sample._replace(gt_xyxy=xyxy, gt_labels=labels, xyxy=xyxy, labels=labels, scores=np.full(12, 0.9))
    assert calibrate_thresholds([sample], [False], STANDALONE_INFO, 0.05).thresholds["broken"] == 0.45
    assert calibrate_thresholds([sample], [False], STANDALONE_INFO, 0.05, PREVIOUS).thresholds == PREVIOUS.thresholds


@pytest.mark.parametrize(("negative_count", "expected_threshold", "expected_rate"), [(0, 0.15, 0.2), (20, 0.5001, 0)])
def test_class_without_evidence_keeps_its_calibration(negative_count, expected_threshold, expected_rate):
    healthy = build_samples(FLASHOVER, [0.5] * 4 + [0.01] * 16, False)
    samples, is_healthy = build_samples(BROKEN, [0.9] * 12, True) + healthy, [False] * 12 + [True] * 20
    calibration = calibrate_thresholds(samples, is_healthy, STANDALONE_INFO, 0.05, PREVIOUS, negative_count)
    assert calibration.thresholds == dict(insulator=0.4, flashover=expected_threshold, broken=0.45)
    assert (calibration.inherited, calibration.uncalibrated) == (["insulator", "flashover"], [])
    assert (calibration.by_recall["flashover"], calibration.false_alarm_rate) == ([0.6, 0.3], expected_rate)

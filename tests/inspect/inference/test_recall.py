"""The thresholds of ``--recall``."""

from dataclasses import replace
from pathlib import Path

import blobs
import pytest

from insulator_inspect.inference.model_info import Calibration

BY_RECALL = dict(insulator=[0.1] * 95, flashover=[0.9] * 7 + [0.4] * 73 + [0.2] * 10, broken=[0.8] * 50 + [0.3] * 14)
CALIBRATION = Calibration(dict.fromkeys(blobs.CLASSES, 0.5), BY_RECALL)
INFO = replace(blobs.MODEL_INFO, calibration=dict(fast=CALIBRATION, closer=CALIBRATION))


@pytest.mark.parametrize(
    ("recall", "flashover", "broken"),
    [(0.07, 0.5, 0.5), (0.5, 0.4, 0.5), (0.504, 0.4, 0.3), (0.8, 0.4, 0.3), (0.81, 0.2, 0.3), (1, 0.2, 0.3)],
)
def test_recall_lowers_each_threshold_as_far_as_needed_and_possible(recall, flashover, broken):
    assert INFO.get_thresholds("closer", recall) == dict(insulator=0.5, flashover=flashover, broken=broken)


def test_class_that_val_lacks_keeps_its_threshold():
    info = replace(INFO, calibration=dict(fast=replace(CALIBRATION, by_recall={**BY_RECALL, "broken": []})))
    assert info.get_thresholds("fast", 0.9) == dict(insulator=0.5, flashover=0.2, broken=0.5)


def test_command_names_the_classes_that_fall_short(run_inspect, blob_backend, capsys):
    blob_backend.metadata = INFO.to_json()
    blobs.save_image(Path("flight/a.jpg"), blobs.BROKEN_IMAGE)
    assert run_inspect("--recall", 0.9)["a.jpg"]["thresholds"] == dict(insulator=0.5, flashover=0.2, broken=0.3)
    assert "below --recall 0.9 on val: broken 64%\n" in capsys.readouterr().out

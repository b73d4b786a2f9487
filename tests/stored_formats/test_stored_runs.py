"""Runs, exported models, splits and table rows that commit 005a90e wrote."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import call_at_step, run_insulator
from mmengine.config import Config
from stored_formats.fixtures import FIXTURE_DIRECTORY, describe_runner

from insulator_inspect import Inspector
from insulator_plugin.apis.inference import TrainedDetector
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.runner import InsulatorRunner

EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


def read_json(path):
    return json.loads(Path(path).read_text())


def assert_expected_onnx_boxes(model_path, thresholds=None):
    inspector = Inspector(model_path, "fast", engine="onnxruntime")
    inspector.thresholds = thresholds or inspector.thresholds
    assert sum(map(len, EXPECTED["model.onnx"].values())) >= 10
    for image_name, expected_boxes in EXPECTED["model.onnx"].items():
        boxes = inspector.inspect(Path("data/images/train", image_name))["boxes"]
        assert [box["label"] for box in boxes] == [box["label"] for box in expected_boxes]
        for box, expected_box in zip(boxes, expected_boxes, strict=True):
            assert box["xyxy"] == pytest.approx(expected_box["xyxy"], abs=0.3)
            assert box["score"] == pytest.approx(expected_box["score"], abs=0.005)


@pytest.mark.parametrize("name", EXPECTED["configs"])
def test_run_config_builds_the_same_model_and_loads_batches(name, stored_files):
    runner = InsulatorRunner.from_cfg(Config.fromfile(f"configs/{name}/config.py", format_python_code=False))
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    assert describe_runner(runner) == EXPECTED["configs"][name]
    assert len(next(iter(runner.train_loop.dataloader))["inputs"]) == 2
    assert next(iter(runner.val_loop.dataloader))["data_samples"][0].ori_shape == (128, 160)


@pytest.mark.parametrize("checkpoint_name", ["best.pth", "last.pth"])
def test_checkpoint_gives_the_same_boxes(checkpoint_name, stored_files):
    results = TrainedDetector.load("run/config.py", Path("run", checkpoint_name)).predict()[0]
    assert [Path(result.path).name for result in results] == list(EXPECTED[checkpoint_name])
    for result, expected_rows in zip(results, EXPECTED[checkpoint_name].values(), strict=True):
        rows = np.c_[result.xyxy, result.scores, result.labels][result.scores > 0.2]
        assert len(rows) > 0
        np.testing.assert_allclose(rows, expected_rows, atol=0.01)


def test_run_gets_the_scores_of_its_table_row(stored_files):
    assert run_insulator("test", "run/config.py", "run/best.pth") == 0
    metrics, expected = (
        read_json("run/scores/best-test/metrics.json"),
        read_json("rows/ac_yolo_s.json")["splits"]["test"],
    )
    assert expected["mAP50"] > 30
    for key in ("mAP50", "mAP50-95", "F1", "parameters", "images_seen"):
        assert metrics[key] == pytest.approx(expected[key], abs=0.05)


def test_run_resumes_with_its_weights_optimizer_state_and_schedule(stored_files):
    before = read_checkpoint("run/last.pth")
    with call_at_step(2):
        assert run_insulator("train", "ac_yolo_s", "--work-dir", "run", "--resume") == 1
    after = read_checkpoint("run/last.pth")
    assert after["meta"]["loop"]["step"] == 1202
    assert after["meta"]["loop"]["progress"] == pytest.approx(1202 / 1800)
    assert after["meta"]["history"] == before["meta"]["history"]
    for old, new in zip(before["optimizer"]["param_groups"], after["optimizer"]["param_groups"], strict=True):
        assert 0.98 * old["lr"] < new["lr"] < old["lr"]
    assert max(state.get("step", 0) for state in after["optimizer"]["state"].values()) == 1202
    for name, old in before["state_dict"].items():
        if old.dim() == 4:
            assert torch.dist(after["state_dict"][name], old) < 0.02 * old.norm()


def test_onnx_file_gives_the_same_boxes(stored_files):
    assert_expected_onnx_boxes("model.onnx")


def test_run_exports_to_the_same_boxes(stored_files):
    old_inode = Path("model.onnx").stat().st_ino
    assert run_insulator("export", "run/config.py", "run/best.pth", "--out", "model.onnx") == 0
    assert Path("model.onnx").stat().st_ino != old_inode
    # A new export chooses its thresholds by the current rule.
    assert_expected_onnx_boxes("model.onnx", Inspector(FIXTURE_DIRECTORY / "model.onnx", "fast").thresholds)


def test_split_directory_keeps_its_assignment(stored_files):
    annotations = read_annotations(Path("split"))
    with open("split/splits.csv", encoding="utf-8-sig") as file:
        expected = {row["path"]: (row["group"], {row["split"]}) for row in csv.DictReader(file)}
    assert {
        annotations.get_image_name(record): (record.group, record.splits) for record in annotations.records
    } == expected
    assert [sum(len(record.boxes) for record in annotations.get_split(name)) for name in annotations.splits] == [
        154,
        19,
        19,
    ]


def test_table_row_opens_without_its_run(stored_files):
    assert run_insulator("table", "ac-3", "--work-dir", "table", "--results", "rows", "--rows", "ac_yolo_s") == 0
    with open("table/ac-3-test/table.csv", encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert row["mAP50"] == f"{read_json('rows/ac_yolo_s.json')['splits']['test']['mAP50']:.1f}"

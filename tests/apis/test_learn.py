"""From a reviewed report to a model."""

import json
import shlex
from pathlib import Path

import cv2
import pytest
import torch
from helpers import call_at_step, read_error_line, run_insulator

from benchmarks.learning import review_from_labels, score_results
from insulator_inspect import Inspector
from insulator_inspect.cli import main as run_inspect
from insulator_plugin.apis import learn, train_detector
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.engine.checkpoint import read_checkpoint


def train_small_model(*arguments, cfg_options, **options):
    cfg_options = {**cfg_options, "train_dataloader.batch_size": 2, "default_hooks.logger.interval": 1}
    cfg_options["default_hooks.retention.inversion_steps"] = 1
    return train_detector(*arguments, image_size=128, cfg_options=cfg_options, **options)


@pytest.fixture
def restored_thread_count():
    thread_count = cv2.getNumThreads()
    yield
    cv2.setNumThreads(thread_count)


def test_report_becomes_a_model_with_the_bundled_thresholds_and_a_verdict(
    synthetic_dataset, monkeypatch, capsys, restored_thread_count
):
    records = read_annotations(synthetic_dataset).get_split("train")
    assert run_inspect([str(synthetic_dataset / "images/train"), "--out", "report", "--fast"]) == 0
    review_from_labels(Path("report"), records)
    monkeypatch.setattr(learn, "train_detector", train_small_model)
    monkeypatch.setattr(learn, "DEFAULT_MAX_CROPS", 8)
    with call_at_step(2):
        assert run_insulator("learn", "report", "--out", "model.onnx") == 1
    assert run_insulator("learn", "report", "--out", "model.onnx", "--resume") == 0

    output = capsys.readouterr().out
    assert "Val is too small for a score" in output and "mAP50" not in output
    assert "too little data to tell. Held out from training: towers 1, images 1" in output
    learned, bundled = Inspector("model.onnx"), Inspector()
    assert learned.info.weights == bundled.info.weights
    assert learned.info.get_thresholds("closer", 0.8) == bundled.info.get_thresholds("closer", 0.8)
    assert learned.thresholds == bundled.thresholds and learned.info.calibration["closer"].false_alarm_rate is None

    run_directory = Path("work_dirs/inspector_slim")
    best, initial = read_checkpoint(run_directory / "best.pth"), read_checkpoint("inspector_slim")["state_dict"]
    assert best["meta"]["loop"]["progress"] == 1 and best["meta"]["images_seen"] == 8
    assert best["meta"]["thresholds"] == bundled.info.get_thresholds("fast")
    changed_names = [
        name for name, value in best["state_dict"].items() if not torch.equal(value, initial[name].to(value))
    ]
    assert changed_names and not any("running_" in name for name in changed_names)
    log = "".join(path.read_text() for path in sorted(run_directory.glob("*/*.log")))
    assert float(log.rpartition("loss_replay: ")[2].split()[0]) > 0

    command = output.rpartition("Next: insulator-inspect ")[2].replace("PHOTOS", shlex.quote(str(records[0].path)))
    assert run_inspect(shlex.split(command)) == 0
    assert "too little data to tell" in json.loads(Path("REPORT/summary.json").read_bytes())["model"]["limits"]
    assert "too little data to tell" in Path("REPORT/report.html").read_text(encoding="utf-8")


def test_invalid_arguments_are_refused_before_training(synthetic_dataset, stored_files, capsys):
    assert run_insulator("learn", synthetic_dataset, "--out", "new.onnx") == 2
    assert "is not a report" in read_error_line(capsys)
    assert run_insulator("learn", "report", "--out", "model.pth") == 2
    assert "ends in .onnx" in read_error_line(capsys) and not Path("work_dirs").exists()


def test_benchmark_scores_count_a_duplicate_as_false(synthetic_dataset):
    records = read_annotations(synthetic_dataset).records
    record = next(record for record in records if sum(box.label != "insulator" for box in record.boxes) == 2)
    first, second = (dict(role="defect", xyxy=box.xyxy) for box in record.boxes if box.label != "insulator")
    boxes = [dict(first, score=0.9), dict(first, score=0.8), dict(second, score=0.7)]
    scores = score_results([dict(path=record.path.name, boxes=boxes)], [record])
    assert scores == dict(defects=2, found=2, false=1, ap=pytest.approx(100 * (1 + 2 / 3) / 2))

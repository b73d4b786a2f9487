"""Training, keeping and exporting the disc branch."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import call_at_step, run_insulator, run_train

from insulator_inspect import Inspector
from insulator_inspect.inference import disc_decoding
from insulator_plugin.apis import TrainedDetector
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.fine_tuning import has_disc_branch
from insulator_plugin.engine.multiscale import build_multiscale_detector

OPTIONS = ["default_hooks.logger.interval=1", "default_hooks.retention.inversion_steps=1"]


def read_disc_losses(directory):
    log = "".join(path.read_text() for path in Path(directory).glob("*/*.log"))
    return [float(text.split()[0]) for text in log.split("loss_discs: ")[1:]]


@pytest.fixture(scope="module")
def disc_run(synthetic_dataset, tmp_path_factory):
    data = shutil.copytree(synthetic_dataset, tmp_path_factory.mktemp("discs") / "data")
    rows = [f"{path.name},0/0 1/1,.3/.5 .4/.5 .5/.5 .6/.5,2\n" for path in data.glob("images/train/*")]
    (data / "disc_points.csv").write_text("image,region,centers,missing_positions\n" + "".join(rows))
    arguments = "--epochs", 1, "--weights", "inspector_slim"
    assert run_train("inspector_slim", data, data.with_name("run"), *arguments, options=OPTIONS) == 0
    return data.with_name("run")


def test_disc_labels_train_the_branch(disc_run):
    assert has_disc_branch(read_checkpoint(disc_run / "best.pth")["state_dict"])
    assert len(losses := read_disc_losses(disc_run)) == 4 and min(losses) > 0


def test_no_labels_and_no_initial_branch_give_no_branch(synthetic_dataset):
    assert run_train("inspector_slim", synthetic_dataset, "run", "--epochs", 1) == 0
    assert TrainedDetector.load("inspector_slim", "run/best.pth").model.bbox_head.disc_branch is None


def test_fine_tuning_without_labels_distills_the_initial_branch_also_after_a_resume(disc_run, synthetic_dataset):
    arguments = "--epochs", 1, "--weights", disc_run / "best.pth"
    with call_at_step(2):
        assert run_train("inspector_slim", synthetic_dataset, "run", *arguments, options=OPTIONS) == 1
    assert run_train("inspector_slim", synthetic_dataset, "run", *arguments, "--resume", options=OPTIONS) == 0
    assert len(losses := read_disc_losses("run")) == 4 and min(losses) > 0
    initial, last = read_checkpoint(disc_run / "best.pth")["state_dict"], read_checkpoint("run/last.pth")
    torch.testing.assert_close(last["retention"]["state_dict"], initial, rtol=0, atol=0)
    assert has_disc_branch(last["state_dict"]) and "retention" not in read_checkpoint("run/best.pth")


def test_export_has_the_disc_map_and_inspection_gives_strings(disc_run, synthetic_dataset, monkeypatch):
    assert run_insulator("export", disc_run / "config.py", disc_run / "best.pth", "--out", "model.onnx") == 0
    detector = TrainedDetector.load("inspector_slim", disc_run / "best.pth")
    inspector, model = Inspector("model.onnx", min_score=0), detector.model
    pixels = np.random.default_rng(0).integers(256, size=(1, 64, 96, 3), dtype=np.uint8)
    inputs = model.data_preprocessor(dict(inputs=torch.from_numpy(pixels).permute(0, 3, 1, 2), data_samples={}))
    expected = model.bbox_head.disc_branch(model.extract_feat(inputs["inputs"])[0]).detach()
    np.testing.assert_allclose(inspector.detector.backend(pixels)[2], expected, atol=0.05)
    boxes = inspector.inspect(next(synthetic_dataset.rglob("*.jpg")))["boxes"]
    assert {(box["role"], "strings" in box) for box in boxes} == {("insulator", True), ("defect", False)}

    monkeypatch.setattr(disc_decoding, "MIN_DISC_SCORE", 0.001)  # the branch has had four steps
    [found] = build_multiscale_detector(model, detector.derived_config).detect_batch(pixels)
    assert np.abs(found.discs.points - inspector.detector(pixels[0]).discs.points[0]).min() < 0.5

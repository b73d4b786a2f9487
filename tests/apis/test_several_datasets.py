"""Training, resuming and evaluating with several --data."""

import json
import os
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import call_at_step, read_error_line, run_insulator, train_narrow, write_files

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import TrainedDetector
from insulator_plugin.apis.run_planning import TrainingRequest, plan_run
from insulator_plugin.datasets.annotations import reading
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.datasets.synthetic import write_scenes
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.runner import InsulatorRunner
from insulator_plugin.evaluation.matching import summarize_metrics

CLASSES = ["pollution-flashover", "broken", "insulator", "missing-disc"]


def write_disc_dataset(directory, counts=(4, 0, 0)):
    """Write a dataset that labels only insulator and missing-disc."""
    write_scenes(directory, counts, (144, 112))
    (directory / "SYNTHETIC").unlink()
    (directory / "classes.txt").write_text("missing-disc\nmissing-disc\ninsulator\n")
    return str(directory)


def plan(*sources, config="ac_yolo_s", **spec_options):
    Path("run").mkdir(exist_ok=True)
    spec = DatasetSpec(str(sources[0]), extra_sources=[*map(str, sources[1:])], **spec_options)
    return plan_run(TrainingRequest(load_config(config, dict(image_size=128)), spec, Path("run")), {})


def build_loader(cfg, name):
    return InsulatorRunner.build_dataloader({**cfg[name].to_dict(), "num_workers": 0, "batch_size": 1}, seed=0)


def test_undeclared_classes_are_ignored_regions_and_weights_set_the_sample_ratio(synthetic_dataset):
    cfg = plan(synthetic_dataset, write_disc_dataset(Path("discs")), weights=[1, 3])
    assert cfg.fitted.classes == CLASSES
    for dataset in cfg.train_dataloader.dataset.datasets:
        dataset.pipeline[0].stages[0].transforms[0].mosaic_prob = 0
    loader = build_loader(cfg, "train_dataloader")
    keys = list(islice(loader.sampler, 2000))
    assert np.mean([key.image_index >= 8 for key in keys]) == pytest.approx(0.75, abs=0.04)
    for key in keys[:20]:
        ignored_labels = loader.dataset[key]["data_samples"].ignored_instances.labels.tolist()
        assert ignored_labels == ([0, 1] if key.image_index >= 8 else [3])


def test_all_labeled_makes_undeclared_classes_background_for_any_head(synthetic_dataset, capsys):
    arguments = ["--data", synthetic_dataset, "--data", write_disc_dataset(Path("discs")), "--image-size", 128]
    assert run_insulator("train", "yolox_s", *arguments) == 2
    assert "YOLOXHead would train them as background" in read_error_line(capsys)
    loader = build_loader(plan(synthetic_dataset, "discs", config="yolox_s", all_labeled=True), "train_dataloader")
    samples = [loader.dataset[key]["data_samples"] for key in islice(loader.sampler, 12)]
    assert [len(sample.ignored_instances) for sample in samples] == [0] * 12


def test_val_is_the_union_and_an_unsplit_extra_dataset_is_all_train(synthetic_dataset):
    write_files(Path("flat"), {"a.jpg": None, "a.txt": "0 .5 .5 .2 .2", "classes.txt": "broken"})
    cfg = plan(synthetic_dataset, write_disc_dataset(Path("discs"), (4, 2, 0)), "flat")
    assert len(build_loader(cfg, "train_dataloader").dataset) == 8 + 4 + 1
    crowd_labels = [info["crowd_labels"].tolist() for info in build_loader(cfg, "val_dataloader").dataset.data_list]
    assert crowd_labels == [[3]] * 3 + [[0, 1]] * 2
    assert not Path("run/split").exists()


def test_classes_and_rename_apply_to_the_datasets_that_need_them(synthetic_dataset):
    write_files(Path("flat"), {"a.jpg": None, "a.txt": "0 .5 .5 .2 .2"})
    cfg = plan(synthetic_dataset, "flat", yolo_names=["posun"], rename={"posun": "broken"})
    assert cfg.fitted.classes == CLASSES[:3]
    assert (cfg.fitted.yolo_names, cfg.fitted.rename) == ([], {})
    assert cfg.fitted.extra_datasets[0].rename == {"posun": "broken"}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--data-weights", 1], "got 1 for 2"),
        (["--data-weights", 1, 0], "greater than 0"),
        (["--data", "discs"], "given twice"),
        (["--rename", "posun=broken"], "no --data has such a class"),
        (["--classes", "a,b,c"], "--classes has no effect"),
    ],
)
def test_invalid_options_are_refused(arguments, reason, synthetic_dataset, capsys):
    assert train_narrow("--data", synthetic_dataset, "--data", write_disc_dataset(Path("discs")), *arguments) == 2
    assert reason in read_error_line(capsys)


@pytest.mark.parametrize("is_rendered", [False, True])
def test_leakage_across_datasets_is_reported_except_for_rendered_scenes(is_rendered, synthetic_dataset, caplog):
    image = (synthetic_dataset / "images/val/val000.jpg").read_bytes()
    files = {"images/train/a.jpg": image, "labels/train/a.txt": "0 .5 .5 .2 .2", "classes.txt": "broken"}
    write_files(Path("extra"), {**files, **({"SYNTHETIC": ""} if is_rendered else {})})
    plan(synthetic_dataset, "extra")
    assert ("in val share a group with train: 1 are near-duplicates" in caplog.text) != is_rendered


def test_interrupted_run_resumes_after_a_move_and_is_evaluated_on_every_dataset(synthetic_dataset, monkeypatch, capsys):
    parsed_roots, parse = [], reading.parse_annotation_files
    monkeypatch.setattr(reading, "parse_annotation_files", lambda *a: parsed_roots.append(a[0].root.name) or parse(*a))
    shutil.copytree(synthetic_dataset, "data")
    arguments = ["--data", "data", "--data", write_disc_dataset(Path("discs"), (4, 2, 1)), "--data-weights", 1, 2]
    assert train_narrow(*arguments, "--work-dir", "unbroken") == 0
    assert parsed_roots == ["data", "discs"]
    with call_at_step(2):
        assert train_narrow(*arguments, "--work-dir", "run") == 1

    def resume(*arguments):
        return run_insulator("train", "ac_yolo_s", "--work-dir", "run", "--resume", *arguments)

    shutil.move("discs", "moved")
    write_disc_dataset(Path("other"), (5, 2, 1))
    refusals = {
        "no longer at": [],
        "number of --data": ["--data", "data"],
        "--data-weights": ["--data-weights", 2, 1],
        "added, removed or changed": ["--data", "data", "--data", "other"],
    }
    for reason, arguments in refusals.items():
        assert resume(*arguments) == 2
        assert reason in read_error_line(capsys)
    assert resume("--data", "data", "--data", "moved") == 0
    weights = [read_checkpoint(f"{name}/best.pth")["state_dict"] for name in ("run", "unbroken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert os.fsencode(Path.cwd()) not in Path("run/best.pth").read_bytes()

    assert run_insulator("test", "run/config.py", "run/best.pth", "--work-dir", "scores") == 0
    assert json.loads(Path("scores/metrics.json").read_text())["photos"] == 4 + 1
    detector = TrainedDetector.load("run/config.py", Path("run/best.pth"))
    annotations, dataset_options = detector.read_annotations(DatasetSpec())
    assert [record.dataset_index for record in annotations.get_split("val")] == [0, 0, 0, 1, 1]

    # Perfect detections score 100, even with a confident missing-disc in the images that do not label that class.
    samples = []
    for sample in detector.predict(**dataset_options, split="val")[0]:
        xyxy = np.vstack([sample.gt_xyxy, np.tile([5, 5, 30, 30], (len(sample.crowd_labels), 1))])
        labels = np.hstack([sample.gt_labels, sample.crowd_labels])
        samples.append(sample._replace(xyxy=xyxy, labels=labels, scores=np.linspace(0.5, 1, len(labels))))
    assert summarize_metrics(samples, CLASSES, [0.1] * 4)["mAP50"] == 100

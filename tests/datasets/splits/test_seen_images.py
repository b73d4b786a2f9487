"""The leak check knows the shipped models' training images."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import REPO, call_at_step, create_texture, run_insulator, run_python, train_narrow, write_image
from mmengine.config import Config

from insulator_inspect.utils.files import hash_file
from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import TrainedDetector
from insulator_plugin.datasets.annotations.structures import AnnotationSet, ImageAnnotation
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.datasets.splits import seen_images
from insulator_plugin.datasets.splits.seen_images import find_seen_images, find_teacher_leaks, write_hash_table
from insulator_plugin.engine import lineage
from insulator_plugin.engine.checkpoint import read_checkpoint, write_checkpoint
from insulator_plugin.engine.hooks import distillation
from insulator_plugin.model_zoo import ALL_TRAINING_DATASETS, MODEL_ZOO, get_training_datasets


def build_annotations(**paths_by_split):
    records = [ImageAnnotation(path, (1, 1), splits={name}) for name, paths in paths_by_split.items() for path in paths]
    return AnnotationSet(Path(), "yolo", [], records, [])


def use_hash_table(annotations, monkeypatch, name="idd"):
    monkeypatch.setattr(seen_images, "HASH_TABLE", Path("hashes.csv").resolve())
    write_hash_table({name: annotations}, seen_images.HASH_TABLE)


@pytest.fixture
def leaked_data(synthetic_dataset, monkeypatch):
    """A dataset of which the shipped models have seen one test image. The ImageNet weights are not downloaded."""
    use_hash_table(build_annotations(train=[synthetic_dataset / "images/test/test000.jpg"]), monkeypatch)
    monkeypatch.setattr(lineage, "fetch_weights", lambda repo: seen_images.HASH_TABLE)
    load_teacher = distillation.load_teacher
    monkeypatch.setattr(distillation, "load_teacher", lambda name, with_head: load_teacher("bundled", with_head))
    return synthetic_dataset


def test_copies_are_recognized_and_other_images_are_not(monkeypatch):
    image = create_texture(1, (400, 300))
    use_hash_table(build_annotations(train=[write_image(Path("seen.png"), image)]), monkeypatch)
    copies = [
        image[:, ::-1],
        np.rot90(image),
        cv2.resize(image, (150, 150)),
        cv2.resize(image, (2000, 1500)),
        image // 2,
    ]
    images = [*copies, create_texture(2), np.zeros_like(image)]
    paths = [write_image(Path(f"{index}.jpg"), np.ascontiguousarray(one)) for index, one in enumerate(images)]
    records = build_annotations(test=paths).records
    assert find_seen_images(records, ["idd"]) == set(paths[: len(copies)])
    assert find_seen_images(records, ["glass"]) == set()


def test_duplicate_of_a_public_set_leaks_through_the_teacher_only_if_the_run_does_not_train_on_it(monkeypatch):
    twice, once, other = (write_image(Path(f"{seed}.png"), create_texture(seed)) for seed in range(3))
    use_hash_table(build_annotations(train=[twice, once], val=[twice]), monkeypatch)
    assert find_teacher_leaks(build_annotations(train=[twice, once], val=[twice], seen=[once]), ["idd"]) == set()
    assert find_teacher_leaks(build_annotations(train=[other], val=[twice]), ["idd"]) == {twice}
    assert find_teacher_leaks(build_annotations(train=[once], test=[once, other]), ["idd"]) == {once}


def test_leaking_teacher_is_replaced_and_the_run_resumes(leaked_data, capsys):
    with call_at_step(1):
        assert train_narrow("--data", leaked_data, "--work-dir", "run") == 1
    assert "trained on 1 of the images in val and test, such as test000.jpg" in "".join(capsys.readouterr())
    cfg = Config.fromfile("run/config.py")
    assert (cfg.default_hooks.distillation.teacher, cfg.fitted.seen_datasets) == ("imagenet", [])
    assert train_narrow("--data", leaked_data, "--work-dir", "run", "--resume") == 0


def test_output_distillation_is_dropped_with_its_teacher(leaked_data):
    cfg = load_config("inspector_slim_distill")
    lineage.replace_leaking_teacher(cfg, DatasetSpec(str(leaked_data)).read_annotations())
    assert cfg.default_hooks.distillation == dict(type="DistillationHook", teacher="imagenet", weight=10.0)


def test_weights_pass_their_leak_on_to_the_scores(leaked_data, capsys):
    shutil.copy(MODEL_ZOO["ac_yolo_s"].checkpoint, "copy.pth")
    assert train_narrow("--data", leaked_data, "--work-dir", "run", "--weights", "copy.pth") == 0
    assert "Leakage: the initial weights" in "".join(capsys.readouterr())
    assert run_insulator("test", "run/config.py", "run/best.pth") == 0
    assert "Leakage: 1 of the 4 images" in capsys.readouterr().out
    metrics = json.loads(Path("run/scores/best-test/metrics.json").read_text())
    assert (metrics["leaked_photos"], metrics["without_leaks"]["photos"]) == (1, 3)

    checkpoint = read_checkpoint("run/best.pth")
    del checkpoint["meta"]["fitted"]["seen_datasets"]  # as an earlier release stored it
    write_checkpoint(Path("run/earlier.pth"), checkpoint)
    for path in ("run/best.pth", "run/earlier.pth"):
        cfg = load_config("yolov8_s", {"load_from": path})
        assert lineage.find_inherited_datasets(cfg) == sorted(ALL_TRAINING_DATASETS)


def test_shipped_models_and_dataset_check_report_seen_images(leaked_data, capsys):
    assert TrainedDetector.load("inspector_slim").derived_config.seen_datasets == sorted(ALL_TRAINING_DATASETS)
    assert run_insulator("test", "bundled", "--data", leaked_data, "--work-dir", "scores") == 0
    assert "Leakage: 1 of the 4 images" in capsys.readouterr().out
    assert json.loads(Path("scores/metrics.json").read_text())["without_leaks"].keys() == {"fast", "closer"}
    assert run_insulator("dataset", "check", leaked_data, "--out", "check") == 0
    output = capsys.readouterr().out
    assert "the shipped models were trained on 1 of the 4 images in test" in output
    assert "No leakage found in val" in output
    assert "No leakage found in test" not in output


def test_resume_says_that_the_teacher_has_changed(synthetic_dataset, monkeypatch, capsys):
    def train(*arguments):
        with call_at_step(1):
            assert train_narrow("--data", synthetic_dataset, "--work-dir", "run", *arguments) == 1
        return "".join(capsys.readouterr())

    train()
    digest = hash_file(MODEL_ZOO["bundled"].checkpoint)
    assert read_checkpoint("run/last.pth")["meta"]["fitted"]["teacher_sha256"] == digest
    assert "has changed" not in train("--resume")
    monkeypatch.setitem(MODEL_ZOO, "bundled", MODEL_ZOO["inspector_slim"])
    assert f"The teacher 'bundled' has changed since run was started: its SHA-256 was {digest[:12]}" in train(
        "--resume"
    )


def test_tool_hashes_each_train_split(synthetic_dataset):
    run_python(REPO / "tools/hash_training_images.py", *[synthetic_dataset] * 3, "--out", "hashes.csv")
    names = [line.split(",")[0] for line in Path("hashes.csv").read_text().splitlines()[1:]]
    assert names == [name for name in ALL_TRAINING_DATASETS for _ in range(8)]


def test_every_shipped_model_has_its_training_sets_listed():
    assert all(get_training_datasets(source.checkpoint) for source in MODEL_ZOO.values())


def test_public_sets_are_recognized_by_the_shipped_list(real_data):
    for name in ALL_TRAINING_DATASETS:
        annotations = DatasetSpec(str(real_data / name)).read_annotations()
        sample = annotations.get_split("train")[::10]
        assert len(find_seen_images(sample, [name])) == len(sample)
        assert find_teacher_leaks(annotations, ALL_TRAINING_DATASETS) == set()

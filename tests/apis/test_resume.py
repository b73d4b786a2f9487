"""What --resume accepts and refuses, and how a checkpoint without paths finds its data."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import call_at_step, read_error_line, read_tree, run_insulator, train_narrow, write_image
from mmengine.config import Config

from insulator_plugin.apis.inference import TrainedDetector
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.datasets.synthetic import write_scenes
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.hooks import checkpoints


def start_run(*arguments):
    with call_at_step(2):
        assert train_narrow("--data", "data", "--work-dir", "run", *arguments) == 1


def resume_run(*arguments, directory="run"):
    return run_insulator("train", "ac_yolo_s", "--work-dir", directory, "--resume", *arguments)


def remove_images():
    for path in [*Path("data").glob("*/train/train00[1-5].*")]:
        path.unlink()


def reverse_classes():
    path = Path("data/classes.txt")
    path.write_text("\n".join(path.read_text().split()[::-1]))


def replace_image():
    shutil.copy("data/images/test/test000.jpg", "data/images/val/val000.jpg")


def add_box():
    with open("data/labels/train/train000.txt", "a") as file:
        file.write("1 0.5 0.5 0.2 0.2\n")


def test_changed_data_is_refused_until_it_is_restored(synthetic_dataset, capsys):
    shutil.copytree(synthetic_dataset, "data")
    start_run()
    run_files = read_tree("run")
    reasons = {remove_images: "images in", replace_image: "images in", add_box: "labels in", reverse_classes: "classes"}
    for change_data, reason in reasons.items():
        change_data()
        assert resume_run() == 2
        assert reason in read_error_line(capsys)
        shutil.copytree(synthetic_dataset, "data", dirs_exist_ok=True)
    assert resume_run("--defect-class", "insulator") == 2
    assert "--defect-class" in read_error_line(capsys)
    assert read_tree("run") == run_files
    write_image(Path("data/images/test/test000.jpg"))  # training does not read the test split
    assert resume_run() == 0


@pytest.mark.parametrize(
    ("change_data", "reason"), [(remove_images, "48 training images"), (reverse_classes, "classes")]
)
def test_changed_data_is_refused_without_a_fingerprint(change_data, reason, stored_files, capsys):
    change_data()
    assert resume_run() == 2
    assert reason in read_error_line(capsys)


def test_added_crowd_region_is_refused(synthetic_dataset, capsys):
    assert run_insulator("dataset", "convert", synthetic_dataset, "--to", "coco", "--out", "data") == 0
    start_run()
    path = Path("data/annotations/instances_train.json")
    coco = json.loads(path.read_text())
    coco["annotations"].append({**coco["annotations"][0], "id": 999, "bbox": [1, 1, 50, 50], "iscrowd": 1})
    path.write_text(json.dumps(coco))
    assert resume_run() == 2
    assert "train labels were changed" in read_error_line(capsys)


def test_moved_data_resumes_to_the_same_weights(synthetic_dataset, capsys):
    shutil.copytree(synthetic_dataset, "data")
    assert train_narrow("--data", "data", "--work-dir", "unbroken", "--rename", "broken=chip") == 0
    start_run("--rename", "broken=chip")
    shutil.move("data", "moved")
    assert resume_run() == 2
    assert "Give the new path as --data" in read_error_line(capsys)
    assert resume_run("--data", "moved") == 0
    weights = [read_checkpoint(f"{name}/best.pth")["state_dict"] for name in ("run", "unbroken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert run_insulator("test", "run/config.py", "run/best.pth") == 0


@pytest.mark.parametrize("moved_names", [["data"], ["run"]])
def test_run_with_its_own_split_resumes_after_a_move(moved_names, capsys):
    write_scenes(Path("data"), (10, 0, 0), (160, 128))
    write_scenes(Path("other"), (10, 0, 0), (128, 128))
    start_run()
    Path("moved").mkdir()
    for name in moved_names:
        shutil.move(name, "moved")
    directory = "moved/run" if "run" in moved_names else "run"
    split_files = read_tree(f"{directory}/split")
    assert resume_run("--data", "other", directory=directory) == 2
    assert "added, removed or changed" in read_error_line(capsys)
    assert read_tree(f"{directory}/split") == split_files
    data_option = ["--data", "moved/data"] if moved_names == ["data"] else []
    assert run_insulator("train", f"{directory}/config.py", "--resume", *data_option) == 0
    assert Path(directory, "best.pth").exists()
    annotations, _ = TrainedDetector.load(f"{directory}/config.py", Path(directory, "best.pth")).read_annotations(
        DatasetSpec()
    )
    assert annotations.splits == ["train", "val"]


def test_run_without_a_fingerprint_resumes_after_a_move(stored_files):
    Path("moved").mkdir()
    for name in ("run", "data", "split"):
        shutil.move(name, "moved")
    annotations, _ = TrainedDetector.load("moved/run/config.py", Path("moved/run/best.pth")).read_annotations(
        DatasetSpec()
    )
    assert annotations.root == Path("moved/data").resolve()
    with call_at_step(1):
        assert resume_run(directory="moved/run") == 1
    assert read_checkpoint("moved/run/last.pth")["meta"]["loop"]["step"] == 1201


def test_best_checkpoint_is_never_replaced_by_a_restart(synthetic_dataset, stored_files, capsys):
    assert train_narrow("--data", synthetic_dataset, "--work-dir", "finished") == 0
    for directory, reason in {"finished": "the run is finished", "run": "last.pth is missing"}.items():
        os.remove(f"{directory}/last.pth")
        run_files = read_tree(directory)
        assert resume_run(directory=directory) == 2
        assert reason in read_error_line(capsys)
        assert resume_run("--data", "data", directory=directory) == 2
        assert directory in read_error_line(capsys)
        assert read_tree(directory) == run_files


def test_stop_between_the_first_two_checkpoints_resumes(synthetic_dataset, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_best_checkpoint", interrupt)
        assert train_narrow("--data", synthetic_dataset, "--work-dir", "run") == 1
    assert not Path("run/best.pth").exists()
    assert resume_run() == 0
    assert read_checkpoint("run/best.pth")["meta"]["images_seen"] == 8


def test_checkpoint_has_no_path_and_still_finds_its_data(synthetic_dataset, monkeypatch, capsys):
    assert train_narrow("--data", synthetic_dataset, "--work-dir", "run") == 0
    for name in ("best.pth", "last.pth"):
        assert not any(
            os.fsencode(path) in Path("run", name).read_bytes() for path in (synthetic_dataset.parent, Path.cwd())
        )
    shutil.copy("run/best.pth", "copy.pth")

    def locate_data(config, checkpoint):
        return TrainedDetector.load(config, Path(checkpoint)).read_annotations(DatasetSpec())[0].root

    shutil.copy("run/config.py", "narrow.py")
    Path("narrow.py").write_text(Path("narrow.py").read_text() + "fitted = None\n")
    assert locate_data("narrow.py", "copy.pth") == synthetic_dataset  # from the cache
    monkeypatch.setenv("INSULATOR_CACHE", "empty_cache")
    assert locate_data("narrow.py", "run/best.pth") == synthetic_dataset
    assert locate_data("run/config.py", "copy.pth") == synthetic_dataset
    Path(synthetic_dataset.name).symlink_to(
        synthetic_dataset
    )  # a directory that only has the stored name is not taken for the data
    assert run_insulator("test", "narrow.py", "copy.pth") == 2
    assert "Give --data" in read_error_line(capsys)


def test_annotation_policy_is_kept_for_resume_and_test(synthetic_dataset, capsys):
    shutil.copytree(synthetic_dataset, "data")
    for path in Path("data/labels/train").glob("train00[0-1].txt"):
        path.unlink()
    assert train_narrow("--data", "data", "--work-dir", "run") == 2
    assert "--unlabeled skip" in read_error_line(capsys)
    start_run("--unlabeled", "skip")
    assert resume_run("--unlabeled", "negative") == 2
    assert "another --unlabeled" in read_error_line(capsys)
    assert resume_run() == 0
    assert read_checkpoint("run/best.pth")["meta"]["images_seen"] == 6
    detector = TrainedDetector.load("run/config.py", Path("run/best.pth"))
    assert len(detector.predict(**detector.read_annotations(DatasetSpec())[1], split="train")[0]) == 6


@pytest.mark.parametrize(
    ("data_arguments", "key", "value", "other_value"),
    [
        ([], "train_dataloader.dataset.data_root", "data", "other"),
        (["--data", "data", "--data", "other"], "train_dataloader.dataset.max_zoom", 1.5, 2),
        (["--data", "data", "--data", "other"], "train_dataloader.dataset.pipeline.1.saturation_delta", 0.1, 0.2),
    ],
)
def test_original_options_resume_although_the_run_rewrote_them(capsys, data_arguments, key, value, other_value):
    write_scenes(Path("data"), (4, 2, 0), (96, 64))
    write_scenes(Path("other"), (2, 0, 0), (144, 112))

    def train(option_value, *arguments):
        return train_narrow(*data_arguments, "--work-dir", "run", *arguments, options=[f"{key}={option_value}"])

    with call_at_step(1):
        assert train(value) == 1
    assert train(other_value, "--resume") == 2
    assert "Cannot resume" in read_error_line(capsys)
    assert train(value, "--resume") == 0
    assert read_checkpoint("run/last.pth")["meta"]["fitted"]["overrides"] == []


def test_resume_and_work_dir_can_be_given_as_cfg_options(synthetic_dataset):
    shutil.copytree(synthetic_dataset, "data")
    start_run()
    assert train_narrow("--data", "data", options=["resume=True", "work_dir=run"]) == 0
    assert Config.fromfile("run/config.py").resume is False
    assert not Path("work_dirs").exists()

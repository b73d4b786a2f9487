"""MMDetection's transforms and dataset wrappers on ``InsulatorDataset``."""

import json
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import read_error_line, run_insulator, write_files
from mmengine.registry import DATASETS, DefaultScope
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_plugin.apis.config import load_config
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.synthetic import write_scenes
from insulator_plugin.engine.checkpoint import read_checkpoint

LOAD_STEPS = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]


def build_dataset(scope, **config):
    with DefaultScope.overwrite_default_scope(scope):
        return DATASETS.build(config)


@pytest.fixture
def red_squares(tmp_path):
    """Four black images, each with one red square, and one image without objects."""
    files = {"classes.txt": "broken\ninsulator", "train/4.txt": "", "train/4.jpg": None}
    for index in range(4):
        image = np.zeros((100, 100, 3), np.uint8)
        image[40:60, 30:50, 2] = 255
        files[f"train/{index}.png"] = cv2.imencode(".png", image)[1].tobytes()
        files[f"train/{index}.txt"] = f"{int(index > 0)} .4 .5 .2 .2"
    return dict(type="InsulatorDataset", data_root=str(write_files(tmp_path / "data", files)), split="train")


@pytest.mark.parametrize("scope", ["mmdet", "mmyolo"])
def test_load_annotations_returns_the_boxes(scope, red_squares):
    sample = build_dataset(scope, **red_squares, pipeline=LOAD_STEPS)[1]
    assert sample["gt_bboxes"].numpy().tolist() == [[30, 40, 50, 60]]
    assert sample["gt_bboxes_labels"].tolist() == [1]


def test_load_annotations_flags_unlabeled_classes_as_ignored(red_squares):
    sample = build_dataset("mmdet", **red_squares, unlabeled_classes=["broken"], pipeline=LOAD_STEPS)[1]
    assert sample["gt_bboxes"].numpy()[sample["gt_ignore_flags"]].tolist() == [[0, 0, 100, 100]]


@pytest.mark.parametrize("scope", ["mmdet", "mmyolo"])
def test_mosaic_boxes_cover_their_pixels(scope, red_squares):
    mosaic = dict(type="Mosaic", img_scale=(100, 100), center_ratio_range=(1, 1))
    red_squares.update(filter_cfg=dict(filter_empty_gt=True), pipeline=LOAD_STEPS)
    if scope == "mmdet":
        dataset = build_dataset(scope, type="MultiImageMixDataset", dataset=red_squares, pipeline=[mosaic])
    else:
        dataset = build_dataset(
            scope, **{**red_squares, "pipeline": [*LOAD_STEPS, dict(mosaic, pre_transform=LOAD_STEPS)]}
        )
    assert len(dataset) == 4
    sample = dataset[0]
    mask = np.zeros((200, 200), bool)
    for left, top, right, bottom in sample["gt_bboxes"].numpy().astype(int):
        mask[top:bottom, left:right] = True
    assert mask.sum() == 4 * 20 * 20
    assert (mask == (sample["img"][..., 2] == 255)).all()


def test_class_balanced_dataset_repeats_images_of_the_rare_class(red_squares):
    dataset = build_dataset("mmdet", type="ClassBalancedDataset", dataset=red_squares, oversample_thr=0.6)
    counts = Counter(Path(dataset[index]["img_path"]).stem for index in range(len(dataset)))
    assert counts == {"0": 2, "1": 1, "2": 1, "3": 1, "4": 1}


def write_config(wrap_dataset):
    cfg = load_config("ac_yolo_s", {**NARROW_OPTIONS, "train_dataloader.batch_size": 1})
    cfg.train_dataloader.dataset = wrap_dataset(cfg.train_dataloader.dataset.to_dict())
    cfg.dump("wrapped.py")
    return ["train", "wrapped.py", "--image-size", 64, "--epochs", 1, "--work-dir", "run"]


def count_images_seen():
    return read_checkpoint("run/best.pth")["meta"]["images_seen"]


def test_repeat_dataset_is_applied_to_each_data_option(synthetic_dataset):
    write_scenes(Path("second"), (1, 0, 0), (96, 64))
    arguments = write_config(lambda dataset: dict(type="RepeatDataset", times=2, dataset=dataset))
    assert run_insulator(*arguments, "--data", synthetic_dataset, "--data", "second") == 0
    assert count_images_seen() == 2 * (8 + 1)


def test_class_balanced_dataset_trains_with_mosaic(synthetic_dataset):
    mosaic = dict(type="Mosaic", img_scale=(32, 32), pre_transform=LOAD_STEPS)
    pipeline = [*LOAD_STEPS, mosaic, dict(type="mmdet.PackDetInputs", meta_keys=("img_shape",))]
    arguments = write_config(
        lambda dataset: dict(type="ClassBalancedDataset", oversample_thr=1, dataset=dict(dataset, pipeline=pipeline))
    )
    assert run_insulator(*arguments, "--data", synthetic_dataset) == 0
    records = read_annotations(synthetic_dataset).get_split("train")
    assert count_images_seen() == 8 + sum(any(box.label != "insulator" for box in r.boxes) for r in records) > 8


def test_concat_dataset_keeps_its_data_roots(synthetic_dataset, capsys):
    write_scenes(Path("second"), (2, 1, 1), (96, 64))
    roots = [str(synthetic_dataset), "second"]
    arguments = write_config(
        lambda dataset: dict(type="ConcatDataset", datasets=[dict(dataset, data_root=root) for root in roots])
    )
    assert run_insulator(*arguments, "--data", "second") == 2
    assert "has 2 datasets" in read_error_line(capsys)
    assert run_insulator(*arguments) == 0
    assert count_images_seen() == 8 + 2
    assert run_insulator("test", "run/config.py", "run/best.pth", "--work-dir", "scores") == 0
    assert json.loads(Path("scores/metrics.json").read_text())["photos"] == 4 + 1

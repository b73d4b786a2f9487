import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS, init_default_scope
from PIL import Image

from benchmarks import peer_accuracy
from benchmarks.cli import main
from benchmarks.configs import build_mosaic_options, build_stock_config
from benchmarks.dataset_scale import write_augmented_dataset
from benchmarks.register import measure_decisions, measure_register
from benchmarks.video import ENCODERS, write_video
from benchmarks.wide_shots import compose_wide_shots
from insulator_inspect.io.video import read_frames
from insulator_plugin.apis.config import load_config
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.annotations.writers import write_annotations


def test_stock_and_our_datasets_have_equal_boxes_and_input_size(synthetic_dataset, tmp_path):
    annotations = read_annotations(synthetic_dataset)
    write_annotations(annotations, "coco", tmp_path / "coco")
    init_default_scope("mmyolo")
    stock = DATASETS.build(build_stock_config(tmp_path / "coco", annotations.classes, 0, 1).train_dataloader.dataset)
    ours = DATASETS.build(
        {
            **load_config("yolov5_s", build_mosaic_options()).train_dataloader.dataset,
            "data_root": str(synthetic_dataset),
        }
    )
    assert [len(stock.get_data_info(i)["instances"]) for i in range(len(stock))] == [
        len(d["labels"]) for d in ours.data_list
    ]
    assert stock[0]["inputs"].shape == ours[0]["inputs"].shape == torch.Size([3, 640, 640])


def test_wide_shot_boxes_cover_their_source_pixels(synthetic_dataset, tmp_path):
    records = read_annotations(synthetic_dataset).get_split("test")
    (shot,) = compose_wide_shots(records, tmp_path / "wide")
    assert len(shot.boxes) == sum(len(record.boxes) for record in records)
    with Image.open(shot.path) as wide:
        for record in records:
            for box in record.boxes:
                (shot_box,) = (other for other in shot.boxes if other.source == box.source)
                shot_pixels = np.asarray(wide.resize((4, 4), Image.BOX, shot_box.xyxy), float)
                assert np.abs(shot_pixels - Image.open(record.path).resize((4, 4), Image.BOX, box.xyxy)).mean() < 12


def test_augmented_boxes_are_independent_of_image_size(synthetic_dataset, tmp_path):
    boxes_by_size = []
    for side in (320, 1600):
        write_augmented_dataset(read_annotations(synthetic_dataset), 3, side, tmp_path / str(side))
        records = read_annotations(tmp_path / str(side)).records
        assert [max(record.size_wh) for record in records] == [side] * 3
        boxes_by_size.append([np.divide(box.xyxy, side) for record in records for box in record.boxes])
    assert boxes_by_size[0] and np.allclose(*boxes_by_size, atol=0.01)


def test_peer_results_pair_with_images_that_have_duplicate_stems(synthetic_dataset, monkeypatch):
    def detect_only_insulators(python, temp_directory, job, model, data, minutes, *splits):
        results = {
            r.path.stem: dict(
                boxes=[dict(xyxy=b.xyxy, score=1, label=b.label) for b in r.boxes if b.label == "insulator"]
            )
            for split in splits
            for r in read_annotations(data).get_split(split)
        }
        return dict(results=results, epochs=1, version="0")

    shutil.copytree(synthetic_dataset, "data")
    for path in list(Path("data").rglob("val0*")):  # the same stems as in test
        path.rename(path.with_name(path.name.replace("val", "test")))
    monkeypatch.setattr(peer_accuracy, "run_peer", detect_only_insulators)
    assert main(["ultralytics", "--data", "data", "--peers", "python", "--out", "b.json"]) == 0
    scores = json.loads(Path("b.json").read_text())["splits"]
    assert {split: s["AP50 insulator"][0] for split, s in scores.items()} == dict(val=100, test=100)
    assert scores["test"]["AP50 broken"][0] == 0


def test_inspection_benchmark_reports_each_rate(synthetic_dataset):
    assert (
        main(["inspect", "--data", str(synthetic_dataset), "--split", "val", "--photos", "2", "--out", "b.json"]) == 0
    )
    assert len(json.loads(Path("b.json").read_text())["photos_per_second"]) == 3


@pytest.mark.parametrize("encoder", ENCODERS.values())
def test_repeated_clip_is_one_intact_video(encoder, synthetic_dataset):
    write_video(sorted(synthetic_dataset.rglob("*.jpg")), 120, encoder, Path("a.mp4"), (128, 64))
    frames = list(read_frames(Path("a.mp4"), 15))
    assert [(frame.number, frame.time_s) for frame in frames] == [(n, pytest.approx(n / 30)) for n in range(0, 120, 15)]
    assert np.array_equal(frames[1].image, frames[5].image) and not np.array_equal(frames[0].image, frames[1].image)


def test_register_benchmark_carries_the_defects_of_every_flight():
    assert measure_register(2, Path("reports"))["defects"] == 10
    assert len(Path("reports/4/repairs.csv").read_bytes().splitlines()) == 1 + 10
    assert measure_decisions(3, Path("video")).keys() == {"median_ms", "median_cpu_ms", "max_cpu_ms"}

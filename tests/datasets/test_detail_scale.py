"""Training on small defects in large images."""

import mmap
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import build_tile, create_texture, write_files, write_image

from insulator_inspect.structures.box_ops import compute_diagonals
from insulator_inspect.structures.roles import assign_roles
from insulator_inspect.utils.errors import InputError
from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.run_planning import TrainingRequest, plan_run
from insulator_plugin.datasets import cache, pyramid
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.annotations.structures import BoxAnnotation, ImageAnnotation
from insulator_plugin.datasets.dataset import InsulatorDataset
from insulator_plugin.datasets.detail_scale import compute_detail_scale
from insulator_plugin.datasets.pyramid import compress_pyramid
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.datasets.tile import Tile
from insulator_plugin.datasets.transforms.tiles import RandomTileCrop, SampleTiles

CLASSES = ["broken", "insulator"]
ROLES = assign_roles([*CLASSES, "flashover"])


@pytest.fixture(scope="module")
def wide_shots(tmp_path_factory):
    """2048 x 1024 images, each with a string and a white 16 x 12 defect."""
    root = tmp_path_factory.mktemp("wide")
    for seed, split in enumerate(["train", "train", "val"]):
        image = create_texture(seed, (2048, 1024)) // 2
        image[600:612, 1000:1016] = 255
        write_image(root / f"images/{split}/{seed}.jpg", image)
        rows = f"0 {1008 / 2048} {606 / 1024} {16 / 2048} {12 / 1024}\n1 0.5 0.59375 0.5 0.0625"
        write_files(root, {f"labels/{split}/{seed}.txt": rows, "classes.txt": "\n".join(CLASSES)})
    return root


@pytest.mark.parametrize(
    ("long_side", "diagonals", "expected"),
    [
        (4000, {"broken": 50}, 3.5),
        (4000, {"broken": 200, "flashover": 50, "insulator": 5}, 3.5),
        (4000, {"unknown role": 50}, 3.5),
        (4000, {"broken": 10}, 6.25),  # limited by the image's resolution
        (4000, {"broken": 130}, 1),
        (768, {"broken": 10}, 1),
        (4000, {"insulator": 10}, 1),
    ],
)
def test_detail_scale_follows_the_smallest_defect_class(long_side, diagonals, expected):
    boxes = [BoxAnnotation(name, (0, 0, 0.6 * size, 0.8 * size), "") for name, size in diagonals.items()]
    assert compute_detail_scale([ImageAnnotation(Path(), (long_side, 500), boxes)], ROLES, 640) == expected


@pytest.mark.parametrize("name", ["idd", "glass", "cplid"])
def test_close_up_datasets_have_no_detail_scale(name, real_data):
    annotations = read_annotations(real_data / name)
    assert compute_detail_scale(annotations.get_split("train"), assign_roles(annotations.classes), 640) == 1


@pytest.mark.parametrize("seed", range(25))
def test_crop_of_compressed_pyramid_matches_that_of_arrays(seed):
    rng = np.random.default_rng(seed)
    tile = build_tile(create_texture(seed, rng.integers(300, 900, 2).tolist()), np.zeros((0, 4)), [])
    tile = tile.scale(*[rng.uniform(0.2, 2)] * 2).rotate(rng.uniform(-45, 45)).flip(seed % 2)
    tile = tile.crop(rng.uniform(-0.3, 1.1, 2) * tile.size_wh, np.array([160, 128]))
    compressed = Tile(**{**vars(tile), "pyramid": compress_pyramid(tile.pyramid)})
    assert cv2.absdiff(compressed.render(), tile.render()).max() <= 20


def test_defect_crops_have_native_detail_and_some_strings_stay_at_frame_scale(wide_shots, monkeypatch):
    pipeline = [SampleTiles(box_centered_prob=1), RandomTileCrop(128)]
    metainfo = dict(classes=CLASSES, roles=ROLES)
    dataset = InsulatorDataset(
        str(wide_shots), "train", image_size=128, detail_scale=16, metainfo=metainfo, pipeline=pipeline
    )
    bytes_used = cache.IMAGE_CACHE.bytes_used
    dataset.preload_images()
    assert cache.IMAGE_CACHE.bytes_used == bytes_used
    monkeypatch.delattr(cache, "read_image")  # no sample decodes a file again
    np.random.seed(0)
    defect_count, string_heights = 0, set()
    for _ in range(40):
        sample = dataset[0]
        xyxy, labels = sample["gt_bboxes"].numpy(), sample["gt_bboxes_labels"]
        assert not sample["gt_ignore_flags"].any()
        string_heights |= {round(box[3] - box[1]) for box in xyxy[labels == 1]}
        for box in xyxy[(labels == 0) & np.isclose(compute_diagonals(xyxy), 20, atol=0.01)]:
            rows, columns = np.nonzero(sample["img"].min(2) > 200)
            assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=0.1)
            defect_count += 1
    assert defect_count >= 15
    assert {4, 64} <= string_heights


def plan(data, overrides):
    overrides = {"image_size": 256, **overrides}
    return plan_run(TrainingRequest(load_config("ac_yolo_s", overrides), DatasetSpec(str(data)), Path()), overrides)


def test_run_stores_the_detail_scale_and_its_anchors_follow(wide_shots):
    cfg = plan(wide_shots, {})
    assert cfg.fitted.detail_scale == cfg.train_dataloader.dataset.detail_scale == 8
    limited = plan(wide_shots, {"train_dataloader.dataset.max_detail_scale": 1})
    assert limited.fitted.detail_scale == 1
    assert limited.fitted.anchors[0][0][0] <= 2 < 8 <= cfg.fitted.anchors[0][0][0]
    with pytest.raises(InputError, match="set max_detail_scale"):
        plan(wide_shots, {"train_dataloader.dataset.detail_scale": 3})


def test_compressed_pyramid_with_the_mmap_of_windows(monkeypatch):
    def map_file(fileno, length, access):
        return mmap.mmap(fileno, length, access=access)

    monkeypatch.setattr(pyramid, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(pyramid, "mmap", SimpleNamespace(mmap=map_file, ACCESS_READ=mmap.ACCESS_READ))
    (level,) = pyramid.compress_pyramid([np.full((40, 60, 3), 128, np.uint8)])
    assert (level.decode_region(np.array([0, 0, 60, 40]))[0] == 128).all()

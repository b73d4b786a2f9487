"""The image cache, tile geometry, sample order and anchors."""

import os
from itertools import islice

import cv2
import numpy as np
import pytest
from helpers import build_tile, create_texture, write_image
from PIL import Image

from insulator_inspect.utils.errors import InputError
from insulator_plugin.datasets import samplers
from insulator_plugin.datasets.anchors import fit_anchors
from insulator_plugin.datasets.cache import ImageCache
from insulator_plugin.datasets.dataset import InsulatorDataset
from insulator_plugin.datasets.transforms.tiles import RandomTileCrop


def test_cache_is_bounded(tmp_path):
    cache = ImageCache(max_mb=0.15)
    paths = [write_image(tmp_path / f"{i}.jpg", create_texture(i)) for i in range(5)]
    images = [cache.read(path, 200)[0] for path in paths]
    assert cache.bytes_used == 2 * 200 * 100 * 3
    assert cache.read(paths[-1], 200)[0] is images[-1]
    assert cache.read(paths[0], 400)[0].shape == (200, 400, 3)  # larger than the whole cache


def test_cache_is_invalidated_by_file_change(tmp_path):
    cache, path = ImageCache(), tmp_path / "a.bmp"
    for seed in range(2):  # the same size, inode and mtime
        Image.fromarray(create_texture(seed)).save(path)
        os.utime(path, (1, 1))
        assert (cache.read(path, 200)[0][..., ::-1] == create_texture(seed)).all()


@pytest.mark.parametrize("seed", range(60))
def test_boxes_follow_their_pixels(seed):
    np.random.seed(seed)
    rng, tiles = np.random.default_rng(seed), []
    for label in range(rng.choice([1, 4])):
        magnification = rng.choice([1, 4])  # with 4, the tile is rendered from a reduced pyramid level
        image = np.zeros((*rng.integers(100, 300, 2) * magnification, 3), np.uint8)
        (x, y), (width, height) = rng.integers(0, 60, 2) * magnification, rng.integers(16, 40, 2) * magnification
        image[y : y + height, x : x + width] = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)][label]
        tile = build_tile(image, [[x, y, x + width, y + height]], [label], center_box=0)
        tile = tile.scale(*rng.uniform(0.5, 1.5, 2) / magnification)
        tiles.append((tile.transpose() if rng.integers(2) else tile).flip(int(rng.integers(2))))
    sample = RandomTileCrop(192, (1, 2 / 3))(dict(tiles=tiles))
    assert sample["img"].shape == (128, 192, 3)
    assert sample["gt_bboxes_labels"].tolist() == list(range(len(tiles)))
    for label, xyxy in enumerate(sample["gt_bboxes"].numpy()):
        rows, columns = np.nonzero((sample["img"] > 127) @ [1, 2, 4] == [1, 2, 4, 3][label])
        assert xyxy == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.1)


@pytest.mark.parametrize("degrees", [-45, -10, 30])
def test_rotated_boxes_fit_slender_and_elliptical_objects(degrees):
    image = np.zeros((300, 400, 3), np.uint8)
    image[100:140, 50:350, 0] = 255
    cv2.ellipse(image, (290, 215), (30, 15), 0, 0, 360, (0, 255, 0), cv2.FILLED)
    rotated = build_tile(image, [[50, 100, 350, 140], [260, 200, 320, 230]], [0, 1]).rotate(degrees)
    for channel, box in enumerate(rotated.xyxy):
        rows, columns = np.nonzero(rotated.render()[..., channel] > 127)
        assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=2)
    slanted = build_tile(image, [[0, 0, 300, 250]], [0])
    assert slanted.rotate(degrees) is slanted


def test_ranks_partition_each_epoch_and_a_resume_continues_it(monkeypatch):
    def sample_keys(rank, first_step, count):
        monkeypatch.setattr(samplers, "get_dist_info", lambda: (rank, 2))
        sampler = samplers.SeededSampler(range(12), seed=1)
        sampler.first_step, sampler.batch_size = first_step, 3
        return list(islice(sampler, count))

    assert sorted(key.image_index for rank in (0, 1) for key in sample_keys(rank, 0, 6)) == list(range(12))
    assert sample_keys(1, 3, 9) == sample_keys(1, 0, 18)[9:]
    assert sample_keys(0, 0, 6) != sample_keys(0, 2, 6)


def test_classes_map_by_name_and_a_mismatch_prints_both_lists(synthetic_dataset):
    names = ["pollution-flashover", "broken", "insulator"]
    forward, backward = (
        InsulatorDataset(str(synthetic_dataset), "train", metainfo=dict(classes=c)) for c in (names, names[::-1])
    )
    labels, reversed_labels = (np.hstack([info["labels"] for info in d.data_list]) for d in (forward, backward))
    assert set(labels) == {0, 1, 2}
    assert (labels == 2 - reversed_labels).all()
    with pytest.raises(InputError, match=r"'insulator'\], but the model has \['tower'\]"):
        InsulatorDataset(str(synthetic_dataset), "train", metainfo=dict(classes=["tower"]))


@pytest.mark.parametrize("sizes", [[[30, 20]], [[10, 12]] * 50 + [[500, 40]] * 50])
def test_every_box_has_an_anchor(sizes):
    anchors = np.array(fit_anchors(np.array(sizes), (0.5, 1.2), 3, 3))
    assert anchors.shape == (3, 3, 2)
    assert (np.diff(anchors.prod(2).ravel()) >= -30).all()
    assert np.abs(np.log(np.array(sizes)[:, None] / anchors.reshape(-1, 2))).max(2).min(1).max() < np.log(1.5)

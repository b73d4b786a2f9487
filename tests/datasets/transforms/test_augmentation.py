"""Copy-paste augmentation, hue rotation and photometric distortion."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import build_tile

from insulator_plugin.datasets.dataset import InsulatorDataset
from insulator_plugin.datasets.transforms.color import RandomHueRotation, RandomPhotometricDistortion
from insulator_plugin.datasets.transforms.copy_paste import copy_paste_defect

DEFECT, STRING = 0, 1
PITCH = 36


def draw_string(color, top, chipped=None):
    """Eight discs, 60 px wide, and optionally a white chip in the middle of one side of a disc."""
    image, boxes = np.full((400, 200, 3), 40, np.uint8), [[65, top - 15, 135, top + 7 * PITCH + 15]]
    for disc in range(8):
        cv2.ellipse(image, (100, top + disc * PITCH), (30, 12), 0, 0, 360, color, cv2.FILLED)
    if chipped is not None:
        y = top + chipped * PITCH
        image[y - 4 : y + 4, 80:92] = 255
        boxes.append([80, y - 4, 92, y + 4])
    image.flags.writeable = False
    return build_tile(image, boxes, [STRING, DEFECT][: len(boxes)], center_box=len(boxes) - 1)


@pytest.mark.parametrize("seed", range(20))
def test_chip_is_pasted_on_a_free_disc_inside_its_box(seed):
    np.random.seed(seed)
    top, factor = np.random.randint(30, 90), np.random.uniform(0.8, 1.5)
    target, source = draw_string((150, 90, 60), top, chipped=2), draw_string((40, 70, 150), 50, chipped=4)
    pasted = copy_paste_defect(target.scale(factor, factor), [source.transpose() if seed % 2 else source], [STRING])
    assert pasted.labels.tolist() == [STRING, DEFECT, DEFECT] and pasted.center_box == 2
    pasted = pasted.scale(1 / factor, 1 / factor)
    before, after = target.render(), pasted.render()
    rows, columns = np.nonzero((after.min(2) > 200) & (before.min(2) <= 200))
    assert pasted.xyxy[2] == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=2)
    disc = (rows.mean() - top) / PITCH
    assert disc == pytest.approx(round(disc), abs=0.12)
    left, upper, right, lower = target.xyxy[1].round().astype(int)
    assert (after == before)[upper:lower, left:right].all()


def test_nothing_is_pasted_without_an_axis_aligned_string():
    aligned = draw_string((150, 90, 60), 50, chipped=3)
    slanted = replace(aligned, xyxy=np.array([[0, 0, 200, 300], aligned.xyxy[1]]))
    assert copy_paste_defect(slanted, [aligned], [STRING]) is None
    assert copy_paste_defect(aligned, [slanted], [STRING]) is None
    assert copy_paste_defect(aligned, [aligned], []) is None


def test_pasted_box_is_inside_the_image_for_random_boxes():
    np.random.seed(0)
    rng = np.random.default_rng(0)

    def sample_tile():
        size_wh = rng.integers([21, 60], [80, 400])
        corners = np.sort(rng.uniform(0, size_wh, (2, 2)), 0).ravel()
        image = rng.integers(0, 255, (*size_wh[::-1], 3), np.uint8)
        return build_tile(image, [[0, 0, *size_wh], corners], [STRING, DEFECT], center_box=1)

    attempts = [copy_paste_defect(sample_tile(), [sample_tile() for _ in range(3)], [STRING]) for _ in range(200)]
    tiles = [tile for tile in attempts if tile]
    assert len(tiles) > 50
    assert all((tile.xyxy[2] >= 0).all() and (tile.xyxy[2] <= np.tile(tile.size_wh, 2) + 1).all() for tile in tiles)


def test_copy_paste_uses_the_roles_of_the_classes(real_data):
    def count_defects(prob, roles):
        np.random.seed(0)
        pipeline = [dict(type="SampleTiles"), dict(type="CopyPasteDefect", prob=prob)]
        dataset = InsulatorDataset(str(real_data / "idd"), "val", metainfo=dict(roles=roles), pipeline=pipeline)
        label = dataset.classes.index("broken")
        return sum((dataset[index]["tiles"][0].labels == label).sum() for index in range(0, 110, 4))

    roles = dict(broken="defect", insulator="insulator")
    assert count_defects(1, roles) > count_defects(0, roles) + 10
    assert count_defects(1, {}) == count_defects(0, roles)


@pytest.mark.parametrize("seed", range(10))
def test_hue_rotation_preserves_grays(seed):
    np.random.seed(seed)
    image = np.array([[[255, 255, 255], [90, 90, 90], [30, 60, 160]]], np.uint8)
    changed = RandomHueRotation(prob=1)(dict(img=image))["img"]
    assert (changed == image).all(2).tolist() == [[True, True, False]]


@pytest.mark.parametrize("seed", range(30))
def test_photometric_distortion_preserves_contrast_near_white(seed):
    np.random.seed(seed)
    disc = np.full((40, 40, 3), 250, np.uint8)
    disc[10:30, 10:30] = 232
    changed = RandomPhotometricDistortion()(dict(img=disc))["img"].astype(int)
    assert (changed[0, 0] - changed[20, 20] >= 4).all()

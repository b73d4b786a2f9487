"""disc_points.csv, disc labels under augmentation, and their dense targets."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import write_files, write_image
from mmengine.registry import DATASETS

from insulator_inspect.inference.disc_decoding import decode_disc_map
from insulator_inspect.structures.discs import LOGIT_CHANNEL_COUNT
from insulator_plugin.datasets.annotations.disc_labels import DiscLabels
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.transforms.disc_targets import encode_disc_targets
from insulator_plugin.models.dense_heads.disc_head import compute_disc_loss

HEADER = "image,region,centers,missing_positions\n"


def write_dataset(*rows):
    files = {"classes.txt": "insulator", "train/a.png": None, "train/a.txt": "0 .5 .5 .8 .1"}
    return write_files(Path("data").resolve(), files | {"disc_points.csv": HEADER + "\n".join(rows)})


def convert_to_disc_map(targets):
    probabilities = targets[:LOGIT_CHANNEL_COUNT].clip(1e-4, 1 - 1e-4)
    return np.concatenate([np.log(probabilities / (1 - probabilities)), targets[LOGIT_CHANNEL_COUNT:-1]])


def test_rows_become_positions_in_pixels():
    root = write_dataset("a.jpg,0/0 1/.6,.05/.2 .2/.2 .35/.2,2", "b.jpg,0/0 1/1,,")
    annotations = read_annotations(root)
    discs = annotations.records[0].discs
    np.testing.assert_allclose(discs.centers, [(10, 20), (40, 20), (70, 20)])
    np.testing.assert_allclose(discs.regions[0].max(0), (200, 60), rtol=1e-6)
    assert discs.is_missing.tolist() == [False, True, False]
    assert discs.is_end.tolist() == [False, False, True]  # the image's edge may cut the string before the first
    assert [(issue.kind, issue.is_fatal) for issue in annotations.issues] == [
        ("disc labels with no image left out", False)
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("0/0 1/1,20/30 40/30,", "fractions of the image"),
        ("0/0 1/1,nan/.1 .2/.2,", "fractions of the image"),
        ("0/0 1/1,.1 .2,", "points x/y"),
        ("1/1 0/0,,", "top left"),
        ("0/0 1/1,.1/.1,", "at least two"),
        ("0/0 1/1,.1/.1 .2/.2,3", "from 1 to 2"),
    ],
)
def test_invalid_row_is_fatal_and_names_its_line(cells, message):
    (issue,) = read_annotations(write_dataset(f"a.png,{cells}")).issues
    assert issue.is_fatal and issue.source.endswith("disc_points.csv:2") and message in issue.detail


@pytest.mark.parametrize("seed", range(8))
def test_positions_follow_their_pixels_through_augmentation(seed):
    root = write_dataset("a.png,0/0 1/1," + " ".join(f"{x / 400}/.5" for x in range(60, 341, 40)) + ",3")
    image = np.zeros((200, 400, 3), np.uint8)
    for x in range(60, 341, 40):
        cv2.circle(image, (x, 100), 7, (255, 0, 0) if x == 140 else (0, 0, 255), -1)
    write_image(root / "train/a.png", image)
    pipeline = [
        dict(type="SampleTiles", mosaic_prob=seed % 2, box_centered_prob=1),
        dict(type="RandomTileZoom", zoom_range=(0.8, 1.5), max_stretch=1.3),
        dict(type="RandomTileRotate", prob=1),
        dict(type="RandomTileFlip", vertical_prob=0.5, transpose_prob=0.5),
        dict(type="RandomTileCrop", image_size=256),
    ]
    options = dict(data_root=str(root), split="train", image_size=256, max_zoom=1.3, pipeline=pipeline)
    np.random.seed(seed)
    sample = DATASETS.build(dict(type="InsulatorDataset", **options))[0]
    discs = sample["gt_discs"]
    colors = sample["img"][tuple(discs.centers.astype(int).T[::-1])]
    assert len(colors) >= 3 and (colors[np.arange(len(colors)), np.where(discs.is_missing, 2, 0)] > 200).all()


@pytest.mark.parametrize("seed", range(10))
def test_decoding_inverts_encoding(seed):
    rng = np.random.default_rng(seed)
    step = np.exp(rng.uniform(np.log(12), np.log(60)) + 1j * rng.uniform(0, 2 * np.pi))
    points = rng.uniform(190, 200, 2) @ (1, 1j) + np.arange(-3, 3) * step
    centers, is_missing = np.column_stack([points.real, points.imag]), rng.random(6) < 0.4
    targets = encode_disc_targets(DiscLabels.from_string((0, 0, 400, 400), centers, is_missing), (416, 384))
    discs = decode_disc_map(convert_to_disc_map(targets))
    discs = discs[np.argsort((discs.points / step).real)]
    np.testing.assert_allclose(discs.points, points, atol=0.01)
    np.testing.assert_allclose(discs.steps**2, step**2, rtol=1e-3)
    assert (discs.missing_scores > 0.5).tolist() == is_missing.tolist()
    assert np.flatnonzero(discs.end_scores > 0.5).tolist() == [0, 5]


def test_loss_is_lowest_at_the_target_and_ignores_unlabeled_cells():
    labels = DiscLabels.from_string((0, 0, 64, 64), np.array([(12, 30), (32, 30), (52, 30)]), np.arange(3) == 0)
    targets = encode_disc_targets(labels, (64, 128))
    exact, targets = torch.from_numpy(convert_to_disc_map(targets))[None], torch.from_numpy(targets)[None]
    assert compute_disc_loss(exact, targets) < 0.01
    for channel in range(exact.shape[1]):
        wrong = exact.clone()
        wrong[:, channel, :, 20:] += 12
        assert compute_disc_loss(wrong, targets) == compute_disc_loss(exact, targets)
        wrong[:, channel] += 12
        assert compute_disc_loss(wrong, targets) > 0.5

from pathlib import Path

import cv2
import numpy as np
import pytest

from insulator_inspect.geometry.assignment import assign_greedily
from insulator_inspect.pipeline.tracking import track_defects

SIZE_WH = (640, 360)
DEFECT_CORNERS = np.array([(230, 150), (262, 150), (380, 210)])  # the first two are on neighboring discs


def create_scene(seed):
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(rng.uniform(0, 85, (9 * n, 16 * n)), SIZE_WH, interpolation=cv2.INTER_CUBIC) for n in (1, 3, 9)
    ]
    return sum(layers).clip(0, 255).astype(np.uint8)


def create_frame(index, preview, corners):
    """The full-size frame is three times as large as its preview."""
    cv2.imwrite(f"{index}.jpg", preview)
    boxes = [dict(role="defect", label="broken", xyxy=(3 * np.r_[corner, corner + 16]).tolist()) for corner in corners]
    return dict(width=3 * SIZE_WH[0], preview=f"{index}.jpg", boxes=boxes)


@pytest.mark.parametrize("seed", range(5))
def test_tracks_follow_a_pan_across_missed_detections(seed):
    rng, scene, offset = np.random.default_rng(seed), create_scene(seed), np.zeros(2, int)
    frames, identities = [], []
    for index in range(7):
        offset = offset + rng.integers(-25, 26, 2)  # more than a box, so that overlap alone could not link them
        visible = [number for number in rng.permutation(3) if (number, index) not in ((0, 2), (0, 3), (2, 5))]
        corners = DEFECT_CORNERS[visible] + offset + rng.integers(-2, 3, (len(visible), 2))
        frames.append(create_frame(index, np.roll(scene, offset[::-1], axis=(0, 1)), corners))
        identities += visible
    tracks = [number for numbers in track_defects(frames, Path()) for number in numbers]
    assert len(set(tracks)) == len(set(zip(identities, tracks, strict=True))) == 3


def test_track_does_not_move_to_the_next_disc():
    """Each frame has a box on another of three adjacent discs, whose pitch is 9 px of a 16 px box."""
    frames = [create_frame(index, create_scene(0), DEFECT_CORNERS[:1] + np.array([9 * index, 0])) for index in range(3)]
    assert track_defects(frames, Path()) == [[0], [1], [2]]


def test_scene_cut_and_long_gap_start_new_tracks():
    scenes = [create_scene(0)] * 5 + [create_scene(1)]
    frames = [create_frame(index, scene, DEFECT_CORNERS[: index in (0, 4, 5)]) for index, scene in enumerate(scenes)]
    assert track_defects(frames, Path()) == [[0], [], [], [], [1], [2]]


@pytest.mark.parametrize("seed", range(5))
def test_greedy_assignment_is_one_to_one_and_maximal(seed):
    affinities = np.random.default_rng(seed).uniform(-1, 1, (7, 5))
    assignment = assign_greedily(affinities)
    rows, columns = list(assignment), list(assignment.values())
    assert len(set(columns)) == len(rows) and affinities[rows, columns].min() > 0
    assert affinities[rows, columns].max() == affinities.max()
    assert (np.delete(np.delete(affinities, rows, 0), columns, 1) <= 0).all()

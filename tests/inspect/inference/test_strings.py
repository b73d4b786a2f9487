"""Linking disc positions into strings, and what the strings add to boxes and results."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from blobs import MODEL_INFO

from insulator_inspect.inference.disc_rows import fit_strings
from insulator_inspect.inference.multiscale import MIN_ROI_PITCH_PX, MultiScaleDetector
from insulator_inspect.inference.postprocessing import build_result
from insulator_inspect.inference.string_evidence import describe_strings, rescore_missing_discs
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.structures.detections import Detections
from insulator_inspect.structures.discs import Discs

VIEW = np.array([-2000, -2000, 2000, 2000])
NO_BOXES = np.zeros((0, 4))
INFO = replace(
    MODEL_INFO,
    classes=["insulator", "missing-disc"],
    roles={"insulator": "insulator", "missing-disc": "defect"},
    box_sizes={"insulator": 300, "missing-disc": 30},
)


def build_discs(*rows, missing=()):
    """Confident detections of rows of complex points. ``missing`` indexes their concatenation."""
    points = np.concatenate(rows)
    is_end = np.concatenate([np.isin(range(len(row)), (0, len(row) - 1)) for row in rows])
    missing_scores = np.where(np.isin(range(len(points)), missing), 0.9, 0.01)
    steps = np.concatenate([np.gradient(row) for row in rows])
    return Discs(points, steps, np.full(len(points), 0.9), missing_scores, np.where(is_end, 0.9, 0.01))


def build_row(count, y=0.0, pitch=20.0):
    return np.arange(count) * pitch + 1j * y


def build_boxes(centers, score, label=1, half_side=12):
    xyxy = np.array([(c.real, c.imag) * 2 for c in centers]) + half_side * np.array([-1, -1, 1, 1])
    return Detections(xyxy, np.full(len(xyxy), score), np.full(len(xyxy), label))


def count_discs(discs, view=VIEW):
    return [len(string.points) if string.is_counted else None for string in fit_strings(discs, view)]


@pytest.mark.parametrize("seed", range(25))
def test_parallel_sagging_strings_in_perspective_are_counted(seed):
    rng = np.random.default_rng(seed)
    count, string_count = rng.integers(12, 60), rng.integers(1, 5)
    fractions = np.linspace(0, 1, count)
    sag = rng.uniform(-0.04, 0.04) * count * 20 * (1 - (2 * fractions - 1) ** 2)
    offsets = np.arange(string_count) * (rng.uniform(0, 10) + 1j * rng.uniform(22, 60))
    depths = 1 + rng.uniform(0, 0.5) * fractions
    rotation = np.exp(1j * rng.uniform(0, 2 * np.pi))
    discs = build_discs(*((build_row(count) + 1j * sag + offset) / depths * rotation for offset in offsets))
    noise = rng.normal(0, 0.04, (2, len(discs), 2)) @ (1, 1j)
    signs = rng.choice([-1, 1], len(discs))
    discs = replace(discs, points=discs.points + noise[0] * discs.pitches, steps=discs.steps * signs * (1 + noise[1]))
    hidden = rng.integers(1, count - 2) + np.arange(2)  # behind steelwork
    assert count_discs(discs[rng.permutation(np.delete(np.arange(len(discs)), hidden))]) == [count] * string_count


def test_string_that_leaves_the_view_has_no_count():
    (string,) = fit_strings(build_discs(build_row(10)), np.array([-50, -50, 190, 50]))
    assert not string.is_whole and not string.is_counted and len(string.points) == 10


def test_string_whose_end_is_hidden_has_no_count():
    (string,) = fit_strings(build_discs(build_row(14))[:-3], VIEW)
    assert not string.is_whole and not string.is_counted


def test_uneven_row_has_no_count():
    row = np.cumsum([20] * 8 + [27] * 3 + [20] * 8) + 0j
    discs = replace(build_discs(row), steps=np.full(len(row), 21 + 0j))
    (string,) = fit_strings(discs, VIEW)
    assert string.is_whole and not string.is_counted


def test_mostly_hidden_string_has_no_count():
    assert count_discs(build_discs(build_row(11))[::2]) == [None]


def test_strings_in_series_stay_separate():
    assert count_discs(build_discs(build_row(8), build_row(9) + 200)) == [8, 9]


def test_weak_position_past_an_end_is_a_fitting():
    discs = build_discs(build_row(11))
    discs.scores[0], discs.end_scores[:2] = 0.3, (0.4, 0.9)
    assert count_discs(discs) == [10]


def test_even_row_lowers_a_box_and_a_bare_position_raises_it():
    strings = fit_strings(build_discs(build_row(10), missing=[6]), VIEW)
    scores = rescore_missing_discs(build_boxes([50, 120, 500j], 0.5), strings, 1).scores
    assert scores[0] < 0.1 and scores[1] > 0.6 and 0.3 < scores[2] < 0.5 and len(scores) == 3


def test_bare_position_without_a_box_gets_one_and_other_classes_do_not_change():
    strings = fit_strings(build_discs(build_row(10), missing=[6]), VIEW)
    detections = rescore_missing_discs(build_boxes([40], 0.5, label=0), strings, 1)
    assert detections.labels.tolist() == [0, 1] and detections.scores[0] == 0.5
    assert detections.xyxy[1].reshape(2, 2).mean(0) == pytest.approx([120, 0])


@pytest.mark.parametrize(("missing", "score", "half_side"), [([6], 0.04, 12), ([5, 6, 7], 0.5, 30)])
def test_weak_box_or_box_over_several_positions_is_not_doubled(missing, score, half_side):
    strings = fit_strings(build_discs(build_row(10), missing=missing), VIEW)
    assert len(rescore_missing_discs(build_boxes([120], score, half_side=half_side), strings, 1)) == 1


def test_failed_positions_belong_to_their_own_string_and_insulator():
    strings = fit_strings(build_discs(build_row(10), build_row(10, y=30), build_row(6, y=400), missing=[3, 4]), VIEW)
    insulators = Detections(np.array([(-20, -20, 200, 50), (-20, 380, 120, 420)]), np.ones(2), np.zeros(2, int))
    missing_xyxy, broken_xyxy = np.array([(45, -10, 95, 10)]), np.array([(155, 40, 165, 50)])
    first, second = describe_strings(strings, insulators, missing_xyxy, broken_xyxy)
    assert first == [
        dict(end_points=[[0, 0], [180, 0]], disc_count=10, failed_positions=[4, 5], is_whole=True),
        dict(end_points=[[0, 30], [180, 30]], disc_count=10, failed_positions=[9], is_whole=True),
    ]
    assert [(string["disc_count"], string["failed_positions"]) for string in second] == [(6, [])]


def detect_dots(pixels, pitches):
    """Stands in for a network: red and blue dots are intact and missing discs of one horizontal string."""
    is_dot = (pixels.max(2).astype(int) - pixels.min(2) > 30).astype(np.uint8)
    centers = cv2.connectedComponentsWithStats(is_dot)[3][1:]
    centers = centers[centers[:, 0].argsort()]
    colors = pixels[tuple(centers.round().astype(int).T[::-1])]
    missing = np.flatnonzero(colors[:, 0] > colors[:, 2])
    discs = build_discs((centers + 0.5) @ (1, 1j), missing=missing)
    pitches.append(np.median(discs.pitches))
    margin = pitches[-1] * np.array([-1, -1, 1, 1])
    xyxy = [np.r_[centers[0], centers[-1]] + margin, *(np.tile(centers[index], 2) + margin for index in missing)]
    return Detections(np.array(xyxy), np.full(len(xyxy), 0.8), np.minimum(range(len(xyxy)), 1), discs)


@pytest.mark.parametrize("mode", ["fast", "closer"])
def test_result_has_each_string_once_in_pixels_of_the_image(mode):
    image, pitches = np.zeros((1200, 2000, 3), np.uint8), []
    for index in range(50):
        cv2.circle(image, (150 + 28 * index, 700), 7, (255, 0, 0) if index == 11 else (0, 0, 255), -1)
    detector = MultiScaleDetector(partial(map, partial(detect_dots, pitches=pitches)), INFO, mode)
    detections, strings = detector.detect(LazyImage(image))
    result = build_result(detections[detections.scores > 0.3], (2000, 1200), INFO, mode, strings)
    boxes = {box["label"]: box for box in result["boxes"]}
    assert len(result["boxes"]) == 2 and "strings" not in boxes["missing-disc"]
    (string,) = boxes["insulator"]["strings"]
    is_reversed = string["end_points"][0][0] > 1000
    np.testing.assert_allclose(sorted(string["end_points"]), [(150.5, 700.5), (1522.5, 700.5)], atol=2)
    assert (string["disc_count"], string["failed_positions"]) == (50, [39 if is_reversed else 12])
    assert mode == "fast" or pitches[-1] == pytest.approx(MIN_ROI_PITCH_PX, abs=1)


def test_model_without_discs_gives_no_strings():
    assert "strings" not in build_result(build_boxes([50 + 50j], 0.9, label=0), (99, 99), INFO)["boxes"][0]

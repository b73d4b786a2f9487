"""Rendered scenes, and ``dataset render``."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import read_error_line, run_insulator, write_files, write_image

from insulator_inspect.structures.box_ops import compute_iof, compute_iou
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.rendering import scenes


@pytest.fixture
def backgrounds():
    """A dataset whose train image is uniformly green, and whose val image is red."""
    for split, color in dict(train=(0, 200, 0), val=(200, 0, 0)).items():
        write_image(Path(f"data/images/{split}/a.png"), np.full((200, 200, 3), color, np.uint8))
        write_files(Path("data"), {f"labels/{split}/a.txt": "0 .02 .02 .02 .02", "classes.txt": "broken"})
    return read_annotations(Path("data").resolve()).get_split("train")


def test_boxes_fit_the_pixels_of_strings_and_gaps(backgrounds, monkeypatch):
    masks, draw_strings = [], scenes._draw_strings

    def record_mask(image, *arguments):
        on_black, on_white = np.zeros_like(image), np.full_like(image, 255)
        for canvas in (on_black, on_white, image):
            draw_strings(canvas, *arguments)
        masks.append(cv2.absdiff(on_white, on_black).max(2) < 200)

    monkeypatch.setattr(scenes, "_draw_strings", record_mask)
    ious, iofs, gap_coverages = [], [], []
    for seed in range(6):
        masks.clear()
        _, insulators, gaps, rows = scenes.render_scene(backgrounds, np.random.default_rng(seed))
        for centers, is_missing in rows:
            is_visible = ((centers >= 0) & (centers < 768)).all(1)
            assert np.any(masks, 0)[tuple(centers[is_visible].astype(int).T[::-1])].all()
            points = np.tile(centers[is_visible & is_missing], 2) + np.array([-1, -1, 1, 1])
            assert compute_iof(points, gaps).any(1).all()
        for mask, xyxy in zip(masks, insulators, strict=True):
            x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
            extent = np.array([[x, y, x + width, y + height]])
            ious.append(compute_iou(xyxy[None], extent).item())
            iofs.append(compute_iof(xyxy[None], extent).item())
        assert (compute_iof(gaps, insulators).max(1, initial=0) > 0.7).all()
        gap_coverages += [
            np.any(masks, 0)[top:bottom, left:right].mean() for left, top, right, bottom in gaps.astype(int)
        ]
    # The pixels include the end fittings, which a box excludes.
    assert len(ious) >= 8 and np.median(iofs) > 0.9 and np.median(ious) > 0.7 and min(ious) > 0.5
    # A gap contains the cap and pin of the missing disc, and the background where the disc was.
    assert len(gap_coverages) >= 4 and 0.1 < min(gap_coverages) < np.median(gap_coverages) < 0.85


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_render_writes_each_seeded_scene_on_train_backgrounds(start_method, backgrounds, capsys, monkeypatch):
    monkeypatch.setattr("insulator_plugin.datasets.rendering.writer.START_METHOD", start_method)
    Path("rendered").mkdir()
    assert run_insulator("dataset", "render", "data", "--out", "rendered", "--count", 3, "--seed", 5) == 0
    annotations = read_annotations(Path("rendered"))
    assert (annotations.classes, annotations.splits, annotations.issues) == (
        ["insulator", "missing-disc"],
        ["train"],
        [],
    )
    assert len(annotations.records) == 3
    for index, record in enumerate(annotations.records):
        image, *boxes_by_class, rows = scenes.render_scene(backgrounds, np.random.default_rng([5, index]))
        assert record.path.read_bytes() == cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
        for name, expected in zip(annotations.classes, boxes_by_class, strict=True):
            xyxy = np.reshape([box.xyxy for box in record.boxes if box.label == name], (-1, 4))
            np.testing.assert_allclose(xyxy, expected, atol=0.01)
        centers = np.concatenate([np.zeros((0, 2)), *(row.centers for row in rows)])
        np.testing.assert_allclose(record.discs.centers, centers[((centers >= 0) & (centers < 768)).all(1)], atol=0.05)
    refusals = {"already holds": ["rendered"], "is inside": ["data/more"], "--count": ["new", "--count", 0]}
    for reason, arguments in refusals.items():
        assert run_insulator("dataset", "render", "data", "--out", *arguments) == 2
        assert reason in read_error_line(capsys)


def test_fully_annotated_backgrounds_are_refused(capsys):
    write_files(Path("data"), {"train/a.jpg": None, "train/a.txt": "0 .5 .5 1 1", "classes.txt": "insulator"})
    assert run_insulator("dataset", "render", "data", "--out", "rendered", "--count", 1) == 2
    assert "no background" in read_error_line(capsys)
    assert not Path("rendered").exists()

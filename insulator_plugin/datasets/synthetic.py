"""Labeled synthetic scenes, for the demo and the tests. A score on them says nothing about real images."""

from pathlib import Path

import cv2
import numpy as np

SYNTHETIC_MARKER = "SYNTHETIC"  # a file in the root of a generated dataset
CLASSES = ("pollution-flashover", "broken", "insulator")
DISC_COLORS_BGR = ((45, 60, 130), (225, 225, 220), (60, 60, 190), (150, 150, 145))


def _draw_background(size_wh: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw low-frequency noise in sky and ground colors, crossed by gray lines."""
    tint = np.where(np.arange(12)[:, None, None] < rng.integers(2, 11), (225, 190, 150), (70, 125, 90))
    coarse_image = (tint + rng.normal(0, 16, (12, 16, 1)) + rng.normal(0, 6, (12, 16, 3))).clip(0, 255).astype(np.uint8)
    image = cv2.resize(coarse_image, size_wh, interpolation=cv2.INTER_CUBIC)
    for start, end in rng.integers(0, size_wh, (7, 2, 2)).tolist():
        cv2.line(image, start, end, [int(rng.integers(90, 170))] * 3, int(rng.integers(1, 7)), cv2.LINE_AA)
    return image


def _roughen_outline(
    outline: np.ndarray, center: list[int], min_radius_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    return (center + (outline[::3] - center) * rng.uniform(min_radius_fraction, 1, (len(outline[::3]), 1))).astype(
        np.int32
    )


def _draw_string(image: np.ndarray, center: np.ndarray, length: float, rng: np.random.Generator) -> list[tuple]:
    """Draw one string of discs, and return (class id, outline points) for it and for each defect."""
    count, degrees = int(rng.integers(5, 9)), int(rng.integers(-30, 30) + rng.choice([0, 90]))
    direction = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    # Discs vary, so that grouping does not match two strings as near-duplicates.
    sizes = np.round(length / count * rng.uniform((0.28, 0.6), (0.52, 1.1), (count, 2))).astype(int).tolist()
    disc_degrees = (degrees + rng.integers(-14, 15, count)).tolist()
    discs = (center + np.linspace(-0.5, 0.5, count)[:, None] * length * direction).astype(int).tolist()
    disc_color = DISC_COLORS_BGR[rng.integers(len(DISC_COLORS_BGR))]
    defect_labels = dict(
        zip(rng.permutation(count)[: rng.integers(3)].tolist(), rng.permutation(2).tolist(), strict=False)
    )
    cv2.line(image, discs[0], discs[-1], (70, 70, 70), max(sizes[0][0] // 2, 1), cv2.LINE_AA)
    objects, outlines = [], []
    for index, disc in enumerate(discs):
        outline = np.array(cv2.ellipse2Poly(disc, sizes[index], disc_degrees[index], 0, 360, 10))
        outlines.append(outline)
        if defect_labels.get(index) == 1:  # broken: a jagged stump of bare ceramic
            outline = _roughen_outline(outline, disc, 0.45, rng)
        cv2.fillPoly(image, [outline], (130, 215, 250) if defect_labels.get(index) == 1 else disc_color, cv2.LINE_AA)
        cv2.polylines(image, [outline], True, (40, 40, 40), 1, cv2.LINE_AA)
        if defect_labels.get(index) == 0:  # flashover: soot
            outline = _roughen_outline(outline, disc, 0.6, rng)
            cv2.fillPoly(image, [outline], (15, 15, 15), cv2.LINE_AA)
        if index in defect_labels:
            objects.append((defect_labels[index], outline))
    return [*objects, (2, np.concatenate(outlines))]


def draw_scene(rng: np.random.Generator, size_wh: tuple[int, int]) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """Return an (H, W, 3) uint8 BGR image with one or two strings, and its (class id, xyxy pixels) boxes."""
    image, size = _draw_background(size_wh, rng), np.array(size_wh)
    x_fractions, length_fraction = (([0.5], 0.62), ([0.26, 0.74], 0.46))[rng.integers(2)]
    objects = []
    for x in x_fractions:
        center = size * ((x, 0.5) + rng.uniform(-1, 1, 2) * (0.03, 0.12))
        objects += _draw_string(image, center, size.min() * length_fraction * rng.uniform(0.8, 1.05), rng)
    image = (image + rng.normal(0, 5, (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)
    return image, [
        (label, np.r_[points.min(0), points.max(0) + 1].clip(0, np.tile(size, 2))) for label, points in objects
    ]


def write_scenes(
    output_directory: Path, counts: tuple[int, ...] = (200, 24, 24), size_wh: tuple[int, int] = (640, 480)
) -> None:
    """Write a YOLO dataset with ``counts`` scenes in train, val and test."""
    rng = np.random.default_rng(0)
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        for kind in ("images", "labels"):
            (output_directory / kind / split).mkdir(parents=True)
        for index in range(count):
            image, boxes = draw_scene(rng, size_wh)
            cv2.imencode(".jpg", image)[1].tofile(output_directory / "images" / split / f"{split}{index:03}.jpg")
            rows = [
                (label, *(xyxy[:2] + xyxy[2:]) / 2 / size_wh, *(xyxy[2:] - xyxy[:2]) / size_wh) for label, xyxy in boxes
            ]
            np.savetxt(output_directory / "labels" / split / f"{split}{index:03}.txt", rows, "%d %.6f %.6f %.6f %.6f")
    (output_directory / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    (output_directory / SYNTHETIC_MARKER).write_text("These scenes were drawn by a program. They are not images.\n")

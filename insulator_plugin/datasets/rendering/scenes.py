"""Labeled scenes: rendered strings and clutter on a background that has no annotated box."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from insulator_inspect.structures.box_ops import compute_iof
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.letterbox import resize_image

from ..annotations.structures import ImageAnnotation
from ..cache import IMAGE_CACHE
from . import clutter
from .distractors import draw_distractors
from .sprites import SPRITE_DIAMETER_PX, composite_over
from .strings import DiscRow, RenderedStrings, render_strings

SCENE_SIZE_PX = 768
DISC_DIAMETER_RANGE_PX = (16, 90)
CLOSE_UP_DIAMETER_RANGE_PX = (90, 560)
CLOSE_UP_PROB = 0.2
MAX_SPRITE_RESOLUTION = 4
GAP_PROB = 0.7
DISTRACTOR_PROB = 0.16
MAX_MEDIAN_LEVEL = 205  # to which overexposure may raise a scene
MAX_BACKGROUND_ATTEMPTS = 200
MAX_BACKGROUND_SIDE_PX = 1280
MIN_BACKGROUND_FRACTION = 0.22  # of an image's long side


class Scene(NamedTuple):
    """A rendered image and its labels, in its pixels."""

    image: np.ndarray  # (H, W, 3) uint8 BGR
    insulators_xyxy: np.ndarray  # (N, 4)
    gaps_xyxy: np.ndarray  # (M, 4) missing discs
    rows: list[DiscRow]  # may extend beyond the image


def read_background(record: ImageAnnotation) -> np.ndarray:
    """Return the (H, W, 3) uint8 BGR image, with a long side of at most ``MAX_BACKGROUND_SIDE_PX``."""
    return IMAGE_CACHE.read(record.path, min(max(record.size_wh), MAX_BACKGROUND_SIDE_PX))[0]


def _crop_background(records: Sequence[ImageAnnotation], rng: np.random.Generator) -> np.ndarray | None:
    """Return the largest of some random squares of a random image that touch no box and no black border."""
    record = records[int(rng.integers(len(records)))]
    image = read_background(record)
    long_side = max(image.shape[:2])
    boxes = np.reshape([box.xyxy for box in record.boxes], (-1, 4)) * long_side / max(record.size_wh)
    sides = np.linspace(min(image.shape[:2]), MIN_BACKGROUND_FRACTION * long_side, 40).clip(max=min(image.shape[:2]))
    corners = rng.random((len(sides), 2)) * (np.array(image.shape[1::-1]) - sides[:, None])
    squares = np.hstack([corners, corners + sides[:, None]]).astype(int)
    for left, top, right, bottom in squares[~compute_iof(squares, boxes + np.array([-6, -6, 6, 6])).any(1)][:3]:
        crop = image[top:bottom, left:right]
        if (crop[::4, ::4].max(2) < 6).mean() < 0.02:
            return crop
    return None


def _render_background(records: Sequence[ImageAnnotation], rng: np.random.Generator) -> np.ndarray:
    crops = (_crop_background(records, rng) for _ in range(MAX_BACKGROUND_ATTEMPTS))
    crop = next((crop for crop in crops if crop is not None), None)
    if crop is None:
        raise InputError("The boxes cover the images, so no background can be cropped from them")
    scale = np.exp(rng.uniform(np.log(0.6), np.log(max(SCENE_SIZE_PX / len(crop), 1.2))))
    matrix = cv2.getRotationMatrix2D((len(crop) / 2, len(crop) / 2), rng.uniform(0, 360), scale)
    matrix[:, 2] += (SCENE_SIZE_PX - len(crop)) // 2
    image = cv2.warpAffine(crop, matrix, (SCENE_SIZE_PX, SCENE_SIZE_PX), borderMode=cv2.BORDER_REFLECT)
    for _ in range(rng.choice([0, 1, 2], p=[0.45, 0.4, 0.15])):
        clutter.draw_lattice(image, rng)
    for _ in range(rng.choice([0, 1, 4], p=[0.6, 0.25, 0.15])):
        clutter.draw_repeated_pattern(image, rng)
    return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 2.5)) if rng.random() < 0.3 else image


def _transform_points(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(np.reshape(points, (1, -1, 2)).astype(float), homography)[0]


def _bound_visible_part(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Return the box around the part of the convex hull of (N, 2) ``points`` that is in the scene."""
    polygon = _transform_points(points, homography).astype(np.float32)
    frame = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32) * SCENE_SIZE_PX
    area, visible = cv2.intersectConvexConvex(cv2.convexHull(polygon), frame)
    return np.concatenate([visible[:, 0].min(0), visible[:, 0].max(0)]) if area > 0 else np.zeros(4)


def _transform_box(xyxy: np.ndarray, homography: np.ndarray, corner_fraction: float = 1.0) -> np.ndarray:
    """Return the box around the visible part of a rectangle whose corners are cut to ``corner_fraction``."""
    center, half = (xyxy[:2] + xyxy[2:]) / 2, (xyxy[2:] - xyxy[:2]) / 2
    outline = np.array([(1, corner_fraction), (corner_fraction, 1), (-corner_fraction, 1), (-1, corner_fraction)])
    return _bound_visible_part(center + half * np.vstack([outline, -outline]), homography)


def _sample_homography(strings: RenderedStrings, diameter_px: float, rng: np.random.Generator) -> np.ndarray:
    """Map the strings into the scene at any angle, with some perspective along their axis."""
    center = (strings.xyxy[:2] + strings.xyxy[2:]) / 2
    to_origin = np.array([[1, 0, -center[0]], [0, 1, -center[1]], [0, 0, 1]])
    perspective = np.array([[1, 0, 0], [0, 1, 0], [rng.uniform(-0.5, 0.5) / strings.image.shape[1], 0, 1]])
    shear = np.array([[1, rng.normal(0, 0.04), 0], [0, 1, 0], [0, 0, 1]])
    degrees = rng.uniform(0, 360) if rng.random() < 0.6 else 90 * rng.integers(4) + rng.normal(0, 10)
    placement = np.vstack([cv2.getRotationMatrix2D((0, 0), degrees, diameter_px / strings.diameter_px), (0, 0, 1)])
    placement[:2, 2] = rng.uniform(0.12, 0.88, 2) * SCENE_SIZE_PX
    slack = max(strings.xyxy[2] - center[0] - 0.2 * SCENE_SIZE_PX * strings.diameter_px / diameter_px, 0)
    along_axis = np.array(
        [[1, 0, rng.uniform(-0.8, 0.8) * slack], [0, 1, 0], [0, 0, 1]]
    )  # to show a long string's ends
    return placement @ shear @ along_axis @ perspective @ to_origin


def _draw_strings(image: np.ndarray, strings: RenderedStrings, homography: np.ndarray, diameter_px: float) -> None:
    reduction = min(1.4 * diameter_px / strings.diameter_px, 1)  # by area averaging, which the warp does not do
    size_wh = np.array(strings.image.shape[1::-1])
    reduced_wh = np.maximum(size_wh * reduction, 1).astype(int)
    reduced = resize_image(strings.image, tuple(reduced_wh.tolist()))
    extent = _transform_box(np.array([0, 0, *size_wh]), homography)
    left, top, right, bottom = extent.round().astype(int).tolist()
    to_region = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ homography @ np.diag([*size_wh / reduced_wh, 1])
    to_centers = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])  # OpenCV's origin is the first pixel's center
    to_region = to_centers @ to_region @ np.linalg.inv(to_centers)
    region = cv2.cvtColor(image[top:bottom, left:right], cv2.COLOR_BGR2BGRA) / np.float32(255)
    composite_over(region, cv2.warpPerspective(reduced, to_region, (right - left, bottom - top)))
    image[top:bottom, left:right] = cv2.cvtColor(cv2.convertScaleAbs(region, alpha=255), cv2.COLOR_BGRA2BGR)


def _draw_hardware(
    image: np.ndarray, strings: RenderedStrings, homography: np.ndarray, diameter_px: float, rng: np.random.Generator
) -> None:
    """Draw conductors, yoke plates and rings at both ends."""
    color = clutter.sample_steel_color(rng)
    for x, outward in ((strings.xyxy[0], -1), (strings.xyxy[2], 1)):
        x += outward * 0.7 * strings.diameter_px
        ends = _transform_points(np.array([(x, y) for y in strings.axes_y]), homography)
        direction = _transform_points(np.array([x + outward, strings.axes_y[0]]), homography)[0] - ends[0]
        direction /= np.linalg.norm(direction)
        for end in ends:
            far_end = end + (direction + rng.normal(0, 0.15, 2)) * SCENE_SIZE_PX * rng.uniform(0.1, 1)
            clutter.draw_bar(image, end, far_end, max(diameter_px * rng.uniform(0.05, 0.16), 1), color)
            if rng.random() < 0.6:
                clutter.draw_shackles(image, end - 0.6 * diameter_px * direction, 0.55 * diameter_px * direction, rng)
        if len(ends) > 1:
            clutter.draw_bar(image, ends[0], ends[-1], diameter_px * rng.uniform(0.2, 0.6), color)
        if rng.random() < 0.25:
            radius = diameter_px * rng.uniform(0.7, 1.2) * len(ends)
            clutter.draw_ring(image, ends.mean(0), radius, rng, diameter_px * rng.uniform(0.06, 0.25))


def _draw_grading_rings(
    image: np.ndarray, strings: RenderedStrings, homography: np.ndarray, diameter_px: float, rng: np.random.Generator
) -> None:
    """Draw rings in front of the discs at one end."""
    x = rng.choice(strings.xyxy[::2]) + rng.normal(0, 0.7) * strings.diameter_px
    edges = _transform_points(np.array([(x, y) for y in strings.xyxy[1::2]]), homography)
    for _ in range(rng.integers(1, 3)):
        radius = np.linalg.norm(edges[1] - edges[0]) / 2 + diameter_px * rng.uniform(0.2, 1.2)
        clutter.draw_ring(image, edges.mean(0), radius, rng, diameter_px * rng.uniform(0.06, 0.2))


def _draw_occluders(
    image: np.ndarray, center: np.ndarray, diameter_px: float, gaps: np.ndarray, rng: np.random.Generator
) -> None:
    """Draw bars in front of a string, except those that would hide much of a gap."""
    color = clutter.sample_steel_color(rng)
    for _ in range(rng.integers(1, 6)):
        point, direction = center + rng.normal(0, 2.5 * diameter_px, 2), clutter.sample_direction(rng)
        width = diameter_px * np.exp(rng.uniform(np.log(0.05), np.log(0.9)))
        distances = np.abs(((gaps[:, :2] + gaps[:, 2:]) / 2 - point) @ (direction[::-1] * (1, -1)))
        if (distances > 0.55 * width).all() or width < 0.28 * diameter_px:
            clutter.draw_bar(image, point - direction * SCENE_SIZE_PX, point + direction * SCENE_SIZE_PX, width, color)


def _degrade(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a camera's exposure, blur, sharpening, contrast and noise."""
    if rng.random() < 0.25:  # overexposure, with a color cast
        max_gain = np.clip(MAX_MEDIAN_LEVEL / max(np.median(image[::8, ::8]), 1), 1, 1.7)
        gains = rng.uniform(1, max_gain) * rng.normal(1, 0.05, 3)
        image = cv2.transform(image, np.column_stack([np.diag(gains), [rng.uniform(0, 25)] * 3]))
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.1))
    sharpening = rng.uniform(0, 1.2)
    image = cv2.addWeighted(image, 1 + sharpening, cv2.GaussianBlur(image, (0, 0), 1.5), -sharpening, 0)
    contrast = rng.uniform(0.55, 1) if rng.random() < 0.3 else 1
    noise, noise_gain = cv2.merge([rng.integers(256, size=image.shape[:2], dtype=np.uint8)] * 3), rng.uniform(0, 0.06)
    return cv2.addWeighted(image, contrast, noise, noise_gain, 140 * (1 - contrast) - 128 * noise_gain)


def render_scene(records: Sequence[ImageAnnotation], rng: np.random.Generator) -> Scene:
    """Render up to four bundles of strings on a background from ``records``."""
    image, is_close_up = _render_background(records, rng), rng.random() < CLOSE_UP_PROB
    diameter_range_px = CLOSE_UP_DIAMETER_RANGE_PX if is_close_up else DISC_DIAMETER_RANGE_PX
    base_diameter_px = np.exp(rng.uniform(*np.log(diameter_range_px)))
    insulators, gaps, placed, rows = np.zeros((0, 4)), np.zeros((0, 4)), [], []
    bundle_count = 1 if is_close_up else 4 if base_diameter_px < 28 else 3
    if rng.random() < DISTRACTOR_PROB:
        draw_distractors(image, rng)
        bundle_count = 1 if rng.random() < 0.3 else 0
    for _ in range(bundle_count):
        diameter_px = base_diameter_px * rng.uniform(0.75, 1.3)
        resolution = int(np.clip(diameter_px / SPRITE_DIAMETER_PX + 0.4, 1, MAX_SPRITE_RESOLUTION))
        strings = render_strings(rng, GAP_PROB, resolution, max_length=2 * SCENE_SIZE_PX / diameter_px)
        for _ in range(8):
            homography = _sample_homography(strings, diameter_px, rng)
            xyxy = _bound_visible_part(strings.outline, homography)
            overlaps = np.maximum(compute_iof(xyxy[None], insulators), compute_iof(insulators, xyxy[None]).T)
            if (xyxy[2:] - xyxy[:2]).min() > min(diameter_px / 2, 100) and (overlaps < 0.05).all():
                break
        else:
            continue
        new_gaps = np.reshape([_transform_box(gap, homography, 0.6) for gap in strings.gaps_xyxy], (-1, 4))
        gaps = np.vstack([gaps, new_gaps[(new_gaps[:, 2:] - new_gaps[:, :2]).min(1) > 0.3 * diameter_px]])
        insulators = np.vstack([insulators, xyxy])
        placed.append((strings, homography, diameter_px))
        rows += [row._replace(centers=_transform_points(row.centers, homography)) for row in strings.rows]
    for strings, homography, diameter_px in placed:
        _draw_hardware(image, strings, homography, diameter_px, rng)
    for strings, homography, diameter_px in placed:
        _draw_strings(image, strings, homography, diameter_px)
        if rng.random() < 0.3:
            _draw_grading_rings(image, strings, homography, diameter_px, rng)
    for xyxy, (_, _, diameter_px) in zip(insulators, placed, strict=True):
        if rng.random() < (0.12 if is_close_up else 0.35):
            _draw_occluders(image, (xyxy[:2] + xyxy[2:]) / 2, diameter_px, gaps, rng)
    return Scene(_degrade(image, rng), insulators, gaps, rows)

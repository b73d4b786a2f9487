"""Strings and bundles of strings, drawn along the x axis. Lengths are in disc diameters."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from .sprites import Camera, composite_over
from .units import UnitModel, build_cap_and_pin_model, build_polymer_model

FITTING_UNITS = 3  # the room at each end of a string, in discs
MAX_GAP_TILT = np.radians(56)  # in a steeper view, the neighboring discs hide a gap
MAX_END_GAP_TILT = np.radians(35)  # in a steeper view, a bare cap at an end looks like an intact string's
MIN_GAP_SPACING = 0.55  # a string that is closer than this to the one in front of it hides its gaps
POLYMER_PROB = 0.15


class DiscRow(NamedTuple):
    """The positions of one string."""

    centers: np.ndarray  # (N, 2) pixels
    is_missing: np.ndarray  # (N,)


class RenderedStrings(NamedTuple):
    """One string or a bundle of parallel ones. Coordinates are in pixels of ``image``."""

    image: np.ndarray  # (H, W, 4) premultiplied BGRA
    diameter_px: int
    outline: np.ndarray  # (K, 2) points whose convex hull contains all the discs
    gaps_xyxy: np.ndarray  # (N, 4) missing discs
    axes_y: list[float]  # of each string's ends
    rows: list[DiscRow]  # none for polymer rods

    @property
    def xyxy(self) -> np.ndarray:
        """The (4,) box around all the discs."""
        return np.r_[self.outline.min(0), self.outline.max(0)]


def _sample_camera(rng: np.random.Generator, resolution: int) -> Camera:
    light = rng.normal(size=3)
    light[2] = abs(light[2]) + 0.2
    colors = rng.random((cells := rng.integers(3, 9), cells, 1)) * 0.9 + rng.random((cells, cells, 3)) * 0.1
    degrees = rng.choice([rng.uniform(-66, 66), rng.normal(0, 16), rng.normal(0, 4)], p=[0.45, 0.38, 0.17])
    environment = cv2.resize(colors, (32 * resolution,) * 2)
    return Camera(np.radians(degrees), light / np.linalg.norm(light), rng.uniform(0.3, 0.85), environment, resolution)


def _sample_missing_runs(rng: np.random.Generator, disc_count: int, tilt: float) -> list[range]:
    """Return runs of missing discs, with an intact disc between any two."""
    runs: list[range] = []
    for _ in range(rng.choice([1, 2, 3], p=[0.7, 0.22, 0.08])):
        length = rng.choice([1, 2, 3], p=[0.88, 0.09, 0.03])
        is_at_end = abs(tilt) < MAX_END_GAP_TILT and rng.random() < 0.17
        start = rng.choice([0, disc_count - length]) if is_at_end else rng.integers(1, disc_count - length)
        if all(start > run.stop or start + length < run.start for run in runs):
            runs.append(range(start, start + length))
    return runs


def _draw_string(
    image: np.ndarray, model: UnitModel, corners: np.ndarray, row: DiscRow, tilt: float, rng: np.random.Generator
) -> None:
    """Draw each unit and fitting, back to front, with its sprite's top left corner at one of (N, 2) ``corners``."""
    sprites = [model.intact_units[index % len(model.intact_units)] for index in range(len(row.centers))]
    if model.bare_unit is not None:
        sprites = [model.bare_unit if flag else sprite for sprite, flag in zip(sprites, row.is_missing, strict=True)]
    fittings = [model.fitting] * FITTING_UNITS
    for sprite, (x, y) in list(zip(fittings + sprites + fittings, corners, strict=True))[:: 1 if tilt >= 0 else -1]:
        height, width = sprite.shape[:2]
        shift = np.array([[1, 0, x % 1], [0, 1, y % 1 + rng.normal(0, 0.3)]])
        shaded = cv2.multiply(cv2.warpAffine(sprite, shift, (width, height)), (*[rng.normal(1, 0.04)] * 3, 1))
        composite_over(image[int(y) : int(y) + height, int(x) : int(x) + width], shaded)


def _compute_gap_box(model: UnitModel, row: DiscRow, run: range, camera: Camera) -> tuple[float, ...]:
    """Return the xyxy between the intact neighbors of ``run``, 1.5 times as wide as the caps."""
    start = 0 if run.start == 0 else model.gap_span[0]
    end = model.pitch if run.stop == len(row.centers) else model.gap_span[1]
    offsets = (np.array([start, end]) - model.rim_position) * camera.diameter_px * np.cos(camera.tilt)
    left, right = row.centers[[run.start, run.stop - 1], 0] + offsets
    y, half_height = row.centers[run, 1].mean(), 1.5 * model.cap_radius * camera.diameter_px
    return left, y - half_height, right, y + half_height


def render_strings(rng: np.random.Generator, gap_prob: float, resolution: int, max_length: float) -> RenderedStrings:
    """Render one to six parallel strings, which may overlap and sag.

    Args:
        rng: The only source of randomness.
        gap_prob: About the probability that a bundle of cap-and-pin strings lacks discs.
        resolution: See ``Camera``.
        max_length: A limit on the strings' length, in diameters, beyond which they would be outside the scene.
    """
    camera, is_polymer = _sample_camera(rng, resolution), rng.random() < POLYMER_PROB
    model = (build_polymer_model if is_polymer else build_cap_and_pin_model)(rng, camera)
    diameter_px, unit_px = camera.diameter_px, camera.diameter_px * np.cos(camera.tilt)
    length = rng.uniform(7, 26) if is_polymer else model.pitch * np.exp(rng.uniform(np.log(6), np.log(68)))
    disc_count = max(int(min(length, max_length) / model.pitch), 6)
    string_probs = [0.75, 0.25] if is_polymer else [0.24, 0.4, 0.18, 0.14, 0, 0.04] if disc_count > 20 else [0.55, 0.45]
    string_count = 1 + rng.choice(len(string_probs), p=string_probs)
    spacings = np.exp(rng.uniform(np.log(0.4), np.log(2.0 if string_count < 3 else 1.3), 2))  # alternating
    spacings = np.resize(spacings[: rng.integers(1, 3)], string_count - 1)
    tops = np.r_[0, spacings.cumsum()] * diameter_px
    lefts = np.arange(string_count) * rng.uniform(0, 0.7) * diameter_px

    indices = np.arange(-FITTING_UNITS, disc_count + FITTING_UNITS)
    sag_px = min(abs(rng.normal(0, 0.02)), 0.05) * disc_count * model.pitch * unit_px if rng.random() < 0.6 else 0
    sags = rng.choice([-1, 1]) * sag_px * (1 - (2 * indices.clip(0, disc_count - 1) / (disc_count - 1) - 1) ** 2)
    path = np.column_stack([(indices + FITTING_UNITS) * model.pitch * unit_px, sags - sags.min()])
    width, height = (path.max(0) + (lefts[-1], tops[-1]) + camera.sprite_wh + 2).astype(int)
    image, origin = np.zeros((height, width, 4), np.float32), np.divide(camera.sprite_wh, 2)

    rows, gaps = [], []
    for left, top, spacing in zip(lefts, tops, [*spacings, np.inf], strict=True):
        may_have_gaps = not is_polymer and abs(camera.tilt) < MAX_GAP_TILT and spacing > MIN_GAP_SPACING
        has_gaps = may_have_gaps and rng.random() < gap_prob / string_count**0.6
        runs = _sample_missing_runs(rng, disc_count, camera.tilt) if has_gaps else []
        corners = path + np.array([left, top])
        centers = corners[FITTING_UNITS:-FITTING_UNITS] + origin + (model.rim_position * unit_px, 0)
        rows.append(DiscRow(centers, np.isin(range(disc_count), [index for run in runs for index in run])))
        _draw_string(image, model, corners, rows[-1], camera.tilt, rng)
        gaps += [_compute_gap_box(model, rows[-1], run, camera) for run in runs]

    centers, radius = np.concatenate([row.centers for row in rows]), diameter_px / 2
    overhang = 0.6 * radius * abs(np.sin(camera.tilt))
    extents_x = -model.rim_position * unit_px - overhang, (model.pitch - model.rim_position) * unit_px + overhang
    outline = np.concatenate([centers + offset for offset in product(extents_x, (-radius, radius))])
    axes_y = [row.centers[0, 1] for row in rows]
    gaps_xyxy = np.reshape(gaps, (-1, 4))
    return RenderedStrings(image, diameter_px, outline, gaps_xyxy, axes_y, [] if is_polymer else rows)

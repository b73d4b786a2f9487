"""Random glass, porcelain and polymer strings, drawn along the x axis. Lengths are in disc diameters."""

import colorsys
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from .sprites import SPRITE_DIAMETER_PX, SPRITE_SIZE_WH, Camera, Material, composite_over, render_sprite

FITTING_UNITS = 3  # the room at each end of a string, in discs
MAX_GAP_TILT = np.radians(56)  # in a steeper view, the neighboring discs hide a gap
MAX_END_GAP_TILT = np.radians(30)  # in a steeper view, a bare cap at an end looks like an intact string's


class RenderedStrings(NamedTuple):
    """One string or a bundle of parallel ones. Boxes are in pixels of ``image``."""

    image: np.ndarray  # (H, W, 4) premultiplied BGRA, with a disc SPRITE_DIAMETER_PX wide
    xyxy: np.ndarray  # (4,) around all the discs
    gaps_xyxy: np.ndarray  # (N, 4) missing discs
    axes_y: list[float]  # of each string


@dataclass
class _StringModel:
    pitch: float
    cap_radius: float
    intact_units: list[np.ndarray]  # sprites, used in rotation
    bare_unit: np.ndarray | None  # a unit without its disc
    fitting: np.ndarray
    gap_span: tuple[float, float] = (0, 0)  # along the axis, from a bare unit's origin


def _sample_color(rng: np.random.Generator, hue: tuple, saturation: tuple, value: tuple) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(rng.uniform(*hue) % 1, rng.uniform(*saturation), rng.uniform(*value))[::-1])


def _sample_metal(rng: np.random.Generator) -> Material:
    choices = [
        ((0.5, 0.65), (0, 0.2), (0.55, 1.0)),
        ((0, 1), (0, 0.1), (0.12, 0.6)),
        ((0.03, 0.1), (0.1, 0.5), (0.3, 0.8)),
    ]
    color = _sample_color(rng, *choices[rng.choice(3, p=[0.65, 0.25, 0.1])])
    return Material(color, rng.uniform(0, 0.3), rng.uniform(0, 0.25))


def _sample_disc_material(rng: np.random.Generator) -> Material:
    if rng.random() < 0.72:
        color = _sample_color(rng, (0.38, 0.58), (0.04, 0.55), (0.35, 1) if rng.random() < 0.4 else (0.75, 1))
        return Material(color, rng.uniform(0.1, 1), rng.uniform(0.15, 0.7), absorption=rng.uniform(0.7, 3))
    choices = [
        ((-0.02, 0.08), (0.3, 0.8), (0.15, 0.75)),
        ((0, 1), (0, 0.12), (0.1, 1)),
        ((0.55, 0.62), (0.1, 0.4), (0.4, 0.9)),
    ]
    return Material(
        _sample_color(rng, *choices[rng.choice(3, p=[0.5, 0.4, 0.1])]), rng.uniform(0, 0.8), rng.uniform(0, 0.3)
    )


def _stack_sprites(sprites: list[np.ndarray], camera: Camera) -> np.ndarray:
    """Composite parts that are listed in the order of their axial position."""
    unit = np.zeros_like(sprites[0])
    for sprite in sprites if camera.tilt >= 0 else sprites[::-1]:
        composite_over(unit, sprite)
    return unit


def _render_fitting(rng: np.random.Generator, pitch: float, metal: Material, camera: Camera) -> np.ndarray:
    """A link that is thinner than a cap, so that it is not a missing disc."""
    radii = rng.uniform(0.025, rng.uniform(0.05, 0.11), 5)
    return render_sprite(np.column_stack([[0, *radii, 0], np.r_[0, np.linspace(0, pitch, 5), pitch]]), metal, camera)


def _build_cap_and_pin_model(rng: np.random.Generator, camera: Camera) -> _StringModel:
    pitch, cap_radius = rng.uniform(0.42, 0.72), rng.uniform(0.135, 0.21)
    cap_end, pin_radius = pitch * rng.uniform(0.52, 0.68), rng.uniform(0.03, 0.06)
    socket_radius = cap_radius * rng.uniform(0.55, 0.9)
    cap = [(0, 0), (socket_radius, 0), (socket_radius, 0.3 * cap_end), (0.88 * cap_radius, 0.45 * cap_end)]
    cap += [
        (0.95 * cap_radius, 0.85 * cap_end),
        (1.08 * cap_radius, 0.92 * cap_end),
        (cap_radius, cap_end),
        (0, cap_end),
    ]
    drop, rib_depth = rng.uniform(0.02, 0.13), rng.uniform(0.03, 0.15)
    rim_end = cap_end + drop + rng.uniform(0.03, 0.11)
    disc = [(cap_radius, cap_end - 0.02), (0.35, cap_end + 0.2 * drop), (0.47, cap_end + 0.7 * drop)]
    disc += [(0.5, cap_end + drop), (0.5, rim_end), (0.47, rim_end)]
    for radius in np.linspace(0.46, 0.1, rng.integers(3, 6))[1:]:
        disc += [(radius + 0.045, cap_end + 0.05), (radius + 0.015, cap_end + 0.05 + rib_depth)]
        disc += [(radius - 0.015, cap_end + 0.05 + rib_depth)]
    stub_end = cap_end + rng.uniform(0.01, 0.08)
    stub = [(0.9 * cap_radius, cap_end), (rng.uniform(0.5, 0.85) * cap_radius, stub_end), (0, stub_end)]
    pin = [(pin_radius, cap_end), (pin_radius, pitch - 0.04), (1.4 * pin_radius, pitch)]

    metal, material = _sample_metal(rng), _sample_disc_material(rng)
    pin_metal = replace(metal, color_bgr=metal.color_bgr * rng.uniform(0.25, 1))
    parts = (cap, metal), (disc, material), (stub, material if rng.random() < 0.5 else metal), (pin, pin_metal)
    cap_sprite, disc_sprite, stub_sprite, pin_sprite = (render_sprite(np.array(p), m, camera) for p, m in parts)
    if rng.random() < 0.7:  # the socket's opening
        slot_center = np.array(SPRITE_SIZE_WH) / 2 + SPRITE_DIAMETER_PX * np.array(
            [0.14 * cap_end * np.cos(camera.tilt), rng.uniform(-0.7, 0.7) * socket_radius]
        )
        shadow = np.ones((*SPRITE_SIZE_WH[::-1], 1), np.float32)
        cv2.ellipse(
            shadow, slot_center.astype(int), rng.integers(2, 4, 2).tolist(), 0, 0, 360, rng.uniform(0.1, 0.6), -1
        )
        cap_sprite[..., :3] *= shadow
    # From the side, the ribs hide the pin.
    is_side_view = 0 <= camera.tilt < 0.35
    order = [cap_sprite, pin_sprite, disc_sprite] if is_side_view else [cap_sprite, disc_sprite, pin_sprite]
    intact, bare = _stack_sprites(order, camera), _stack_sprites([cap_sprite, stub_sprite, pin_sprite], camera)
    fitting = _render_fitting(rng, pitch, metal if rng.random() < 0.4 else _sample_metal(rng), camera)
    gap_span = rim_end - pitch, pitch + cap_end
    return _StringModel(pitch, cap_radius, [intact], bare, fitting, gap_span)


def _build_polymer_model(rng: np.random.Generator, camera: Camera) -> _StringModel:
    pitch, rod_radius, drop = rng.uniform(0.16, 0.42), rng.uniform(0.09, 0.22), rng.uniform(0.03, 0.13)
    choices = [((-0.05, 0.04), (0.15, 0.65), (0.25, 0.8)), ((0.5, 0.7), (0, 0.2), (0.25, 0.9))]
    material = Material(_sample_color(rng, *choices[rng.choice(2, p=[0.75, 0.25])]), rng.uniform(0, 0.2), 0.1)
    shed_radii = [0.5] + [rng.uniform(0.3, 0.45)] * rng.integers(3)
    profiles = [
        [(rod_radius, 0), (r, drop), (r, drop + 0.02), (rod_radius, drop), (rod_radius, pitch)] for r in shed_radii
    ]
    units = [render_sprite(np.array(profile), material, camera) for profile in profiles]
    return _StringModel(pitch, rod_radius, units, None, _render_fitting(rng, pitch, _sample_metal(rng), camera))


def _sample_camera(rng: np.random.Generator) -> Camera:
    light = rng.normal(size=3)
    light[2] = abs(light[2]) + 0.2
    environment = rng.random((cells := rng.integers(3, 9), cells, 1)) * 0.9 + rng.random((cells, cells, 3)) * 0.1
    tilt = np.radians(rng.uniform(-68, 68) if rng.random() < 0.5 else rng.normal(0, 14))
    return Camera(tilt, light / np.linalg.norm(light), rng.uniform(0.3, 0.85), cv2.resize(environment, (32, 32)))


def _sample_missing_runs(rng: np.random.Generator, disc_count: int, tilt: float) -> list[range]:
    """Return runs of missing discs, with an intact disc between any two."""
    runs: list[range] = []
    for _ in range(rng.choice([1, 2, 3], p=[0.7, 0.22, 0.08])):
        length = rng.choice([1, 2, 3], p=[0.88, 0.09, 0.03])
        is_at_end = abs(tilt) < MAX_END_GAP_TILT and rng.random() < 0.1
        start = rng.choice([0, disc_count - length]) if is_at_end else rng.integers(1, disc_count - length)
        if all(start > run.stop or start + length < run.start for run in runs):
            runs.append(range(start, start + length))
    return runs


def render_strings(rng: np.random.Generator, gap_prob: float) -> RenderedStrings:
    """Render one to four parallel strings. A bundle of cap-and-pin strings lacks discs with about ``gap_prob``."""
    camera, is_polymer = _sample_camera(rng), rng.random() < 0.2
    model = (_build_polymer_model if is_polymer else _build_cap_and_pin_model)(rng, camera)
    disc_count = (
        int(rng.uniform(7, 22) / model.pitch) if is_polymer else int(np.exp(rng.uniform(np.log(7), np.log(38))))
    )
    string_count = rng.choice([1, 2, 3, 4], p=[0.75, 0.25, 0, 0] if is_polymer else [0.52, 0.33, 0.11, 0.04])
    spacing_px, stagger_px = SPRITE_DIAMETER_PX * rng.uniform(0.45, 1.7), SPRITE_DIAMETER_PX * rng.uniform(0, 0.6)
    unit_px = SPRITE_DIAMETER_PX * np.cos(camera.tilt)
    step_px, (sprite_width, sprite_height) = model.pitch * unit_px, SPRITE_SIZE_WH
    width = int((disc_count + 2 * FITTING_UNITS) * step_px + string_count * stagger_px) + sprite_width + 2
    image = np.zeros((int((string_count - 1) * spacing_px) + sprite_height + 2, width, 4), np.float32)

    gaps, axes_y = [], []
    for string_index in range(string_count):
        top, first_x = round(string_index * spacing_px), string_index * stagger_px + FITTING_UNITS * step_px
        axes_y.append(axis_y := top + sprite_height / 2)
        is_visible = abs(camera.tilt) < MAX_GAP_TILT and (string_index == string_count - 1 or spacing_px > 40)
        has_gaps = model.bare_unit is not None and is_visible and rng.random() < gap_prob / string_count**0.6
        runs = _sample_missing_runs(rng, disc_count, camera.tilt) if has_gaps else []
        indices = range(-FITTING_UNITS, disc_count + FITTING_UNITS)
        for index in indices if camera.tilt >= 0 else reversed(indices):
            sprite = model.intact_units[index % len(model.intact_units)] if 0 <= index < disc_count else model.fitting
            if model.bare_unit is not None and any(index in run for run in runs):
                sprite = model.bare_unit
            left = first_x + index * step_px
            shift = np.array([[1, 0, left % 1], [0, 1, rng.normal(0, 0.3)]])
            sprite = cv2.warpAffine(sprite, shift, SPRITE_SIZE_WH)
            sprite = cv2.multiply(sprite, (*[rng.normal(1, 0.04)] * 3, 1))
            composite_over(image[top : top + sprite_height, int(left) : int(left) + sprite_width], sprite)
        half_height = 1.5 * model.cap_radius * SPRITE_DIAMETER_PX
        for run in runs:
            start = 0 if run.start == 0 else run.start * model.pitch + model.gap_span[0]
            end = min((run.stop - 1) * model.pitch + model.gap_span[1], disc_count * model.pitch)
            left, right = (first_x + sprite_width / 2 + position * unit_px for position in (start, end))
            gaps.append((left, axis_y - half_height, right, axis_y + half_height))

    radius, start_x = SPRITE_DIAMETER_PX / 2, FITTING_UNITS * step_px + sprite_width / 2
    end_x = start_x + disc_count * step_px + (string_count - 1) * stagger_px
    overhang = 0.6 * radius * abs(np.sin(camera.tilt))
    xyxy = np.array([start_x - overhang, axes_y[0] - radius, end_x + overhang, axes_y[-1] + radius])
    return RenderedStrings(image, xyxy, np.reshape(gaps, (-1, 4)), axes_y)

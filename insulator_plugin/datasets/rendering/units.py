"""The units of random glass, porcelain and polymer strings, as sprites. Lengths are in disc diameters."""

import colorsys
from dataclasses import dataclass, replace

import cv2
import numpy as np

from .sprites import Camera, Material, composite_over, render_sprite


@dataclass
class UnitModel:
    """The sprites from which one type of string is assembled. Axial lengths are from a unit's origin."""

    pitch: float
    cap_radius: float
    intact_units: list[np.ndarray]  # used in rotation
    bare_unit: np.ndarray | None  # a unit without its shell; None for a polymer rod
    fitting: np.ndarray
    gap_span: tuple[float, float] = (0, 0)  # between the neighbors of a bare unit
    rim_position: float = 0.0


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
    if rng.random() < 0.7:
        hue, saturation = ((0.25, 0.5), (0.03, 0.25)) if rng.random() < 0.35 else ((0.4, 0.58), (0.1, 0.7))
        color = _sample_color(rng, hue, saturation, (0.3, 1) if rng.random() < 0.45 else (0.7, 1))
        absorption = np.exp(rng.uniform(np.log(0.5), np.log(4)))
        return Material(color, rng.uniform(0.1, 1), rng.uniform(0.15, 0.7), absorption)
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


def _sample_ribbed_shell(rng: np.random.Generator, cap_radius: float) -> tuple[np.ndarray, float, float]:
    """Return the profile of a domed shell with ribs below it, and the start and the end of its rim."""
    drop, rib_depth = rng.uniform(0.02, 0.14), rng.uniform(0.03, 0.15)
    rim_end, angles = drop + rng.uniform(0.03, 0.11), np.linspace(0, np.pi / 2, 7)
    exponent = rng.uniform(0.6, 1.6)  # from a rounded shoulder to a cone
    radii = cap_radius + (0.5 - cap_radius) * np.sin(angles) ** exponent
    profile = [*zip(radii, (drop + 0.02) * (1 - np.cos(angles)) - 0.02, strict=True), (0.5, rim_end), (0.47, rim_end)]
    for radius in np.linspace(0.46, 0.1, rng.integers(3, 6))[1:]:
        profile += [(radius + 0.045, 0.05), (radius + 0.015, 0.05 + rib_depth), (radius - 0.015, 0.05 + rib_depth)]
    return np.array(profile), drop, rim_end


def _sample_multi_shed_shell(rng: np.random.Generator, cap_radius: float) -> tuple[np.ndarray, float, float]:
    """As ``_sample_ribbed_shell``, for porcelain with two or three smooth sheds, which are one disc."""
    radii = [0.5, rng.uniform(0.42, 0.5)] if rng.random() < 0.75 else [0.5, rng.uniform(0.33, 0.45), 0.48]
    drop, spacing = rng.uniform(0.03, 0.08), rng.uniform(0.1, 0.2) / (len(radii) - 1)
    profile = []
    for start, radius in zip(np.arange(len(radii)) * spacing, radii, strict=True):
        profile += [(cap_radius, start - 0.02), (radius, start + drop), (radius, start + drop + 0.025)]
        profile += [(cap_radius, start + 0.04)]
    return np.array([*profile, (0.05, profile[-1][1])]), drop, profile[-2][1]


def build_cap_and_pin_model(rng: np.random.Generator, camera: Camera) -> UnitModel:
    """Return a glass or porcelain unit."""
    pitch, cap_radius = rng.uniform(0.42, 0.72), rng.uniform(0.125, 0.21)
    cap_end, pin_radius = pitch * rng.uniform(0.52, 0.76), rng.uniform(0.03, 0.06)
    socket_radius = cap_radius * rng.uniform(0.55, 0.9)
    cap = [(0, 0), (socket_radius, 0), (socket_radius, 0.3 * cap_end), (0.88 * cap_radius, 0.45 * cap_end)]
    cap += [
        (0.95 * cap_radius, 0.85 * cap_end),
        (1.08 * cap_radius, 0.92 * cap_end),
        (cap_radius, cap_end),
        (0, cap_end),
    ]
    metal, material = _sample_metal(rng), _sample_disc_material(rng)
    has_sheds = material.absorption is None and rng.random() < 0.45
    disc, rim_start, rim_end = (_sample_multi_shed_shell if has_sheds else _sample_ribbed_shell)(rng, cap_radius)
    disc[:, 1] += cap_end
    stub_end = cap_end + rng.uniform(0.01, 0.08)
    stub = [(0.9 * cap_radius, cap_end), (rng.uniform(0.5, 0.85) * cap_radius, stub_end), (0, stub_end)]
    pin = [(pin_radius, cap_end), (pin_radius, pitch - 0.04), (1.4 * pin_radius, pitch)]

    pin_metal = replace(metal, color_bgr=metal.color_bgr * rng.uniform(0.25, 1))
    parts = (cap, metal), (disc, material), (stub, material if rng.random() < 0.5 else metal), (pin, pin_metal)
    cap_sprite, disc_sprite, stub_sprite, pin_sprite = (render_sprite(np.array(p), m, camera) for p, m in parts)
    if rng.random() < 0.7:  # the socket's opening
        slot_center = np.array(camera.sprite_wh) / 2 + camera.diameter_px * np.array(
            [0.14 * cap_end * np.cos(camera.tilt), rng.uniform(-0.7, 0.7) * socket_radius]
        )
        shadow = np.ones((*camera.sprite_wh[::-1], 1), np.float32)
        axes = (rng.uniform(0.035, 0.07, 2) * camera.diameter_px).round().astype(int).tolist()
        cv2.ellipse(shadow, slot_center.astype(int), axes, 0, 0, 360, rng.uniform(0.1, 0.6), -1)
        cap_sprite[..., :3] *= shadow
    # From the side, the ribs hide the pin.
    is_side_view = 0 <= camera.tilt < 0.35
    order = [cap_sprite, pin_sprite, disc_sprite] if is_side_view else [cap_sprite, disc_sprite, pin_sprite]
    intact, bare = _stack_sprites(order, camera), _stack_sprites([cap_sprite, stub_sprite, pin_sprite], camera)
    fitting = _render_fitting(rng, pitch, metal if rng.random() < 0.4 else _sample_metal(rng), camera)
    gap_span = cap_end + rim_end - pitch, pitch + cap_end
    return UnitModel(pitch, cap_radius, [intact], bare, fitting, gap_span, cap_end + (rim_start + rim_end) / 2)


def build_polymer_model(rng: np.random.Generator, camera: Camera) -> UnitModel:
    """Return the sheds of a polymer rod."""
    pitch, rod_radius, drop = rng.uniform(0.14, 0.42), rng.uniform(0.09, 0.22), rng.uniform(0.03, 0.13)
    choices = [((-0.05, 0.04), (0.15, 0.65), (0.25, 0.8)), ((0.5, 0.7), (0, 0.2), (0.25, 0.9))]
    material = Material(_sample_color(rng, *choices[rng.choice(2, p=[0.75, 0.25])]), rng.uniform(0, 0.2), 0.1)
    shed_radii = [0.5] + [rng.uniform(0.3, 0.45)] * rng.integers(3)
    profiles = [
        [(rod_radius, 0), (r, drop), (r, drop + 0.02), (rod_radius, drop), (rod_radius, pitch)] for r in shed_radii
    ]
    units = [render_sprite(np.array(profile), material, camera) for profile in profiles]
    return UnitModel(pitch, rod_radius, units, None, _render_fitting(rng, pitch, _sample_metal(rng), camera))

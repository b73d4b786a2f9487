"""Structures that are not insulators: lattice, conductors, rings, and repeated patterns."""

import cv2
import numpy as np


def sample_steel_color(rng: np.random.Generator) -> np.ndarray:
    """Return a BGR color from 0 to 255: galvanized, dark or rusty."""
    level = rng.uniform(140, 245) if rng.random() < 0.6 else rng.uniform(15, 130)
    return level * (np.array([0.8, 0.85, 1.1]) if rng.random() < 0.2 else rng.normal(1, 0.02, 3))


def draw_bar(image: np.ndarray, start: np.ndarray, end: np.ndarray, width: float, color: np.ndarray) -> None:
    """Draw an angle bar between two (2,) points, as a lit face and a shaded one."""
    normal = (end - start)[::-1] * (1, -1) / (np.linalg.norm(end - start) + 1e-6) * width / 2
    for first_edge, last_edge, brightness in ((-1, 1, 1.0), (0.2, 1, 0.65)):
        corners = [
            start + first_edge * normal,
            end + first_edge * normal,
            end + last_edge * normal,
            start + last_edge * normal,
        ]
        cv2.fillConvexPoly(
            image, (np.array(corners) * 8).astype(np.int32), (color * brightness).tolist(), cv2.LINE_AA, 3
        )


def sample_direction(rng: np.random.Generator) -> np.ndarray:
    """Return a (2,) unit vector."""
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def draw_lattice(image: np.ndarray, rng: np.random.Generator) -> None:
    """Draw a braced tower leg or cross-arm through the image."""
    side, along, color = max(image.shape[:2]), sample_direction(rng), sample_steel_color(rng)
    across, center = along[::-1] * (1, -1), rng.uniform(0, image.shape[1::-1])
    span = side * rng.uniform(0.08, 0.5)
    bar_width = max(span * rng.uniform(0.015, 0.05), 1)
    for _ in range(2):  # the far face and the near one
        positions = np.arange(-side, side, span * rng.uniform(0.6, 1.2))[:, None]
        offsets = across * span / 2 * (1 + positions / side * rng.uniform(0, 0.8))
        left, right = center + along * positions - offsets, center + along * positions + offsets
        for index in range(len(positions) - 1):
            for start, end in (
                (left[index], right[index + 1]),
                (right[index], left[index + 1]),
                (left[index], right[index]),
            ):
                draw_bar(image, start, end, bar_width * rng.uniform(0.5, 1), color * rng.uniform(0.7, 1.05))
        for chord in (left, right):
            draw_bar(image, chord[0], chord[-1], 1.8 * bar_width, color)
        center = center + rng.normal(0, 0.2 * span, 2)


def draw_shackles(image: np.ndarray, start: np.ndarray, step: np.ndarray, rng: np.random.Generator) -> None:
    """Draw a chain of clevises and bolts from the (2,) point ``start``, with links about ``step`` long."""
    color, length = sample_steel_color(rng), float(np.linalg.norm(step))
    for index in range(rng.integers(2, 6)):
        center = start + step * (index + 0.5)
        for _ in range(3):
            point, half = (
                center + rng.normal(0, 0.12 * length, 2),
                sample_direction(rng) * length * rng.uniform(0.1, 0.4),
            )
            draw_bar(image, point - half, point + half, length * rng.uniform(0.15, 0.5), color * rng.uniform(0.5, 1.1))


def draw_ring(image: np.ndarray, center: np.ndarray, radius: float, rng: np.random.Generator, tube_px: float) -> None:
    """Draw a grading ring, seen at a random angle."""
    axes = int(radius), int(radius * rng.uniform(0.15, 1))
    color, degrees, point = sample_steel_color(rng), rng.uniform(0, 180), center.astype(int).tolist()
    for width, brightness in ((1, 0.7), (0.55, 1)):
        thickness = max(round(width * tube_px), 1)
        cv2.ellipse(image, point, axes, degrees, 0, 360, (brightness * color).tolist(), thickness, cv2.LINE_AA)


def draw_repeated_pattern(image: np.ndarray, rng: np.random.Generator) -> None:
    """Draw a row or grid of flat shapes or glyphs, with gaps, as fences, windows, crops and signs have."""
    along, size = sample_direction(rng), np.exp(rng.uniform(np.log(5), np.log(60)))
    across, origin = along[::-1] * (1, -1), rng.uniform(0, image.shape[1::-1])
    color = rng.uniform(0, 255) + rng.normal(0, 40, 3)
    shape, length, pitch = rng.integers(4), size * rng.uniform(0.8, 5), size * rng.uniform(1.1, 2.2)
    for row, column in np.ndindex(rng.choice([1, 1, 2, 5]), rng.integers(4, 25)):
        if rng.random() < 0.1:
            continue
        center = origin + along * column * pitch + across * row * 1.3 * length
        point = center.astype(int).tolist()
        if shape == 0:
            cv2.circle(image, point, int(size / 2), color.tolist(), int(rng.choice([-1, 2])), cv2.LINE_AA)
        elif shape == 1:
            glyph = chr(rng.integers(48, 123))
            cv2.putText(image, glyph, point, cv2.FONT_HERSHEY_SIMPLEX, size / 20, color.tolist(), 2, cv2.LINE_AA)
        else:
            draw_bar(image, center, center + across * length, size * (0.3 if shape == 2 else 0.9), color)

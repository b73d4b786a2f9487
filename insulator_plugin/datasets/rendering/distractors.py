"""Generated scenery with no power line: shiny, textured and spotted objects that must not be taken for insulators."""

import cv2
import numpy as np

TEXTURE_SIZE_PX = 96


def _sample_mask(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    """Return the (H, W) float32 mask of an ellipse, flower or polygon."""
    vertex_count = int(rng.choice([3, 4, 6, 90], p=[0.08, 0.17, 0.05, 0.7]))
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + rng.uniform(0, 2 * np.pi)
    radii = 1 - rng.choice([0, 0.15, 0.5]) * np.abs(np.sin(rng.integers(1, 9) * angles / 2))
    points = (np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None] + 1) / 2 * size_wh
    mask = cv2.fillPoly(np.zeros(size_wh[::-1], np.uint8), [points.astype(np.int32)], 255, cv2.LINE_AA)
    return mask / np.float32(255)


def _sample_surface(rng: np.random.Generator, photograph: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Return a (TEXTURE_SIZE_PX, TEXTURE_SIZE_PX, 3) uint8 surface: plain or photographic, shaded, with some marks."""
    color = palette[rng.integers(len(palette))] * rng.uniform(0.6, 1.2)
    top, left = rng.integers(np.subtract(photograph.shape[:2], TEXTURE_SIZE_PX))
    detail = photograph[top : top + TEXTURE_SIZE_PX, left : left + TEXTURE_SIZE_PX].astype(np.float32)
    surface = color + (detail - detail.mean((0, 1))) * rng.choice([0.1, 0.5, 1.2])
    x, y = np.meshgrid(*[np.linspace(-1, 1, TEXTURE_SIZE_PX)] * 2)
    light_x, light_y = rng.uniform(-0.6, 0.6, 2)
    distances = np.hypot(x - light_x, y - light_y)
    shading = 1.15 - rng.uniform(0, 0.4) * distances**2
    if rng.random() < 0.2:  # ribs or rings
        shading *= 1 + rng.uniform(0.1, 0.4) * np.sin(rng.uniform(8, 40) * (distances if rng.random() < 0.5 else x))
    highlight = rng.choice([0, 220]) * np.exp(-((distances / rng.uniform(0.05, 0.3)) ** 2))
    surface = (surface * shading[..., None] + highlight[..., None]).clip(0, 255).astype(np.uint8)
    for _ in range(rng.choice([0, 0, 2, 8])):
        center, axes = rng.integers(TEXTURE_SIZE_PX, size=2).tolist(), rng.integers(1, 9, 2).tolist()
        cv2.ellipse(surface, center, axes, 0, 0, 360, [rng.uniform(0, 255)] * 3, -1, cv2.LINE_AA)
    return surface


def draw_distractors(image: np.ndarray, rng: np.random.Generator) -> None:
    """Cover a (H, W, 3) uint8 image with overlapping objects of many sizes, as in the dead leaves model."""
    photograph, image_wh = image.copy(), np.array(image.shape[1::-1])
    palette = rng.uniform(20, 240, (5, 1)) + rng.normal(0, rng.uniform(5, 80), (5, 3))
    sides = np.exp(rng.uniform(np.log(0.04), np.log(0.9), rng.integers(4, 40))) * image_wh.min()
    for side in np.sort(sides)[::-1]:
        width, height = (side * rng.permutation([1, rng.uniform(0.2, 1)])).clip(min=4).astype(int).tolist()
        left, top = rng.integers(image_wh - (width, height) + 1)
        region, mask = image[top : top + height, left : left + width], _sample_mask(rng, (width, height))
        surface = cv2.resize(_sample_surface(rng, photograph, palette), (width, height), interpolation=cv2.INTER_CUBIC)
        region[:] = cv2.blendLinear(surface, np.ascontiguousarray(region), mask, 1 - mask)

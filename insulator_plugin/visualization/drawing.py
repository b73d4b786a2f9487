"""Drawing of boxes and text, and image grids. Images are (H, W, 3) BGR uint8."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from insulator_inspect.utils.files import write_atomically
from insulator_inspect.utils.letterbox import pad_image

COLORS_BGR = ((0, 159, 230), (167, 60, 230), (233, 180, 86), (115, 200, 0), (66, 228, 240), (178, 114, 0))
GRID_GAP_PX = 4


def _compute_style_scale(image: np.ndarray) -> float:
    """Return the factor for fonts and lines that keeps them legible when a large image is shown reduced."""
    return max(max(image.shape[:2]) / 900, 1)


def draw_text(image: np.ndarray, text: str, x: int, y: int, color: Sequence[int] = (255, 255, 255)) -> None:
    """Draw black text on ``color`` in place, with its bottom left corner at (x, y) or moved inside the image."""
    scale = _compute_style_scale(image)
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.4 * scale
    (width, height), baseline = cv2.getTextSize(text, *font, int(scale))
    x, y = max(min(x, image.shape[1] - width), 0), max(y, height + baseline)
    cv2.rectangle(image, (x, y - height - baseline), (x + width, y), color, cv2.FILLED)
    cv2.putText(image, text, (x, y - baseline), *font, (0, 0, 0), int(scale), cv2.LINE_AA)


def draw_boxes(
    image: np.ndarray, xyxy: np.ndarray, labels: Sequence[int], classes: Sequence[str], scores: np.ndarray | None = None
) -> np.ndarray:
    """Return a copy of ``image`` with captioned boxes.

    Args:
        image: (H, W, 3) BGR uint8.
        xyxy: (N, 4) boxes in pixels of ``image``.
        labels: (N,) indices into ``classes``.
        classes: Class names.
        scores: (N,) confidence scores to add to the captions.
    """
    image = np.array(image, order="C")
    thickness = round(2 * _compute_style_scale(image))
    for index, ((x, y, right, bottom), label) in enumerate(zip(xyxy.astype(int).tolist(), labels, strict=True)):
        color = COLORS_BGR[label % len(COLORS_BGR)]
        cv2.rectangle(image, (x, y), (right, bottom), color, thickness)
        draw_text(image, classes[label] + ("" if scores is None else f" {scores[index]:.2f}"), x, y, color)
    return image


def build_grid(images: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """Arrange images in row-major order, each padded to the size of the largest."""
    width, height = max(image.shape[1] for image in images), max(image.shape[0] for image in images)
    cells = [pad_image(image, (width + GRID_GAP_PX, height + GRID_GAP_PX)) for image in images]
    columns = min(columns, len(cells))
    cells += [np.zeros_like(cells[0])] * (-len(cells) % columns)
    return np.vstack([np.hstack(row) for row in batched(cells, columns, strict=True)])


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Return the file of an image, in the format of ``suffix``."""
    return cv2.imencode(suffix, image)[1].tobytes()


def save_grid(images: Sequence[np.ndarray], path: Path, columns: int) -> None:
    """Write the result of ``build_grid`` atomically."""
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(encode_image(build_grid(images, columns), path.suffix))

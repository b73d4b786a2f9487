"""A descriptor of the pixels around a defect, by which two observations are compared."""

import cv2
import numpy as np

from ..pipeline.thumbnails import CONTEXT
from ..utils.letterbox import resize_image

_PATCH_PX = 64
_ORIENTATION_COUNT = 8
_GRADIENT_GRID = (4, 4)
_COLOR_GRID = (6, 6)
_LAB_WEIGHTS = (0.4, 1, 1)  # lightness changes most with the viewpoint
DESCRIPTOR_LENGTH = _ORIENTATION_COUNT * 4 * 4 + 3 * 6 * 6


def _normalize_vector(values: np.ndarray) -> np.ndarray:
    return values.ravel() / max(float(np.linalg.norm(values)), 1e-6)


def compute_descriptor(crop: np.ndarray, crop_xyxy: list[float], xyxy: list[float]) -> np.ndarray:
    """Describe the gradient orientations and the color layout around a box.

    Keypoints are of no use here: the discs of a string repeat, and parallax replaces the background.

    Args:
        crop: BGR pixels that contain the box.
        crop_xyxy: The window that ``crop`` shows, in image pixels.
        xyxy: The box, in image pixels.

    Returns:
        (DESCRIPTOR_LENGTH,) int8 values, for ``compute_similarities``.
    """
    scale = crop.shape[1] / (crop_xyxy[2] - crop_xyxy[0])
    corners = (np.reshape(xyxy, (2, 2)) - crop_xyxy[:2]) * scale
    side = int(np.clip(CONTEXT * np.ptp(corners, axis=0).max(), 2, CONTEXT * max(crop.shape)))
    patch = cv2.getRectSubPix(crop, (side, side), (corners.mean(0) - 0.5).tolist())
    lab = cv2.cvtColor(resize_image(patch, (_PATCH_PX, _PATCH_PX)), cv2.COLOR_BGR2Lab).astype(np.float32)

    gradient_y, gradient_x = np.gradient(cv2.GaussianBlur(lab[..., 0], (0, 0), 1))
    magnitudes = np.hypot(gradient_x, gradient_y)
    bins = np.round(np.arctan2(gradient_y, gradient_x) / np.pi * _ORIENTATION_COUNT) % _ORIENTATION_COUNT
    histograms = np.sqrt(
        [
            cv2.resize(magnitudes * (bins == index), _GRADIENT_GRID, interpolation=cv2.INTER_AREA)
            for index in range(_ORIENTATION_COUNT)
        ]
    )
    colors = cv2.resize(lab, _COLOR_GRID, interpolation=cv2.INTER_AREA)
    parts = histograms - histograms.mean(), (colors - colors.mean((0, 1))) * _LAB_WEIGHTS
    return np.round(127 * np.concatenate([_normalize_vector(part) for part in parts])).astype(np.int8)


def compute_similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (A, B) cosine similarities of two stacks of descriptors. A descriptor of zeros gives 0."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    norms = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return first @ second.T / np.maximum(norms, 1)

"""Letterboxing: an image is scaled to a long side, then padded on the right and at the bottom."""

import cv2
import numpy as np

PAD_VALUE = 114
STRIDE = 32


def compute_scaled_size(size_wh: tuple[int, int], long_side: int) -> tuple[int, int]:
    """Scale (width, height) so that the larger is ``long_side``, keeping the aspect ratio."""
    scale = long_side / max(size_wh)
    return max(round(size_wh[0] * scale), 1), max(round(size_wh[1] * scale), 1)


def compute_padded_size(size_wh: tuple[int, int]) -> tuple[int, int]:
    """Round (width, height) up to multiples of ``STRIDE``."""
    return size_wh[0] + -size_wh[0] % STRIDE, size_wh[1] + -size_wh[1] % STRIDE


def resize_image(image: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height). Downscaling uses area averaging, because rows of insulator discs alias badly."""
    if image.shape[1::-1] == size_wh:
        return image
    ratio = image.shape[1] / size_wh[0]
    if 1 < ratio < 3:  # OpenCV has a fast path for a factor of exactly 2
        image = cv2.resize(image, (2 * size_wh[0], 2 * size_wh[1]))
    return cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA if ratio > 1 else cv2.INTER_LINEAR)


def pad_image(image: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Pad an (H, W, 3) image to (width, height) on the right and at the bottom, which preserves coordinates."""
    bottom, right = size_wh[1] - image.shape[0], size_wh[0] - image.shape[1]
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=[PAD_VALUE] * 3)

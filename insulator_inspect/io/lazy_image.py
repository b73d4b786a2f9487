"""An image or a video frame, decoded only at the resolution that is needed."""

from pathlib import Path

import numpy as np

from ..utils.letterbox import compute_scaled_size, resize_image
from .images import decode_image

MAX_ENLARGEMENT = 1.25  # of decoded pixels, before the file is decoded again


class LazyImage:
    """Decoded pixels, the full (width, height) that they stand for, and the file to decode again for more detail."""

    def __init__(self, image: np.ndarray, size_wh: tuple[int, int] | None = None, path: Path | None = None) -> None:
        self.image, self.path = image, path
        self.size_wh = size_wh or (image.shape[1], image.shape[0])
        self._resized: dict[int, np.ndarray] = {}

    @classmethod
    def open(cls, path: Path, long_side: float) -> LazyImage:
        """Decode a file with at least ``long_side`` pixels on its long side, or at full size."""
        return cls(*decode_image(path, long_side), path)

    @property
    def decoded_scale(self) -> float:
        """Decoded pixels per full-size pixel."""
        return max(self.image.shape[:2]) / max(self.size_wh)

    def ensure_resolution(self, scale: float) -> None:
        """Decode again if the pixels are too coarse for crops at ``scale`` times the full size."""
        requested = min(scale / MAX_ENLARGEMENT, 1)
        if self.path and requested > self.decoded_scale:
            self.image = decode_image(self.path, requested * max(self.size_wh))[0]

    def get_resized(self, long_side: int) -> np.ndarray:
        """Return the whole image, scaled to ``long_side``."""
        if long_side not in self._resized:
            self._resized[long_side] = resize_image(self.image, compute_scaled_size(self.size_wh, long_side))
        return self._resized[long_side]

    def crop(self, xyxy: np.ndarray, size_wh: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return a (4,) full-size box's pixels at ``size_wh``, and that box rounded to the decoded pixel grid."""
        decoded_wh = np.array(self.image.shape[1::-1])
        ratio = np.tile(decoded_wh / self.size_wh, 2)
        cut = (xyxy * ratio).round().astype(int)
        left, top = np.clip(cut[:2], 0, decoded_wh - 1)
        right, bottom = np.clip(cut[2:], (left + 1, top + 1), decoded_wh)
        return resize_image(self.image[top:bottom, left:right], size_wh), np.array([left, top, right, bottom]) / ratio

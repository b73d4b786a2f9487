"""Finds near-duplicates of a whole image: flipped, rotated by 90 degrees, resized, recompressed or recolored."""

from collections.abc import Iterator
from pathlib import Path
from threading import Lock

import cv2
import numpy as np
from cachetools import LRUCache, cached

from insulator_inspect.io.images import read_image
from insulator_inspect.utils.files import get_file_state

FINE_SIDE_PX, COARSE_SIDE_PX = 48, 12  # of the thumbnails that verify and that propose a pair
MIN_CORRELATION = 0.7
CANDIDATE_COUNT = 4


@cached(LRUCache(50_000), key=lambda path: (path, get_file_state(path)), lock=Lock())
def read_thumbnail(path: Path) -> np.ndarray:
    """Return a square grayscale thumbnail. It is cached, so ``dataset check`` decodes an image once for it."""
    gray = cv2.cvtColor(read_image(path, 4 * FINE_SIDE_PX)[0], cv2.COLOR_BGR2GRAY)
    return cv2.resize(gray, (FINE_SIDE_PX, FINE_SIDE_PX), interpolation=cv2.INTER_AREA)


def compute_detail(thumbnail: np.ndarray, side: int) -> np.ndarray:
    """Return a contrast-normalized high-pass of unit length. Low frequencies, sky above ground, match any image."""
    gray = cv2.resize(thumbnail.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    detail = gray - cv2.GaussianBlur(gray, (0, 0), 1.5)
    detail /= np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 3)) + 0.3 * detail.std() + 1e-3
    return detail / (np.linalg.norm(detail) + 1e-3)


def apply_dihedral(squares: np.ndarray, transform_index: int) -> np.ndarray:
    """Apply one of the eight flips and 90-degree rotations to the last two axes."""
    return np.rot90(squares[..., ::-1] if transform_index >= 4 else squares, transform_index, (-2, -1))


def find_near_duplicates(thumbnails: list[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Yield enough index pairs to connect the near-duplicates of each image, by normalized cross-correlation."""
    coarse = np.array([compute_detail(thumbnail, COARSE_SIDE_PX) for thumbnail in thumbnails])
    flat = coarse.reshape(len(coarse), -1)
    for start in range(0, len(thumbnails), 256):
        block = coarse[start : start + 256]
        for transform_index in range(8):
            # Only earlier images are searched: every copy then leads back to the first, however many there are.
            similarity = np.tril(
                apply_dihedral(block, transform_index).reshape(len(block), -1) @ flat[: start + 256].T, start - 1
            )
            for row in np.flatnonzero(similarity.max(1) > MIN_CORRELATION).tolist():
                fine = apply_dihedral(compute_detail(thumbnails[start + row], FINE_SIDE_PX), transform_index)
                candidates = np.flatnonzero(similarity[row] > MIN_CORRELATION)
                for other in candidates[np.argsort(-similarity[row, candidates])[:CANDIDATE_COUNT]].tolist():
                    if (fine * compute_detail(thumbnails[other], FINE_SIDE_PX)).sum() > MIN_CORRELATION:
                        yield start + row, other

"""Image pyramids, as arrays or as JPEG blocks of which only a crop's are decoded."""

import mmap
import sys
import tempfile
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg

MIN_PYRAMID_SIDE_PX = 64
BLOCK_SIDE_PX = 256
BLOCK_JPEG_QUALITY = 95


def build_pyramid(image: np.ndarray) -> list[np.ndarray]:
    """Return ``image`` and its area-averaged reductions by 2, 4 and so on."""
    levels = [image]
    while min(levels[-1].shape[:2]) >= 2 * MIN_PYRAMID_SIDE_PX:
        height, width = levels[-1].shape[:2]
        levels.append(cv2.resize(levels[-1], (width // 2, height // 2), interpolation=cv2.INTER_AREA))
    return levels


@dataclass(frozen=True)
class BlockImage:
    """An image stored as independent JPEG blocks, as in a tiled TIFF.

    Attributes:
        shape: (H, W, 3) of the decoded image.
        buffer: The encoded blocks.
        byte_ranges: (rows, columns, 2) start and end of each block in ``buffer``.
    """

    shape: tuple[int, ...]
    buffer: mmap.mmap
    byte_ranges: np.ndarray

    def decode_region(self, xyxy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Decode the blocks that intersect the (4,) pixel box ``xyxy``, or the nearest block if none does.

        Returns:
            The (H, W, 3) uint8 BGR pixels, and the (2,) xy position of their corner in the image.
        """
        last_block = np.array(self.byte_ranges.shape[1::-1]) - 1
        first, last = (xyxy.reshape(2, 2) // BLOCK_SIDE_PX).clip(0, last_block).astype(int)
        byte_ranges = self.byte_ranges[first[1] : last[1] + 1, first[0] : last[0] + 1].tolist()
        rows = [[simplejpeg.decode_jpeg(self.buffer[start:end], "BGR") for start, end in row] for row in byte_ranges]
        return np.vstack([np.hstack(row) for row in rows]), first * BLOCK_SIDE_PX


def compress_pyramid(levels: list[np.ndarray]) -> list[BlockImage]:
    """Encode (H, W, 3) uint8 BGR levels into an unnamed, memory-mapped temporary file, which forked workers share."""
    byte_ranges = [np.zeros((*-(-np.array(level.shape[:2]) // BLOCK_SIDE_PX), 2), int) for level in levels]
    with tempfile.TemporaryFile() as file:
        for level, level_ranges in zip(levels, byte_ranges, strict=True):
            for row, column in np.ndindex(level_ranges.shape[:2]):
                block = level[row * BLOCK_SIDE_PX :, column * BLOCK_SIDE_PX :][:BLOCK_SIDE_PX, :BLOCK_SIDE_PX]
                start = file.tell()
                file.write(simplejpeg.encode_jpeg(np.ascontiguousarray(block), BLOCK_JPEG_QUALITY, "BGR", "444"))
                level_ranges[row, column] = start, file.tell()
        file.flush()
        if sys.platform == "win32":
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:  # a descriptor for each image would exceed the limit on open files
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
    return [BlockImage(level.shape, buffer, ranges) for level, ranges in zip(levels, byte_ranges, strict=True)]

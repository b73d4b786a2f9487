"""An LRU cache of image pyramids, so that a file is decoded once, at no more than the resolution that is used."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from insulator_inspect.io.images import read_image
from insulator_inspect.utils.files import get_file_state
from insulator_inspect.utils.parallel import map_with_progress

from .pyramid import BlockImage, build_pyramid, compress_pyramid

DEFAULT_CACHE_MB = 2048
MAX_COMPRESSED_IMAGES = 30_000  # each is one memory mapping, of which Linux allows 65,530


class _Entry(NamedTuple):
    pyramid: list[np.ndarray]
    full_size_wh: tuple[int, int]


def _count_bytes(entry: _Entry) -> int:
    return sum(level.nbytes for level in entry.pyramid)


class ImageCache:
    """Holds at most ``max_mb`` of pixels. A file that has changed is read again.

    Compressed pyramids are in temporary files, and do not count towards ``max_mb``.
    """

    def __init__(self, max_mb: float = DEFAULT_CACHE_MB) -> None:
        self._lock = Lock()
        self._entries: LRUCache = LRUCache(max_mb * 2**20, getsizeof=_count_bytes)
        self._compressed: LRUCache = LRUCache(MAX_COMPRESSED_IMAGES)

    def resize(self, max_mb: float) -> None:
        """Set the capacity, keeping the entries that fit."""
        if self._entries.maxsize != max_mb * 2**20:
            fitting = {key: entry for key, entry in self._entries.items() if _count_bytes(entry) <= max_mb * 2**20}
            self._entries = LRUCache(max_mb * 2**20, getsizeof=_count_bytes)
            self._entries.update(fitting)

    @property
    def max_mb(self) -> float:
        """The capacity."""
        return self._entries.maxsize / 2**20

    @property
    def bytes_used(self) -> float:
        """Size of the uncompressed pixels."""
        return self._entries.currsize

    @property
    def is_full(self) -> bool:
        """Whether more images would mostly evict others."""
        return self._entries.currsize > 0.95 * self._entries.maxsize

    def _read_entry(self, path: str | Path, long_side: int) -> _Entry:
        key = str(path), long_side, get_file_state(Path(path))
        with self._lock:
            entry = self._entries.get(key)
        if entry is None:
            image, size_wh = read_image(Path(path), long_side)
            entry = _Entry(build_pyramid(image), size_wh)
            for level in entry.pyramid:
                level.flags.writeable = False
            if _count_bytes(entry) <= self._entries.maxsize:
                with self._lock:
                    self._entries[key] = entry
        return entry

    def read(self, path: str | Path, long_side: int) -> tuple[np.ndarray, tuple[int, int]]:
        """Return what ``read_image`` does, with read-only pixels."""
        pyramid, size_wh = self._read_entry(path, long_side)
        return pyramid[0], size_wh

    def read_pyramid(self, path: str | Path, long_side: int) -> list[np.ndarray]:
        """Return the read-only image at ``long_side``, and its reductions."""
        return self._read_entry(path, long_side).pyramid

    def read_compressed_pyramid(self, path: str | Path, long_side: int) -> list[BlockImage]:
        """Return the image at ``long_side`` and its reductions, as JPEG blocks."""
        key = str(path), long_side, get_file_state(Path(path))
        with self._lock:
            pyramid = self._compressed.get(key)
        if pyramid is None:
            pyramid = compress_pyramid(build_pyramid(read_image(Path(path), long_side)[0]))
            with self._lock:
                self._compressed[key] = pyramid
        return pyramid

    def preload(self, paths: Sequence[Path], long_side: int) -> None:
        """Decode every image, so that a damaged one is found before training starts."""
        map_with_progress(lambda path: self.read(path, long_side)[1], paths, "Reading images")


# One per process. It is filled before the first step, and forked loader workers share its pages.
IMAGE_CACHE = ImageCache()

"""Finds the augmented copies in a Roboflow export by name: SOURCE_jpg.rf.HASH.jpg."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

# An image that was exported and uploaded again repeats the suffixes: SOURCE_JPG_jpg.rf.HASH_jpg.rf.HASH.jpg.
_EXPORT_NAME = re.compile(r"(.+?)([._-](jpe?g|png|bmp|webp|tiff?))*[._-]rf[._-][0-9a-f]{16}")
MAX_COPIES = 200  # more files than this share a placeholder such as "image", not a source image


def find_roboflow_duplicates(paths: Sequence[Path]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of indices that connect the files of each source name."""
    by_source = defaultdict(list)
    for index, path in enumerate(paths):
        if match := _EXPORT_NAME.match(path.stem.casefold()):
            by_source[match[1]].append(index)
    for first, *others in by_source.values():
        if len(others) < MAX_COPIES:
            yield from ((index, first) for index in others)

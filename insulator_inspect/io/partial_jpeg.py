"""Decodes only the top of a JPEG file, which takes time in proportion to the rows that are decoded."""

import math
from pathlib import Path

import numpy as np
import simplejpeg

from .images import read_image_header

_MCU_ROWS = 16
_BASELINE_FRAME_PREFIX = b"\xff\xc0\x00\x11\x08"  # the start of frame for three 8-bit components, up to the height


def decode_top_rows(path: Path, min_row_count: int, scale: float) -> tuple[np.ndarray, tuple[int, int]] | None:
    """Decode at least ``min_row_count`` rows of a file that is known to be intact, at ``scale`` or more.

    libjpeg's region decoding has no Python binding, so the frame header is given a smaller height instead.

    Returns:
        The BGR pixels, and the (width, height) that they cover at full size. None unless the file is an upright
        baseline color JPEG.
    """
    (width, height), orientation = read_image_header(path)
    if orientation != 1 or max(width, height) > 0xFFFF or path.suffix.lower() not in (".jpg", ".jpeg"):
        return None
    row_count = min((min_row_count // _MCU_ROWS + 2) * _MCU_ROWS, height)  # chroma upsampling reads the next row
    old_header, new_header = (
        _BASELINE_FRAME_PREFIX + rows.to_bytes(2) + width.to_bytes(2) for rows in (height, row_count)
    )
    data = path.read_bytes().replace(old_header, new_header, 1)
    reduction = max(factor for factor in (1, 2, 4, 8) if factor == 1 or factor * scale <= 1)
    try:
        if simplejpeg.decode_jpeg_header(data)[0] != row_count:
            return None
        min_height, min_width = math.ceil(row_count / reduction), math.ceil(width / reduction)
        image = simplejpeg.decode_jpeg(data, "BGR", min_height=min_height, min_width=min_width, strict=False)
    except ValueError, KeyError:
        return None
    return image, (width, row_count)

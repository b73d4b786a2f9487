"""Image decoding. Every size and coordinate refers to the upright image, after its EXIF orientation is applied."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..utils.errors import InputError
from ..utils.letterbox import compute_scaled_size, resize_image
from .bit_depth import decode_high_bit_depth, has_high_bit_depth, open_image
from .jpeg import decode_jpeg
from .metadata import read_metadata

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp"}
MAX_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse a 200 MP camera
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # EXIF orientation to OpenCV's flip code, once the axes are swapped


class UnreadableImageError(InputError):
    """An image or a video cannot be decoded. ``reason`` is the message without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)  # both, so that it can be pickled
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: cannot be read as an image ({self.reason})"


class ImageHeader(NamedTuple):
    """The upright size and the stored orientation of an image."""

    size_wh: tuple[int, int]
    orientation: int  # EXIF, 1 to 8


def _describe_decode_error(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "empty, damaged, or not in an image format that can be read"
    if isinstance(error, Image.DecompressionBombError):
        return f"above the limit of {MAX_PIXELS // 10**6} MP"
    if isinstance(error, LookupError | TypeError):
        return "its header is damaged"
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def _open_checked(path: Path) -> Iterator[Image.Image]:
    try:
        with open_image(path, MAX_PIXELS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width} x {image.height} px is above the limit of {MAX_PIXELS // 10**6} MP")
            yield image
    except Exception as error:  # on a damaged header, Pillow raises IndexError, TypeError and more
        raise UnreadableImageError(path, _describe_decode_error(error)) from error


def _parse_header(image: Image.Image) -> ImageHeader:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation not in range(1, 9) or image.format == "TIFF":  # Pillow orients a TIFF as it opens it
        orientation = 1
    return ImageHeader((image.height, image.width) if orientation >= 5 else image.size, orientation)


def read_image_header(path: Path) -> ImageHeader:
    """Read the size and orientation, or raise ``UnreadableImageError``."""
    with _open_checked(path) as image:
        return _parse_header(image)


def read_position(path: Path) -> tuple[float, float] | None:
    """Return the camera's (latitude, longitude) in degrees, or else the rangefinder's target, or None."""
    metadata = read_metadata(path)
    return metadata.camera_position or metadata.target_position


def decode_image(path: Path, long_side: float | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """Decode an image file.

    Args:
        path: The file.
        long_side: If given, a JPEG is reduced by the largest of 2, 4 and 8 that keeps this long side, in pixels.

    Returns:
        (H, W, 3) BGR uint8 pixels, and the (width, height) of the full-size image.

    Raises:
        UnreadableImageError: If the file is damaged, too large or of an unsupported format.
    """
    with _open_checked(path) as image:
        is_high_bit_depth = has_high_bit_depth(image)  # before _parse_header, which loads a PNG
        header = _parse_header(image)
        reduction = max((n for n in (2, 4, 8) if long_side and max(image.size) / n >= long_side), default=1)
        if image.format in ("JPEG", "MPO"):
            array = decode_jpeg(path.read_bytes(), reduction, image.mode == "CMYK")
        elif is_high_bit_depth:
            array = decode_high_bit_depth(image, path.read_bytes())
        else:
            array = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
    if header.orientation >= 5:
        array = cv2.transpose(array)
    if header.orientation in _FLIPS:
        array = cv2.flip(array, _FLIPS[header.orientation])
    return array, header.size_wh


def read_image(path: Path, long_side: int | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """Decode as ``decode_image`` does, and resize the long side to exactly ``long_side`` pixels, if given."""
    image, size_wh = decode_image(path, long_side)
    return (resize_image(image, compute_scaled_size(size_wh, long_side)) if long_side else image), size_wh

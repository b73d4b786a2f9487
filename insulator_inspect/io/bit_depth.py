"""Conversion of 16-bit, 32-bit and floating-point samples to 8 bits."""

import math
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

_SIGNED_AND_FLOAT_SAMPLE_FORMATS = (2, 3)
_OUTLIER_RATIO = 16  # A maximum this far above the 99th percentile is a hot pixel or a no-data value.
_NOMINAL_FLOAT_SCALES = (1, 255, 65535)
_MAX_OVERSHOOT = 1.5  # Resampling and sharpening push floating-point highlights above the nominal scale.
_MAX_PERCENTILE_SAMPLES = 1_000_000


def has_high_bit_depth(image: Image.Image) -> bool:
    """Return whether an image that is not yet loaded stores more than 8 bits per sample."""
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8
    return any(";16B" in str(tile.args) for tile in getattr(image, "tile", ()) if image.format == "PNG")


def _estimate_full_scale(samples: np.ndarray) -> float:
    """Estimate the value of white: 1, or the maximum of 8, 10, 12, 14 or 16 bits, or another power of 4.

    Files do not state it: cameras store 10 to 14 bits in 16-bit samples, and floats may range to 1, 255 or 65535.
    """
    step = samples.size // _MAX_PERCENTILE_SAMPLES + 1
    peak, percentile = float(samples.max()), float(np.percentile(samples.reshape(-1)[::step], 99))
    if peak > _OUTLIER_RATIO * percentile > 0:
        peak = percentile
    if samples.dtype.kind != "f":
        peak = max(peak, 255)
    else:
        peak = next((scale for scale in _NOMINAL_FLOAT_SCALES if scale < peak <= _MAX_OVERSHOOT * scale), peak)
    full_scale = 4.0 ** math.ceil(math.log2(peak or 1) / 2)
    return full_scale - 1 if full_scale >= 256 else full_scale


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scale (H, W) or (H, W, 3) samples to 0-255. Values that are negative or not finite become 0."""
    if samples.dtype.kind != "u":
        is_finite = np.isfinite(samples)
        if is_finite.any() and samples[is_finite].max() < 0:
            samples = samples - samples[is_finite].min()
        samples = np.where(is_finite, samples, 0).clip(min=0)
    scaled = samples.astype(np.float32) * np.float32(255 / _estimate_full_scale(samples))
    return scaled.clip(0, 255).round().astype(np.uint8)


def _decode_with_opencv(data: bytes) -> np.ndarray:
    """Decode with OpenCV, since Pillow keeps only the high byte of color samples. A TIFF is returned upright."""
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("damaged, or in an unsupported 16-bit or floating-point pixel format")
    if samples.ndim == 2:
        return cv2.cvtColor(convert_to_uint8(samples), cv2.COLOR_GRAY2BGR)
    return convert_to_uint8(samples[..., :3])


def decode_high_bit_depth(image: Image.Image, data: bytes) -> np.ndarray:
    """Return (H, W, 3) BGR uint8 pixels for ``image``, whose file contents are ``data``."""
    image.load()  # raises for a damaged file
    if len(image.getbands()) == 1:
        return cv2.cvtColor(convert_to_uint8(np.asarray(image)), cv2.COLOR_GRAY2BGR)
    return _decode_with_opencv(data)


def open_image(path: Path, max_pixels: int) -> Image.Image:
    """Open an image with Pillow. A signed or floating-point TIFF for which it has no mode is converted to 8 bits."""
    try:
        return Image.open(path)
    except Image.UnidentifiedImageError:
        with path.open("rb") as file:
            tags = Image.Exif()
            if file.peek(2)[:2] in (b"II", b"MM"):
                tags.load_from_fp(file)
            if np.max(tags.get(ExifTags.Base.SampleFormat, 1)) not in _SIGNED_AND_FLOAT_SAMPLE_FORMATS:
                raise
            if tags[ExifTags.Base.ImageWidth] * tags[ExifTags.Base.ImageLength] > max_pixels:
                raise Image.DecompressionBombError from None
    return Image.fromarray(_decode_with_opencv(path.read_bytes())[..., ::-1])

"""Recognition of thermal images and videos by their metadata and names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .jpeg import APP1, Segment

_APP3 = 0xE3
_FRAME_MARKERS = {0xC0, 0xC1, 0xC2}
_THERMAL_FILE_STEM = re.compile(r"DJI_\d+(_\d+)?_(T|THRM)(_.*)?|IRX_\d+", re.IGNORECASE)  # DJI and Autel
_THERMAL_SOURCE = re.compile("infrared|thermal", re.IGNORECASE)
_DJI_PALETTE = re.compile(
    r"(white|black|red).?hot|iron.?red|hot.?iron|fulgurite|medical|arctic|rainbow.?[12]|tint", re.IGNORECASE
)


def has_thermal_file_name(path: Path) -> bool:
    """Return whether ``path`` is named as DJI or Autel names a thermal image or video."""
    return bool(_THERMAL_FILE_STEM.fullmatch(path.stem))


def _has_raw_thermal_data(segments: Sequence[Segment], is_dji: bool) -> bool:
    """Return whether APP3 holds 16-bit samples of the image, which super-resolution may have enlarged twofold.

    The segment has no signature, and other makers put other data in it, so without the make its size must be exact.
    """
    header = next((segment.payload for segment in segments if segment.marker in _FRAME_MARKERS), b"")
    pixel_count = int.from_bytes(header[1:3]) * int.from_bytes(header[3:5])
    sample_count = sum(len(segment.payload) for segment in segments if segment.marker == _APP3) // 2
    if not sample_count:
        return False
    return 4 * sample_count >= pixel_count if is_dji else pixel_count in (sample_count, 4 * sample_count)


def is_thermal_image(
    path: Path, make: str, description: str, xmp: Mapping[str, str], segments: Sequence[Segment]
) -> bool:
    """Return whether an image is thermal. An XMP property that names the camera overrides the other evidence.

    Args:
        path: The file, of which only the name is used.
        make: The EXIF tag ``Make``.
        description: The EXIF tag ``ImageDescription``, where DJI names the palette.
        xmp: Properties by local name.
        segments: The header of a JPEG file.
    """
    if source := xmp.get("ImageSource") or xmp.get("CameraSource"):  # DJI and Skydio
        return bool(_THERMAL_SOURCE.search(source))
    is_dji = make.upper().startswith("DJI")
    return (
        xmp.get("BandName") == "LWIR"
        or any(segment.marker == APP1 and segment.payload.startswith(b"FLIR\0") for segment in segments)
        or _has_raw_thermal_data(segments, is_dji)
        or (is_dji and bool(_DJI_PALETTE.fullmatch(description)))
        or has_thermal_file_name(path)
    )

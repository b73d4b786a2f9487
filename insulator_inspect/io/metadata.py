"""Capture metadata of an image from EXIF and XMP: position, time and sensor type."""

import io
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from ..structures.poses import PoseTags
from ..structures.results import CaptureFields
from .jpeg import APP1, START_OF_IMAGE, Segment, read_header_segments
from .pose_tags import parse_camera_orientation, parse_image_tags
from .thermal import is_thermal_image

type Position = tuple[float, float]  # latitude and longitude in WGS 84 degrees

METADATA_KEYS = (
    "capture_time",
    "latitude",
    "longitude",
    "position_of",
    "camera_latitude",
    "camera_longitude",
    "pose_tags",
)
_XMP_COORDINATE = re.compile(r"(\d+),([\d.]+)(?:,([\d.]+))?([NSEW])")  # degrees, minutes, seconds, hemisphere
_XMP_PROPERTY = re.compile(r"""[\s<][\w.-]++:(\w++)(?:\s*=\s*["']|>(?:\s*<rdf:\w+>)*+)([^"'<]*)""")


class CaptureMetadata(NamedTuple):
    """Where, when and with which kind of sensor an image was captured."""

    camera_position: Position | None = None
    target_position: Position | None = None  # measured by the laser rangefinder
    capture_time: datetime | None = None
    is_thermal: bool = False
    focal_length_35mm: float | None = None
    pose_tags: PoseTags | None = None

    def to_fields(self) -> CaptureFields:
        """Return the known ``METADATA_KEYS`` of a line of detections.jsonl."""
        fields = CaptureFields()
        if self.capture_time:
            timespec = "milliseconds" if self.capture_time.microsecond else "seconds"
            fields["capture_time"] = self.capture_time.isoformat(timespec=timespec)
        if position := self.target_position or self.camera_position:
            fields["latitude"], fields["longitude"] = position
            fields["position_of"] = "target" if self.target_position else "camera"
        if self.target_position and self.camera_position:
            fields["camera_latitude"], fields["camera_longitude"] = self.camera_position
        if self.focal_length_35mm:
            fields["focal_length_35mm"] = self.focal_length_35mm
        if self.pose_tags:
            fields["pose_tags"] = self.pose_tags
        return fields


def parse_position(latitude: str | float | None, longitude: str | float | None) -> Position | None:
    """Return None for missing or out-of-range values, and for (0, 0), which cameras write without a GPS fix."""
    try:
        position = round(float(latitude), 7), round(float(longitude), 7)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return None
    return position if abs(position[0]) <= 90 and abs(position[1]) <= 180 and any(position) else None


def parse_time(text: str) -> datetime | None:
    """Parse an ISO 8601 or EXIF date and time. Return None if ``text`` is invalid or has no time of day."""
    text = re.sub(r"^(\d{4})[:./](\d\d)[:./](\d\d)", r"\1-\2-\3", text.strip("\0 "))
    try:
        return datetime.fromisoformat(text) if ":" in text else None
    except ValueError:
        return None


def _get_text(tags: Mapping[int, Any], tag: int) -> str:
    value = tags.get(tag, "")
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("\0 ")


def _parse_exif_position(exif: Image.Exif) -> Position | None:
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    coordinates = []
    for tag, signs in ((ExifTags.GPS.GPSLatitude, dict(N=1, S=-1)), (ExifTags.GPS.GPSLongitude, dict(E=1, W=-1))):
        hemisphere = _get_text(gps, tag - 1)[:1].upper()
        if hemisphere not in signs or tag not in gps:
            return None
        degrees, minutes, seconds = map(float, gps[tag])
        if math.isnan(seconds):  # 0/0, which some cameras write after decimal minutes
            seconds = 0
        coordinates.append(signs[hemisphere] * abs(degrees + minutes / 60 + seconds / 3600))
    return parse_position(*coordinates)


def _parse_exif_time(exif: Image.Exif) -> datetime | None:
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    for time_tag, offset_tag in (
        (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal),
        (ExifTags.Base.DateTimeDigitized, ExifTags.Base.OffsetTimeDigitized),
    ):
        text = _get_text(tags, time_tag)
        if capture_time := parse_time(text + _get_text(tags, offset_tag)) or parse_time(text):
            return capture_time
    return None


def _parse_exif_focal_length(exif: Image.Exif) -> float | None:
    """Return the 35 mm equivalent, or else the physical focal length, which is a lower bound on it."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    length_mm = float(tags.get(ExifTags.Base.FocalLengthIn35mmFilm) or tags.get(ExifTags.Base.FocalLength, 0))
    return length_mm if 0 < length_mm < math.inf else None


def _parse_exif_altitude(exif: Image.Exif) -> float:
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    is_below_sea_level = gps.get(ExifTags.GPS.GPSAltitudeRef) in (1, b"\x01")
    return float(gps[ExifTags.GPS.GPSAltitude]) * (-1 if is_below_sea_level else 1)


def _parse_xmp(packet: str) -> dict[str, str]:
    """Return simple properties by local name. Cameras write packets that are not well-formed XML."""
    return {name: value.strip() for name, value in _XMP_PROPERTY.findall(packet)}


def _parse_xmp_coordinate(text: str) -> float | None:
    """Parse the XMP standard's form of an EXIF coordinate, such as ``46,30.5N``."""
    with suppress(ValueError):
        if match := _XMP_COORDINATE.fullmatch(text):
            degrees = float(match[1]) + float(match[2]) / 60 + float(match[3] or 0) / 3600
            return -degrees if match[4] in "SW" else degrees
    return None


def _parse_xmp_position(xmp: Mapping[str, str]) -> Position | None:
    latitude = xmp.get("GpsLatitude") or xmp.get("Latitude")
    longitude = xmp.get("GpsLongitude") or xmp.get("GpsLongtitude") or xmp.get("Longitude")  # DJI's misspelling
    standard_coordinates = (_parse_xmp_coordinate(xmp.get(name, "")) for name in ("GPSLatitude", "GPSLongitude"))
    return parse_position(latitude, longitude) or parse_position(*standard_coordinates)


def _load_metadata_blocks(
    file: io.BufferedReader, exif: Image.Exif, blocks: list[bytes], segments: list[Segment]
) -> None:
    """Load EXIF into ``exif``, and append XMP packets to ``blocks`` and a JPEG's header to ``segments``.

    JPEG and TIFF are parsed without ``Image.open``, which rejects raw files and files with a damaged header.
    """
    signature = file.peek(4)[:4]
    if signature.startswith(START_OF_IMAGE):
        segments += read_header_segments(file)
        blocks += [segment.payload for segment in segments if segment.marker == APP1]
        exif.load(next((block for block in blocks if block.startswith(b"Exif\0\0")), b""))
    elif signature[:2] in (b"II", b"MM"):
        exif.load_from_fp(file)
        blocks.append(_get_text(exif, ExifTags.Base.XMLPacket).encode())
    else:
        with Image.open(file) as image:
            blocks.append(image.info.get("xmp", b""))
            exif.load(image.info.get("exif") or image.getexif().tobytes())


def read_metadata(path: Path) -> CaptureMetadata:
    """Read as much as is intact, even if the pixels cannot be decoded."""
    exif, position, capture_time, focal_length_mm = Image.Exif(), None, None, None
    make = model = description = ""
    altitude_m = digital_zoom = None
    blocks: list[bytes] = []
    segments: list[Segment] = []
    # Pillow raises many exception types for damaged metadata, and damage to one item must not discard the others.
    with suppress(OSError), path.open("rb") as file:
        with suppress(Exception):
            _load_metadata_blocks(file, exif, blocks, segments)
        with suppress(Exception):
            make, description = _get_text(exif, ExifTags.Base.Make), _get_text(exif, ExifTags.Base.ImageDescription)
        with suppress(Exception):
            position = _parse_exif_position(exif)
        with suppress(Exception):
            capture_time = _parse_exif_time(exif)
        with suppress(Exception):
            focal_length_mm = _parse_exif_focal_length(exif)
        with suppress(Exception):
            model = _get_text(exif, ExifTags.Base.Model)
            altitude_m = _parse_exif_altitude(exif)
        with suppress(Exception):
            digital_zoom = float(exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DigitalZoomRatio])
    packet = b" ".join(block for block in blocks if b"rdf:" in block).decode(errors="replace")
    xmp = _parse_xmp(packet) | parse_camera_orientation(packet)

    has_target = xmp.get("LRFStatus", "Normal") == "Normal"
    return CaptureMetadata(
        camera_position=position or _parse_xmp_position(xmp),
        target_position=parse_position(xmp.get("LRFTargetLat"), xmp.get("LRFTargetLon")) if has_target else None,
        capture_time=capture_time or parse_time(xmp.get("DateTimeOriginal") or xmp.get("CreateDate", "")),
        is_thermal=is_thermal_image(path, make, description, xmp, segments),
        focal_length_35mm=focal_length_mm,
        pose_tags=parse_image_tags(xmp, make, model, altitude_m, digital_zoom),
    )

"""JPEG decoding that tells damage from harmless irregularities.

Pillow ignores libjpeg's warnings, and returns noise for a file with missing data. simplejpeg raises on the first
warning, which may be harmless and hide a later one. A file that warns is therefore checked again without its
harmless irregularities.
"""

import io
import math
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import Image

START_OF_IMAGE = b"\xff\xd8"
APP1 = 0xE1
_END_OF_IMAGE, _START_OF_SCAN, _RESTART_INTERVAL = 0xD9, 0xDA, 0xDD
_SEQUENTIAL_FRAMES = {0xC0, 0xC1, 0xC9}
_METADATA_MARKERS = {*range(0xE0, 0xF0), 0xFE}
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_RESTART_MARKER = re.compile(rb"(\xff[\xd0-\xd7])")
_DAMAGE_WARNING = re.compile(r"corrupt JPEG data|premature end|inconsistent progression", re.IGNORECASE)
_EXTRANEOUS_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_END_MARKER = bytes([0xFF, _END_OF_IMAGE])
_TYPICAL_HEADER_BYTES = 1 << 18
_MAX_EXTRANEOUS_BYTES = 99  # Some encoders leave a few. More mean that the decoder lost synchronization.
_MAX_REPEATED_DATA_BYTES = 4  # A longer run of one value at the end of entropy-coded data is taken for padding.


class Segment(NamedTuple):
    """A JPEG marker segment."""

    marker: int
    payload: bytes
    scan_data: bytes  # the entropy-coded data after a start-of-scan segment


def _iterate_segments(data: bytes) -> Iterator[Segment]:
    """Yield the segments up to the end-of-image marker.

    Stray bytes between segments are skipped. The last payload of a truncated file is incomplete.
    """
    match = _SEGMENT_MARKER.search(data, len(START_OF_IMAGE))
    while match:
        marker, start = match[0][1], match.end()
        if marker == _END_OF_IMAGE:
            yield Segment(marker, b"", b"")
            return
        end = start + int.from_bytes(data[start : start + 2])
        match = _SEGMENT_MARKER.search(data, end)
        scan_end = match.start() if match else len(data)
        yield Segment(marker, data[start + 2 : end], data[end:scan_end] if marker == _START_OF_SCAN else b"")


def read_header_segments(file: BinaryIO) -> list[Segment]:
    """Read the segments before the first scan. Vendor data, such as raw thermal samples, can make them megabytes."""
    data = file.read(_TYPICAL_HEADER_BYTES)
    if not any(segment.marker == _START_OF_SCAN for segment in _iterate_segments(data)):
        data += file.read()
    return list(takewhile(lambda segment: segment.marker != _START_OF_SCAN, _iterate_segments(data)))


def _strip_padding(scan_data: bytes, kept_count: int) -> bytes:
    """Shorten a long run of one byte value at the end of each restart interval to ``kept_count`` bytes."""
    parts = _RESTART_MARKER.split(scan_data)
    for index in range(0, len(parts), 2):
        interval = parts[index].rstrip(b"\xff")
        stripped = interval.rstrip(interval[-1:])
        if len(interval) - len(stripped) > _MAX_REPEATED_DATA_BYTES:
            stuffed_count = int(stripped.endswith(b"\xff"))  # 0xFF in entropy-coded data is followed by 0x00
            parts[index] = interval[: len(stripped) + max(kept_count, stuffed_count)]
    return b"".join(parts)


def _build_normalized_stream(segments: list[Segment], kept_padding_count: int) -> bytes:
    """Serialize ``segments`` without metadata, stray bytes, padding or invalid sequential scan parameters."""
    is_sequential = any(segment.marker in _SEQUENTIAL_FRAMES for segment in segments)
    parts = [START_OF_IMAGE]
    for marker, payload, scan_data in segments:
        if marker in _METADATA_MARKERS:
            continue
        if marker == _START_OF_SCAN and is_sequential:
            payload = payload[:-3] + bytes([0, 63, 0])
        parts.append(bytes([0xFF, marker]))
        if marker != _END_OF_IMAGE:
            parts += [(len(payload) + 2).to_bytes(2), payload, _strip_padding(scan_data, kept_padding_count)]
    return b"".join(parts)


def _count_missing_restart_intervals(segments: list[Segment]) -> int | None:
    """Count the intervals that the frame lacks. Return None unless it is one sequential scan with restart markers."""
    frames = [segment.payload for segment in segments if segment.marker in _SEQUENTIAL_FRAMES]
    scans = [segment.scan_data for segment in segments if segment.marker == _START_OF_SCAN]
    intervals = [int.from_bytes(segment.payload) for segment in segments if segment.marker == _RESTART_INTERVAL]
    if len(frames) != 1 or len(scans) != 1 or not any(intervals) or segments[-1].marker != _END_OF_IMAGE:
        return None
    height, width = int.from_bytes(frames[0][1:3]), int.from_bytes(frames[0][3:5])
    sampling_factors = frames[0][7::3] if frames[0][5] > 1 else b"\x11"
    mcu_width = 8 * max(factor >> 4 for factor in sampling_factors)
    mcu_height = 8 * max(factor & 15 for factor in sampling_factors)
    mcu_count = math.ceil(width / mcu_width) * math.ceil(height / mcu_height)
    return math.ceil(mcu_count / max(intervals)) - len(_RESTART_MARKER.findall(scans[0])) - 1


def _find_damage(segments: list[Segment], kept_padding_count: int, colorspace: str) -> str | None:
    """Return libjpeg's warning about the entropy-coded data, or None if there is none or it is harmless."""
    try:
        stream = _build_normalized_stream(segments, kept_padding_count)
        simplejpeg.decode_jpeg(stream, colorspace, min_height=1, min_width=1)
    except (ValueError, KeyError) as error:
        extraneous = _EXTRANEOUS_BYTES_WARNING.search(str(error))
        if extraneous and int(extraneous[1]) <= _MAX_EXTRANEOUS_BYTES:
            is_last_marker = int(extraneous[2], 16) == _END_OF_IMAGE
            missing_count = _count_missing_restart_intervals(segments)  # this warning hides a premature end
            if missing_count == 0 or (is_last_marker and (missing_count or 0) <= 0):
                return None
        if _DAMAGE_WARNING.search(str(error)):
            return str(error)
    return None


def _ends_in_interleaved_scan(segments: list[Segment]) -> bool:
    """Return whether ``segments`` end in a scan with every component, in which libjpeg detects any missing data."""
    frames = [segment.payload for segment in segments if segment.marker in _SEQUENTIAL_FRAMES]
    return bool(frames) and segments[-1].marker == _START_OF_SCAN and segments[-1].payload[:1] == frames[0][5:6]


def _decode_with_pillow(data: bytes, reduction: int) -> np.ndarray:
    with Image.open(io.BytesIO(data)) as image:
        image.draft(None, (max(image.width // reduction, 1), max(image.height // reduction, 1)))
        return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def decode_jpeg(data: bytes, reduction: int, is_cmyk: bool) -> np.ndarray:
    """Decode at 1 / ``reduction`` of the stored size.

    Returns:
        (H, W, 3) BGR pixels as stored, without the EXIF orientation.

    Raises:
        ValueError: If image data is missing or corrupt.
    """
    if not is_cmyk:
        try:
            height, width = (math.ceil(side / reduction) for side in simplejpeg.decode_jpeg_header(data)[:2])
            return simplejpeg.decode_jpeg(data, "BGR", min_height=height, min_width=width)
        except ValueError, KeyError:
            pass
    segments = list(_iterate_segments(data))
    if _ends_in_interleaved_scan(segments):
        data += _END_MARKER
        segments.append(Segment(_END_OF_IMAGE, b"", b""))
    colorspace = "CMYK" if is_cmyk else "BGR"
    # The first bytes of a run may be image data or padding. The file is intact if it decodes under either reading.
    damage = _find_damage(segments, _MAX_REPEATED_DATA_BYTES, colorspace)
    if damage and _find_damage(segments, 0, colorspace):
        raise ValueError(damage)
    return _decode_with_pillow(data, reduction)

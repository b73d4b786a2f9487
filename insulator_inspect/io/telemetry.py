"""Camera positions and times from the subtitles that a DJI or Autel aircraft writes into a video or its .SRT file."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from ..structures.poses import PoseTags
from .metadata import CaptureMetadata, Position, parse_position
from .pose_tags import parse_cue_tags
from .subtitles import Subtitle, read_srt_subtitles, read_subtitle_tracks

MAX_CUE_AGE_S = 1.0  # A frame later than this after the end of a cue has no position.

_NUMBER = r"([-+]?\d{1,3}(?:\.\d+)?)"
_LATITUDE = re.compile(rf"\blatitude ?: ?{_NUMBER}", re.IGNORECASE)
_LONGITUDE = re.compile(rf"\blongt?itude ?: ?{_NUMBER}", re.IGNORECASE)  # the Mavic 2 writes "longtitude"
_COORDINATE_TUPLE = re.compile(rf"\b(?:GPS|RTK) ?\( ?{_NUMBER}, ?{_NUMBER}(, ?[-\d.]+M\))?")
_HEMISPHERE_TUPLE = re.compile(rf"\bGPS\(([EW]): ?{_NUMBER}, ?([NS]): ?{_NUMBER},")  # Autel
_FOCAL_LENGTH = re.compile(r"\bfocal_len ?: ?(\d{1,5})(\.\d+)?")
_DATE_TIME = re.compile(r"\b(\d{4})[-.](\d\d?)[-.](\d\d?) (\d\d?):(\d\d):(\d\d)(?:[.,](\d{3}))?")


class Cue(NamedTuple):
    """One subtitle, with its interval in seconds from the start of the video."""

    start_s: float
    end_s: float
    position: Position | None
    capture_time: datetime | None
    focal_length_35mm: float | None = None
    pose_tags: PoseTags | None = None


def _parse_cue_position(text: str) -> Position | None:
    if (latitude := _LATITUDE.search(text)) and (longitude := _LONGITUDE.search(text)):
        return parse_position(latitude[1], longitude[1])
    if match := _HEMISPHERE_TUPLE.search(text):
        east_west, longitude_text, north_south, latitude_text = match.groups()
        return parse_position(
            math.copysign(float(latitude_text), -1 if north_south == "S" else 1),
            math.copysign(float(longitude_text), -1 if east_west == "W" else 1),
        )
    for first, second, altitude_with_unit in _COORDINATE_TUPLE.findall(text):
        # The Matrice 300 writes GPS(latitude,longitude,0.0M). Other aircraft write the longitude first, and no unit.
        expected_order = (first, second) if altitude_with_unit else (second, first)
        if position := parse_position(*expected_order) or parse_position(*expected_order[::-1]):
            return position
    return None


def _parse_cue_time(text: str) -> datetime | None:
    if not (match := _DATE_TIME.search(text)):
        return None
    year, month, day, hour, minute, second, millisecond = map(int, match.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second, 1000 * millisecond)
    except ValueError:
        return None


def _parse_cue_focal_length(text: str) -> float | None:
    """DJI writes 24 mm as ``24.00``, or in tenths as ``240``."""
    match = _FOCAL_LENGTH.search(text)
    return (float(match[1] + match[2]) if match[2] else int(match[1]) / 10) if match else None


def _parse_cues(subtitles: Iterable[Subtitle]) -> list[Cue]:
    """Return the cues in time order, with their positions in degrees."""
    cues = [
        Cue(
            start_s,
            end_s,
            _parse_cue_position(text),
            _parse_cue_time(text),
            _parse_cue_focal_length(text),
            parse_cue_tags(text),
        )
        for start_s, end_s, text in subtitles
    ]
    # Some firmware writes radians, with no unit. As degrees, that whole range is open sea in the Gulf of Guinea.
    positions = (cue.position for cue in cues if cue.position)
    if all(abs(latitude) <= math.pi / 2 and abs(longitude) <= math.pi for latitude, longitude in positions):
        cues = [
            cue._replace(position=cue.position and parse_position(*map(math.degrees, cue.position))) for cue in cues
        ]
    return sorted(cues, key=lambda cue: cue.start_s)


def read_cues(video_path: Path, srt_path: Path | None) -> list[Cue]:
    """Return the cues of the SRT file or, if it has no position, of the video's first subtitle track with one."""
    srt_cues = _parse_cues(read_srt_subtitles(srt_path)) if srt_path else []
    if any(cue.position for cue in srt_cues):
        return srt_cues
    tracks = [srt_cues, *map(_parse_cues, read_subtitle_tracks(video_path))]
    tracks_with_positions = [cues for cues in tracks if any(cue.position for cue in cues)]
    tracks_with_times = [cues for cues in tracks if any(cue.capture_time for cue in cues)]
    return next(iter(tracks_with_positions or tracks_with_times), [])


def get_frame_metadata(cues: Sequence[Cue], creation_time: datetime | None, time_s: float) -> CaptureMetadata:
    """Return the metadata at ``time_s``. The capture time counts from ``creation_time`` if no cue has one."""
    capture_time = creation_time and creation_time + timedelta(seconds=time_s)
    cue = cues[max(bisect_right(cues, time_s, key=lambda cue: cue.start_s) - 1, 0)] if cues else None
    if cue and cue.capture_time:
        capture_time = cue.capture_time + timedelta(seconds=time_s - cue.start_s)
    is_covered = cue and cue.start_s - MAX_CUE_AGE_S <= time_s <= cue.end_s + MAX_CUE_AGE_S
    if not cue or not is_covered:
        return CaptureMetadata(capture_time=capture_time)
    return CaptureMetadata(
        cue.position, capture_time=capture_time, focal_length_35mm=cue.focal_length_35mm, pose_tags=cue.pose_tags
    )

"""Timed text from an SRT file, or from the subtitle tracks inside a video."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import av
from av.stream import Discard

from ..utils.errors import InputError
from .images import UnreadableImageError
from .video import open_video

MAX_SRT_BYTES = 1_000_000_000

_TIMECODE = r"(\d{1,3}):(\d\d):(\d\d[,.]\d{1,9})"
_CUE_TIMING = re.compile(rf"{_TIMECODE} ?--> ?{_TIMECODE}")


class Subtitle(NamedTuple):
    """A text, with its interval in seconds from the start of the video."""

    start_s: float
    end_s: float
    text: str


def _parse_timecode(hours: str, minutes: str, seconds: str) -> float:
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))


def read_srt_subtitles(path: Path) -> Iterator[Subtitle]:
    """Yield the subtitles of an SRT file."""
    if path.stat().st_size > MAX_SRT_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_SRT_BYTES // 10**6} MB for an SRT file")
    text = path.read_text(encoding="utf-8", errors="replace")
    timings = list(_CUE_TIMING.finditer(text))
    for index, timing in enumerate(timings):
        body = text[timing.end() : timings[index + 1].start() if index + 1 < len(timings) else None]
        yield Subtitle(_parse_timecode(*timing.groups()[:3]), _parse_timecode(*timing.groups()[3:]), body)


def has_subtitle_track(path: Path) -> bool:
    """Return whether a video can be opened and has a subtitle track."""
    with suppress(UnreadableImageError, OSError), open_video(path) as (container, _):
        return bool(container.streams.subtitles)
    return False


def read_subtitle_tracks(path: Path) -> list[list[Subtitle]]:
    """Return the subtitles of each track of a video, up to any damage that stops the demuxer."""
    tracks: dict[int, list[Subtitle]] = {}
    with suppress(UnreadableImageError, OSError, av.FFmpegError), open_video(path) as (container, video_stream):
        if not container.streams.subtitles:
            return []
        for stream in container.streams:
            if stream.type != "subtitle":
                stream.discard = Discard.all  # so that the demuxer seeks past the frames
        video_start_s = float((video_stream.start_time or 0) * video_stream.time_base)
        for packet in container.demux(container.streams.subtitles):
            if packet.pts is None:
                continue
            payload = bytes(packet)
            if container.format.name.startswith("mov"):
                payload = payload[
                    2 : 2 + int.from_bytes(payload[:2])
                ]  # timed text is a length, the text, and then style boxes
            start_s = float(packet.pts * packet.time_base) - video_start_s
            end_s = start_s + float((packet.duration or 0) * packet.time_base)
            if payload:  # in MP4, an empty sample ends the previous subtitle
                subtitle = Subtitle(start_s, end_s, payload.decode(errors="replace"))
                tracks.setdefault(packet.stream_index, []).append(subtitle)
    return list(tracks.values())

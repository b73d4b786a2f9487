"""Upright video frames with their timestamps, and the spans that cannot be decoded."""

import heapq
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from ..utils.parallel import get_cpu_count
from .images import MAX_PIXELS, UnreadableImageError
from .metadata import parse_time
from .nal_units import PacketClassifier, PacketKind, find_required_packets
from .video_frames import convert_to_upright_bgr

_UNREADABLE_REASON = "empty, damaged, or not in a video format that can be read"
_DEFAULT_FRAME_RATE = 30
_MAX_CONSECUTIVE_DEMUX_ERRORS = 100
_MAX_MATROSKA_OVERHEAD_BYTES = 128  # between two blocks; more means that the demuxer skipped damaged data
_MAX_REORDERED_FRAMES = 8
_MAX_BUFFERED_PACKETS = 300  # about 125 MB at 100 Mbit/s and 30 frames per second
_MAX_STREAM_GAP_S = 1.0  # in MPEG-TS and MPEG-PS, which have no index to show that packets are missing
_DURATION_TOLERANCE_S = 0.25
_MAX_SEEK_ERROR_S = 5.0
_MAX_TIMESTAMP_ERROR_S = 0.002  # reports round times to milliseconds


class VideoInfo(NamedTuple):
    """The properties of a video that its header states."""

    frame_count: int  # estimated from the duration; 0 if unknown
    creation_time: datetime | None


class Frame(NamedTuple):
    """A decoded frame."""

    number: int  # from 0, counting lost frames
    time_s: float
    image: np.ndarray  # (H, W, 3) BGR uint8, upright


class LostSpan(NamedTuple):
    """An interval without an intact frame, in seconds from the start of the video."""

    start_s: float
    end_s: float


class _VideoPacket(NamedTuple):
    packet: av.Packet
    kind: PacketKind
    time_s: float | None  # None if the packet is not displayed or has no timestamp


class _FullDecodeRequiredError(Exception):
    """Frames were skipped in a video that turned out to be damaged, or to be numbered otherwise than predicted."""


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Yield the container and its main video stream, or raise ``UnreadableImageError``."""
    with path.open("rb") as file:
        try:
            # A playlist with a video's suffix must not make FFmpeg open other files or URLs.
            container = av.open(file, "r", container_options=dict(protocol_whitelist="none"))
        except (av.FFmpegError, OSError) as error:
            raise UnreadableImageError(path, _UNREADABLE_REASON) from error
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise UnreadableImageError(path, _UNREADABLE_REASON)
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
                raise UnreadableImageError(path, f"its frames exceed the limit of {MAX_PIXELS // 10**6} MP")
            yield container, stream


def _get_frame_rate(stream: VideoStream) -> float:
    return float(stream.guessed_rate or stream.average_rate or _DEFAULT_FRAME_RATE)


def read_video_info(path: Path) -> VideoInfo:
    """Read the header. An unreadable file has no frames and no creation time."""
    try:
        with open_video(path) as (container, stream):
            frame_count = round((container.duration or 0) / av.time_base * _get_frame_rate(stream))
            return VideoInfo(frame_count, parse_time(container.metadata.get("creation_time", "")))
    except UnreadableImageError, OSError:
        return VideoInfo(0, None)


class _Decoder:
    """Decodes past errors, and tracks which packets yield no intact frame. Times are in seconds of stream time.

    A gap between timestamps is no loss by itself, since the frame rate may vary. It is a loss if a packet that belongs
    in it was read but not decoded, or if the demuxer skipped data there.

    Attributes:
        is_selected: If set, it maps a frame number to whether the frame is requested. Other frames may be skipped.
        skipped_count: The number of frames that were skipped.
    """

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self.container, self.stream = container, stream
        self.format_name = container.format.name.split(",")[0]
        self.time_base = float(stream.time_base)
        self.frame_duration_s = 1 / _get_frame_rate(stream)
        self.start_s = (stream.start_time or 0) * self.time_base
        self.pending_times_s: list[float] = []  # a heap of packets that have not yielded an intact frame
        # FFmpeg clears the keyframe flag of a damaged packet, but not that of its index entry.
        starts_with_keyframe = len(stream.index_entries) > 0 and stream.index_entries[0].is_keyframe
        self.first_keyframe_s = self.start_s if starts_with_keyframe else None
        self.packet_count = 0
        self.video_end_s = self.container_end_s = self.start_s
        self.is_selected: Callable[[int], bool] | None = None
        self.skipped_count = 0
        self._skipped_frames: list[tuple[float, float]] = []  # a heap of (time, duration)
        self._classifier = PacketClassifier(stream.codec_context.name, stream.codec_context.extradata or b"")
        self._displayed_count = 0
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = min(get_cpu_count(), 16)

    def _demux(self) -> Iterator[av.Packet]:
        """Yield the packets of every stream."""
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_DEMUX_ERRORS:
            try:
                for packet in self.container.demux():
                    if packet.size:
                        error_count = 0
                        yield packet
                return
            except av.FFmpegError:
                error_count += 1

    def _track_packet(self, packet: av.Packet, time_s: float, follows_skipped_data: bool) -> bool:
        """Expect a frame at ``time_s`` if the packet is displayed, and return whether it is."""
        if self.first_keyframe_s is None and packet.is_keyframe:
            self.first_keyframe_s = time_s
        # A trimmed clip has packets outside its edit list, or ones that refer to a keyframe before the cut.
        if packet.is_discard or self.first_keyframe_s is None or time_s < self.first_keyframe_s:
            return False
        heapq.heappush(self.pending_times_s, time_s)
        if follows_skipped_data:
            for offset in range(_MAX_REORDERED_FRAMES):  # skipped B-frames may precede frames that were read
                heapq.heappush(self.pending_times_s, self.video_end_s - (offset - 0.5) * self.frame_duration_s)
        self.video_end_s = max(self.video_end_s, time_s + self.get_duration_s(packet.duration))
        return True

    def _decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            return []
        return [frame for frame in frames if not frame.is_corrupt and not frame.decode_error_flags]

    def get_frame_time_s(self, frame: av.VideoFrame) -> float | None:
        if self.format_name == "avi":  # it stores no presentation timestamps, and FFmpeg's guesses are out of order
            timestamp = None if frame.dts is None else frame.dts - self.stream.codec_context.reorder_depth
        else:
            timestamp = frame.best_effort_timestamp if frame.pts is None else frame.pts
        return None if timestamp is None else timestamp * self.time_base

    def get_duration_s(self, duration: int | None) -> float:
        return duration * self.time_base if duration else self.frame_duration_s

    def _read_video_packets(self) -> Iterator[_VideoPacket]:
        next_position, has_skipped_data = None, False
        for packet in self._demux():
            if self.format_name == "matroska" and packet.pos is not None:
                has_skipped_data |= packet.pos - (next_position or packet.pos) > _MAX_MATROSKA_OVERHEAD_BYTES
                next_position = packet.pos + packet.size
            timestamp = packet.dts if packet.pts is None or self.format_name == "avi" else packet.pts
            if timestamp is not None:
                end_s = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                self.container_end_s = max(self.container_end_s, end_s)
            if packet.stream_index == self.stream.index:
                self.packet_count += 1
                time_s = (timestamp or 0) * self.time_base
                is_displayed = timestamp is not None and self._track_packet(packet, time_s, has_skipped_data)
                has_skipped_data = packet.is_corrupt
                kind = PacketKind.OTHER if packet.is_corrupt else self._classifier.classify(bytes(packet))
                yield _VideoPacket(packet, kind, time_s if is_displayed else None)

    def _decode_group(self, group: list[_VideoPacket], is_closed: bool) -> Iterator[av.VideoFrame]:
        """Decode the packets of ``group`` that the selected frames need. See ``find_required_packets``."""
        times_s = sorted(item.time_s for item in group if item.time_s is not None)
        numbers = {time_s: number for number, time_s in enumerate(times_s, self._displayed_count)}
        self._displayed_count += len(times_s)
        is_selected = [
            self.is_selected is None or item.time_s is None or self.is_selected(numbers[item.time_s]) for item in group
        ]
        is_required = find_required_packets([item.kind for item in group], is_selected, is_closed)
        for item in compress(group, map(operator.not_, is_required)):
            self.skipped_count += 1
            heapq.heappush(self._skipped_frames, (item.time_s or 0, self.get_duration_s(item.packet.duration)))
        for item in compress(group, is_required):
            if not item.packet.is_corrupt and item.kind is not PacketKind.ZERO_FILLED:
                yield from self._decode_packet(item.packet)

    def decode_intact_frames(self) -> Iterator[av.VideoFrame]:
        # AVI stores no presentation timestamps, from which the frame numbers could be predicted.
        if self.format_name == "avi" or self.stream.codec_context.name != "hevc":
            self.is_selected = None
        group: list[_VideoPacket] = []
        for item in self._read_video_packets():
            is_closed = item.kind is PacketKind.IDR
            if is_closed or self.is_selected is None or len(group) >= _MAX_BUFFERED_PACKETS:
                yield from self._decode_group(group, is_closed)
                group = []
            group.append(item)
        yield from self._decode_group(group, is_closed=True)
        yield from self._decode_packet(None)

    def iterate_timeline(self) -> Iterator[tuple[float | None, float, av.VideoFrame | None]]:
        """Yield (time, duration, frame) for the intact frames in display order. A skipped frame is None."""
        for frame in self.decode_intact_frames():
            time_s = self.get_frame_time_s(frame)
            while time_s is not None and self._skipped_frames and self._skipped_frames[0][0] < time_s:
                yield *heapq.heappop(self._skipped_frames), None
            yield time_s, self.get_duration_s(frame.duration), frame
        for time_s, duration_s in sorted(self._skipped_frames):
            yield time_s, duration_s, None

    def is_lost(self, gap_start_s: float, gap_end_s: float) -> bool:
        """Return whether frames are lost in a gap between intact frames, and stop tracking the packets before it."""
        has_undecoded_packet = False
        while self.pending_times_s and self.pending_times_s[0] <= gap_end_s:
            has_undecoded_packet |= heapq.heappop(self.pending_times_s) < gap_end_s
        gap_s = gap_end_s - gap_start_s
        if self.format_name in ("mpegts", "mpeg") and gap_s > _MAX_STREAM_GAP_S and gap_start_s > self.start_s:
            return True
        return has_undecoded_packet and gap_s > self.frame_duration_s / 2

    def find_declared_end_s(self) -> float | None:
        """Return the end of the video according to the header, if the packets stop before it."""
        if self.format_name == "mov":
            is_truncated = self.packet_count < len(self.stream.index_entries)
            return self.start_s + (self.stream.duration or 0) * self.time_base if is_truncated else None
        if self.format_name == "avi":  # FFmpeg shortens the duration of a truncated AVI, but not its frame count
            declared_end_s = self.stream.frames * self.time_base
            return declared_end_s if declared_end_s - self.video_end_s > self.frame_duration_s else None
        if self.container.duration_estimation_method != "stream":
            return None
        declared_end_s = (self.container.duration or 0) / av.time_base  # of the longest stream, which may be audio
        return declared_end_s if declared_end_s - self.container_end_s > _DURATION_TOLERANCE_S else None


def _decode_video(path: Path, stride: int, first_number: int, may_skip: bool) -> Iterator[Frame | LostSpan]:
    """Implement ``read_frames``. ``_FullDecodeRequiredError`` is never raised after a lost span was yielded."""

    def is_selected(number: int) -> bool:
        return number >= first_number and number % stride == 0

    with open_video(path) as (container, stream):
        decoder = _Decoder(container, stream)
        decoder.is_selected = is_selected if may_skip else None
        number, previous_end_s, span = 0, decoder.start_s, LostSpan(0, 0)
        for time_s, duration_s, frame in decoder.iterate_timeline():
            if time_s is None:
                time_s = previous_end_s
            if span.start_s <= time_s - decoder.start_s < span.end_s:
                continue  # after a loss, the decoder may return a buffered frame out of order
            if decoder.is_lost(previous_end_s, time_s):
                if decoder.skipped_count:  # skipped frames may depend on the lost ones
                    raise _FullDecodeRequiredError
                decoder.is_selected = None
                yield (span := LostSpan(previous_end_s - decoder.start_s, time_s - decoder.start_s))
                number = max(number, round(span.end_s / decoder.frame_duration_s))
            if is_selected(number):
                if frame is None:
                    raise _FullDecodeRequiredError
                yield Frame(number, time_s - decoder.start_s, convert_to_upright_bgr(frame, path))
            number += 1
            previous_end_s = time_s + duration_s
        if not number:
            raise UnreadableImageError(path, _UNREADABLE_REASON)
        declared_end_s = decoder.find_declared_end_s()
        if declared_end_s is not None or decoder.is_lost(previous_end_s, decoder.video_end_s):
            end_s = max(declared_end_s or 0, decoder.video_end_s, previous_end_s)
            yield LostSpan(previous_end_s - decoder.start_s, end_s - decoder.start_s)


def read_frame_at(path: Path, time_s: float) -> np.ndarray:
    """Return the upright BGR frame for which ``read_frames`` gave ``time_s``, decoding from the keyframe before it.

    Raises:
        UnreadableImageError: If that frame cannot be decoded.
    """
    # A seek in a format without an index can land after the requested time.
    for margin_s in (0, _MAX_SEEK_ERROR_S, time_s):
        with open_video(path) as (container, stream):
            decoder = _Decoder(container, stream)
            if time_s > margin_s:
                try:
                    container.seek(int((decoder.start_s + time_s - margin_s) / decoder.time_base), stream=stream)
                except av.FFmpegError:
                    continue
            tolerance_s = min(decoder.frame_duration_s / 2, _MAX_TIMESTAMP_ERROR_S)
            for index, frame in enumerate(decoder.decode_intact_frames()):
                if (frame_time_s := decoder.get_frame_time_s(frame)) is None:
                    if time_s > margin_s:
                        break
                    frame_time_s = decoder.start_s + index * decoder.frame_duration_s
                offset_s = frame_time_s - decoder.start_s - time_s
                if abs(offset_s) <= tolerance_s:
                    return convert_to_upright_bgr(frame, path)
                if offset_s > 0:
                    break
    raise UnreadableImageError(path, f"its frame at {time_s} s cannot be decoded")


def read_frames(path: Path, stride: int, first_number: int = 0) -> Iterator[Frame | LostSpan]:
    """Yield every ``stride``-th frame from ``first_number`` on, and every lost span, in time order.

    In H.265, a frame that none of those depends on is validated without being decoded. If a loss is found after
    one was skipped, the video is decoded again in full, so that the spans and frame numbers are exact.

    Raises:
        UnreadableImageError: If no frame can be decoded, or one cannot be converted.
    """
    try:
        for item in _decode_video(path, stride, first_number, may_skip=True):
            yield item
            if isinstance(item, Frame):
                first_number = item.number + 1
    except _FullDecodeRequiredError:
        yield from _decode_video(path, stride, first_number, may_skip=False)

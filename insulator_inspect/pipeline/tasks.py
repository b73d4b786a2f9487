"""The work on each input file: hashing, decoding, detection and thumbnail encoding. Nothing here writes a file."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..inspector import Inspector
from ..io.content_id import compute_content_id, hash_values
from ..io.discovery import InputSource
from ..io.images import UnreadableImageError
from ..io.metadata import read_metadata
from ..io.thermal import has_thermal_file_name
from ..structures.results import (
    THERMAL_REASON,
    CaptureFields,
    InspectionResult,
    Settings,
    create_skipped_result,
    create_unreadable_result,
)
from ..utils.errors import attribute_write_errors
from .thumbnails import encode_thumbnails

if TYPE_CHECKING:
    from ..io.video import VideoInfo


class TaskResult(NamedTuple):
    """The output of a task. An image has one; a video has one per frame or lost span, and then an empty last one."""

    source: InputSource
    content_id: str | None
    image_result: InspectionResult | None = None
    thumbnails: dict[str, bytes] | None = None
    is_last: bool = True


type Task = Callable[[], TaskResult]


class ResumePoint(NamedTuple):
    """The progress of a stopped run in a video."""

    result_count: int = 0
    next_frame_number: int = 0
    last_time_s: float = -math.inf


@lru_cache(maxsize=1024)  # opening an H.264 file decodes its first frame
def _read_video_info(source: InputSource) -> VideoInfo:
    from ..io.video import read_video_info  # PyAV is imported only for a flight with videos

    return read_video_info(source.path)


def create_metadata_reader(source: InputSource) -> Callable[[float | None], CaptureFields]:
    """Return a function that maps a time in a video, or None for the whole file, to a position and a capture time."""
    if source.state is None:
        return lambda time_s: CaptureFields()
    if not source.is_video:
        return lambda time_s: read_metadata(source.path).to_fields()
    from ..io.telemetry import get_frame_metadata, read_cues  # imports PyAV

    cues = read_cues(source.path, source.srt_path)
    creation_time = _read_video_info(source).creation_time
    first_fix_s = next((cue.start_s for cue in cues if cue.position), 0)
    return lambda time_s: get_frame_metadata(cues, creation_time, first_fix_s if time_s is None else time_s).to_fields()


def _create_error_result(source: InputSource, content_id: str | None, image_result: InspectionResult) -> TaskResult:
    source.check_unchanged()
    return TaskResult(source, content_id, image_result | create_metadata_reader(source)(None))


class TaskFactory:
    """Splits input files into tasks that can run on any thread.

    Args:
        inspector: The detector.
        settings: The settings of an image's result.
        frame_stride: The interval, in frames, at which a video is inspected.

    Attributes:
        finished_ids: The content IDs that have a complete result. The caller adds to it during the run.
    """

    def __init__(self, inspector: Inspector, settings: Settings, frame_stride: int) -> None:
        self._inspector, self._settings, self._frame_stride = inspector, settings, frame_stride
        self.finished_ids: set[str] = set()
        self._queued_video_ids: set[str] = set()

    def get_settings(self, source: InputSource) -> Settings:
        """Return the settings that this run records for ``source``."""
        return self._settings | Settings(frame_stride=self._frame_stride) if source.is_video else self._settings

    def estimate_result_count(self, source: InputSource, resume_point: ResumePoint) -> int:
        """Estimate the number of results that the tasks of ``source`` will produce."""
        if not source.is_video or source.error_reason:
            return 1
        total_count = math.ceil(_read_video_info(source).frame_count / self._frame_stride)
        return max(total_count - resume_point.result_count, 1)

    def create_tasks(self, source: InputSource, known_id: str | None, resume_point: ResumePoint) -> Iterator[Task]:
        """Yield the tasks of one file. The iteration decodes a video; an image is decoded by its task."""
        if not source.is_video:
            yield partial(self._inspect_image_file, source, known_id)
            return
        content_id = self._identify_source(source, known_id)
        if isinstance(content_id, TaskResult):
            yield partial(TaskResult, *content_id)
        elif has_thermal_file_name(source.path) and not self._inspector.inspect_thermal:
            yield partial(_create_error_result, source, content_id, create_skipped_result(THERMAL_REASON))
        elif content_id in self._queued_video_ids:
            yield partial(TaskResult, source, content_id)
        else:
            try:
                with attribute_write_errors(source.path):
                    yield from self._create_frame_tasks(source, content_id, resume_point)
            except UnreadableImageError as error:
                yield partial(_create_error_result, source, content_id, create_unreadable_result(error.reason))
            else:
                self._queued_video_ids.add(content_id)
                yield partial(TaskResult, source, content_id)

    def _identify_source(self, source: InputSource, known_id: str | None) -> str | TaskResult:
        """Return the content ID, or the final task result if there is nothing to inspect."""
        if source.state is None:
            return _create_error_result(source, None, create_unreadable_result(source.error_reason))
        try:
            content_id = known_id or compute_content_id(source.path)
        except OSError as error:
            return _create_error_result(source, None, create_unreadable_result(error.strerror or "cannot be read"))
        if content_id in self.finished_ids:
            return TaskResult(source, content_id)
        if source.error_reason:
            return _create_error_result(source, content_id, create_unreadable_result(source.error_reason))
        return content_id

    def _inspect_image_file(self, source: InputSource, known_id: str | None) -> TaskResult:
        content_id = self._identify_source(source, known_id)
        if isinstance(content_id, TaskResult):
            return content_id
        return self._inspect_image(source, content_id, None, CaptureFields())

    def _inspect_image(
        self, source: InputSource, content_id: str, frame: np.ndarray | None, fields: CaptureFields
    ) -> TaskResult:
        """Inspect ``frame`` of a video, or the image file if ``frame`` is None."""
        image_result, lazy_image = self._inspector.inspect_with_image(source.path if frame is None else frame)
        source.check_unchanged()
        if lazy_image is None:
            return TaskResult(source, content_id, image_result)
        stem = f"{hash_values(content_id, self.get_settings(source))}-{fields.get('frame', 0)}"
        image_result, thumbnails = encode_thumbnails(lazy_image, image_result | fields, stem)
        return TaskResult(source, content_id, image_result, thumbnails, is_last=frame is None)

    def _create_frame_tasks(self, source: InputSource, content_id: str, resume_point: ResumePoint) -> Iterator[Task]:
        from ..io.video import Frame, read_frames

        get_metadata = create_metadata_reader(source)
        for item in read_frames(source.path, self._frame_stride, resume_point.next_frame_number):
            if isinstance(item, Frame):
                fields = CaptureFields(frame=item.number, time_s=round(item.time_s, 3)) | get_metadata(item.time_s)
                yield partial(self._inspect_image, source, content_id, item.image, fields)
            elif (start_s := round(item.start_s, 3)) > resume_point.last_time_s:
                source.check_unchanged()
                image_result = create_unreadable_result(
                    f"damaged: the frames from {item.start_s:.2f} s to {item.end_s:.2f} s are lost, "
                    "and those up to the next keyframe may be distorted"
                )
                fields = get_metadata(start_s) | CaptureFields(time_s=start_s, end_time_s=round(item.end_s, 3))
                yield partial(TaskResult, source, content_id, image_result | fields, is_last=False)

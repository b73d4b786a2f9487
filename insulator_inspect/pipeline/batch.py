"""Inspects files in parallel into a store, and reuses the results that it already has."""

import errno
import operator
import os
from collections.abc import Container, Iterator

from tqdm import tqdm

from ..io.discovery import InputSource
from ..io.metadata import METADATA_KEYS
from ..store.database import Store
from ..store.schema import FileRecord, FileResult
from ..structures.defects import get_content_key
from ..structures.results import InspectionResult, omit_keys
from ..utils.parallel import map_in_order
from .output_files import has_all_thumbnails, write_thumbnails
from .reconciliation import InspectionPlan
from .tasks import ResumePoint, TaskFactory, TaskResult, create_metadata_reader

MAX_CONSECUTIVE_IO_ERRORS = 3  # fewer indicate bad sectors; this many indicate a disconnected drive
COMMIT_INTERVAL_S = 1.0  # a kill loses the results of this long, and a commit for each image would slow the run


class BatchInspector:
    """Runs the tasks of an ``InspectionPlan`` on worker threads, and stores their results on the calling thread.

    Args:
        store: The report's store.
        plan: The inputs.
        task_factory: Creates the tasks of a file. Its ``finished_ids`` are updated here.
        decided_keys: The keys of the images in which a reviewer decided on a box.

    Attributes:
        reused_count: The number of image results that were taken from the store.
        damaged_files: The names of the inputs that have a result and can no longer be read.
    """

    def __init__(
        self, store: Store, plan: InspectionPlan, task_factory: TaskFactory, decided_keys: Container[str]
    ) -> None:
        self.reused_count = 0
        self.damaged_files = list(plan.damaged_files)
        self._store, self._plan, self._task_factory, self._decided_keys = store, plan, task_factory, decided_keys
        self._results, self._partial_results = store.read_results(True), store.read_results(False)
        self._finished_ids = task_factory.finished_ids
        self._started_results: dict[str, FileResult] = {}  # the incomplete ones that this run appends to
        self._io_error_count = 0

    def inspect_sources(self, worker_count: int) -> None:
        """Give every source of the plan a result or an error in the store."""
        factory, content_ids = self._task_factory, self._plan.content_ids
        with self._store.open_batch():
            pending = list(self._select_pending_sources())
            total = self.reused_count + sum(factory.estimate_result_count(*item) for item in pending)
            tasks = (
                task
                for source, resume_point in pending
                for task in factory.create_tasks(source, content_ids.get(source.name), resume_point)
            )
            with tqdm(
                desc="Inspecting", total=total, initial=self.reused_count, unit="image", disable=None, leave=False
            ) as progress_bar:
                for task_result in map_in_order(operator.call, tasks, worker_count):
                    self._record_task_result(task_result)
                    self._store.commit_batch(COMMIT_INTERVAL_S)
                    if task_result.image_result:
                        progress_bar.update()
            files = self._store.read_files()
            for source in self._plan.sources:
                if (content_id := files.get(source.name, FileRecord(None)).content_id) in self._finished_ids:
                    self._update_metadata(source, content_id or "")

    def _read_reusable_images(self, result: FileResult | None, source: InputSource) -> list[InspectionResult] | None:
        if result is None or result.settings != self._task_factory.get_settings(source):
            return None
        images = self._store.read_images(result)
        own_images = [image for image in images if "mode" not in image]  # the others cannot be inspected again
        return images if has_all_thumbnails(self._store.directory, own_images) else None

    def _select_pending_sources(self) -> Iterator[tuple[InputSource, ResumePoint]]:
        """Mark the reusable results as finished or started, and yield the sources that need work."""
        resume_points: dict[str, ResumePoint] = {}
        for source in self._plan.sources:
            content_id = self._plan.content_ids.get(source.name, "")
            if content_id not in self._finished_ids and content_id not in self._started_results:
                partial_result = self._partial_results.get(content_id) if source.is_video else None
                if (images := self._read_reusable_images(self._results.get(content_id), source)) is not None:
                    self._finished_ids.add(content_id)
                elif partial_result and (images := self._read_reusable_images(partial_result, source)):
                    self._started_results[content_id] = partial_result
                    next_number = max((image["frame"] + 1 for image in images if "frame" in image), default=0)
                    resume_points[content_id] = ResumePoint(len(images), next_number, images[-1]["time_s"])
                self.reused_count += len(images or ())
            if content_id not in self._finished_ids:
                yield source, resume_points.get(content_id, ResumePoint())

    def _record_task_result(self, task_result: TaskResult) -> None:
        source, content_id, image_result, thumbnails, is_last = task_result
        record = FileRecord(content_id, source.size, source.fingerprint)
        if image_result and "error" in image_result and is_last:
            self._record_error(source, record, image_result)
            return
        self._io_error_count = 0
        self._store.add_files({source.name: record})
        if content_id is None or content_id in self._finished_ids:
            return
        if content_id not in self._started_results:
            settings = self._task_factory.get_settings(source)
            self._started_results[content_id] = self._store.begin_result(content_id, settings, source.metadata_version)
        if image_result:
            write_thumbnails(self._store, thumbnails or {})
            self._store.add_image(self._started_results[content_id], image_result)
        if is_last:
            result = self._started_results.pop(content_id)
            with self._store.open_transaction():
                if source.is_video and content_id in self._results:
                    self._retain_decided_frames(content_id, result)
                self._store.end_result(result)
            self._results[content_id] = result
            self._finished_ids.add(content_id)

    def _retain_decided_frames(self, content_id: str, result: FileResult) -> None:
        """Add to a video's new result the decided frames that its frame stride skips, with their own settings."""
        old_result, images = self._results[content_id], self._store.read_images(result)
        numbers = {image.get("frame") for image in images}
        for frame in self._store.read_images(old_result):
            if (
                "frame" in frame
                and frame["frame"] not in numbers
                and get_content_key(content_id, frame["frame"]) in self._decided_keys
            ):
                images.append({**old_result.settings, **omit_keys(frame, ["tracks"])})
        self._store.replace_images(result, sorted(images, key=lambda image: image["time_s"]))

    def _record_error(self, source: InputSource, record: FileRecord, error_result: InspectionResult) -> None:
        self._io_error_count = self._io_error_count + 1 if error_result["error"] == os.strerror(errno.EIO) else 0
        if self._io_error_count >= MAX_CONSECUTIVE_IO_ERRORS:
            raise OSError(errno.EIO, error_result["error"], str(source.path))
        if all(record.content_id not in ids for ids in (self._results, self._partial_results, self._started_results)):
            error_result["error"] = error_result["error"].replace(str(source.path), source.name)
            self._store.add_files({source.name: record._replace(error_result=error_result)})
        elif error_result["status"] == "unreadable":
            self.damaged_files.append(source.name)

    def _update_metadata(self, source: InputSource, content_id: str) -> None:
        """Apply new or changed telemetry to a reused result, or read what an older report did not record."""
        result, version = self._results[content_id], source.metadata_version
        if result.metadata_version is not None and version in ("", result.metadata_version):
            return
        get_metadata = create_metadata_reader(source)
        replaced_keys = () if source.is_video else METADATA_KEYS  # a video keeps the positions that its SRT file lacks
        images = [
            omit_keys(image, replaced_keys) | get_metadata(image.get("time_s"))
            for image in self._store.read_images(result)
        ]
        source.check_unchanged()
        self._results[content_id] = result._replace(metadata_version=version)
        self._store.replace_images(self._results[content_id], images)

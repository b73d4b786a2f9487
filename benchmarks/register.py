"""How the time to open and export a register grows with its size, and that of a decision with a video's length."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from insulator_inspect.io.content_id import hash_values
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.io.source_locator import SourceLocator
from insulator_inspect.pipeline.importing import import_report
from insulator_inspect.pipeline.output_files import write_thumbnails
from insulator_inspect.pipeline.thumbnails import encode_thumbnails
from insulator_inspect.report.writing import write_report
from insulator_inspect.review.box_operations import annotate_box
from insulator_inspect.review.operations import OperationRequest, perform_operation
from insulator_inspect.review.overview import describe_progress
from insulator_inspect.review.queries import describe_image
from insulator_inspect.review.session import ReviewSession
from insulator_inspect.store.database import Store
from insulator_inspect.store.events import create_event
from insulator_inspect.store.opening import open_store, read_store
from insulator_inspect.store.schema import FileRecord
from insulator_inspect.structures.results import BoxResult, InspectionResult
from insulator_inspect.structures.towers import Tower

from .reports import RUN, GeneratedFile, fill_store

FLIGHT_COUNT = 5
DECISION_COUNT = 40
_PIXELS = np.full((96, 128, 3), 128, np.uint8)


def _create_result(store: Store, stem: str) -> InspectionResult:
    """Write the thumbnails of an image with one defect on an insulator, and return its result."""
    boxes = [BoxResult(label="insulator", role="insulator", score=0.9, xyxy=[10, 30, 120, 60])]
    boxes.append(BoxResult(label="broken", role="defect", score=0.5, xyxy=[40, 35, 60, 55], insulator=0))
    result = InspectionResult(status="defect", width=_PIXELS.shape[1], height=_PIXELS.shape[0], boxes=boxes)
    result, thumbnails = encode_thumbnails(LazyImage(_PIXELS), result, f"{stem}-0")
    write_thumbnails(store, thumbnails)
    return result


def _iterate_images(store: Store, towers: list[Tower], year: int) -> Iterator[GeneratedFile]:
    for tower in towers:
        content_id = hash_values(year, tower.name)
        result = _create_result(store, content_id)
        result.update({"latitude": tower.latitude, "longitude": tower.longitude, "capture_time": f"{year}-05-04T10:00"})
        yield f"{tower.name}.jpg", FileRecord(content_id), [result]


def _confirm_detections(store: Store) -> None:
    session, events = ReviewSession(store, "benchmark"), []
    for defect in (defect for defect in session.register.defects.values() if defect.status == "unreviewed"):
        values = annotate_box(session, defect.observations[0].image_key, defect.observations[0].box, state="confirmed")
        events.append(create_event("decide", session.author, session.register.log.create_changes(values, {})))
    store.add_events(events)


def _measure_cpu_s(function: Callable[[], Any]) -> float:
    gc.collect()
    gc.freeze()  # or a full collection would traverse torch's objects, which the commands do not have
    start_s = time.process_time()
    function()
    cpu_s = time.process_time() - start_s
    gc.unfreeze()
    return cpu_s


def _open_session(directory: Path) -> ReviewSession:
    with open_store(directory) as store:
        return ReviewSession(store, "benchmark")


def measure_register(tower_count: int, directory: Path) -> dict[str, float]:
    """Return each step's CPU seconds on the last of ``FLIGHT_COUNT`` reports, which each add a defect to each tower."""
    towers = [Tower(f"T{index}", 45 + index * 0.003, 7) for index in range(tower_count)]
    times_s: dict[str, float] = {}
    for index in range(FLIGHT_COUNT):
        with open_store(directory / str(index), RUN) as store:
            fill_store(store, str(index), _iterate_images(store, towers, 2020 + index), towers)
            _confirm_detections(store)
            if index:
                with read_store(directory / str(index - 1)) as source:
                    times_s["import"] = _measure_cpu_s(partial(import_report, store, source, True, "benchmark"))
            export = partial(write_report, store, SourceLocator(store.directory, str(index)))
            times_s["first export"] = _measure_cpu_s(export)
            if index == FLIGHT_COUNT - 1:
                times_s["export"] = _measure_cpu_s(export)
    times_s["open"] = _measure_cpu_s(partial(_open_session, store.directory))
    session = _open_session(store.directory)
    image_keys = list(session.register.boxes.images)[:DECISION_COUNT]
    decisions = _time_decisions(session, (_create_decision(session, key, "dismissed") for key in image_keys))
    return dict(defects=FLIGHT_COUNT * tower_count, **times_s, decision=decisions["median_cpu_ms"] / 1000)


def _time_decisions(session: ReviewSession, operations: Iterable[dict[str, str]]) -> dict[str, float]:
    """Time the durable storage of each operation, and the page's reading of its outcome and of the progress."""
    times_ms, version = [], describe_progress(session, 0)["version"]
    gc.freeze()  # as insulator-review does
    for operation in operations:
        request = OperationRequest.model_validate(dict(client_id="tab", revision=session.revision, operation=operation))
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        perform_operation(session, request)
        describe_image(session, operation["image_key"])
        version = describe_progress(session, version)["version"]
        times_ms.append((1000 * (time.perf_counter() - start_s), 1000 * (time.process_time() - start_cpu_s)))
    gc.unfreeze()
    median_ms, median_cpu_ms = np.median(times_ms, axis=0).tolist()
    return dict(median_ms=median_ms, median_cpu_ms=median_cpu_ms, max_cpu_ms=max(cpu_ms for _, cpu_ms in times_ms))


def _create_decision(session: ReviewSession, image_key: str, state: str) -> dict[str, str]:
    box_id = session.register.boxes.list_boxes(image_key)[1]["id"]
    return dict(type="decide", image_key=image_key, box_id=box_id, state=state)


def measure_decisions(frame_count: int, directory: Path) -> dict[str, float]:
    """Time decisions about a track of ``frame_count`` frames."""
    with open_store(directory, RUN) as store:
        result = _create_result(store, hash_values("video"))
        frames = (result | {"frame": index, "time_s": index, "tracks": [None, 0]} for index in range(frame_count))
        fill_store(store, "video", [("video.mp4", FileRecord("video"), frames)])
    session, states = _open_session(directory), ("confirmed", "dismissed") * (DECISION_COUNT // 2)
    return _time_decisions(session, (_create_decision(session, "video-1", state) for state in states))

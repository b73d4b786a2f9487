"""Reads the results of a report that has no store, from its journal of version 1 or 2 and from its exports.

Version 1 identified a file by its name, size and times. Its results get provisional content IDs, which
``pipeline.identification`` replaces once an input is found to be the same file.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, cast

from ...geometry.towers import MAX_TOWER_DISTANCE_M
from ...io.content_id import hash_values
from ...structures.results import (
    FORMAT_VERSION,
    InspectionResult,
    Settings,
    TowerFields,
    get_settings,
    list_thumbnail_names,
    omit_keys,
)
from ...structures.towers import parse_tower
from ...utils.errors import InputError
from ...utils.files import get_file_state
from ..database import Store
from ..schema import PROVISIONAL_ID_PREFIX, STORE_NAME, FileRecord, Flight
from .files import JOURNAL_NAME, RESULTS_NAME, SUMMARY_NAME, VERSION_1_FILES, read_json_lines, read_summary

_UNKNOWN_SETTINGS: Settings = dict(model_sha256=None, mode=None, thresholds={})
_EXPORT_KEYS = {
    "path",
    "content_id",
    "file_size",
    "format_version",
    "review",
    *Settings.__annotations__,
    *TowerFields.__annotations__,
}
_RUN_DEFAULTS: dict[str, Any] = dict.fromkeys(("model", "mode", "thresholds", "frame_stride", "engine"))
_RUN_DEFAULTS.update(reused=0, absent_file_count=0, damaged_files=[])


class _Result(NamedTuple):
    settings: Settings
    images: list[InspectionResult]


@dataclass
class _Report:
    flight: dict[str, Any] = field(default_factory=dict)
    files: dict[str, FileRecord] = field(default_factory=dict)
    results: dict[str, _Result] = field(default_factory=dict)
    partial_results: dict[str, _Result] = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)


@dataclass
class _Version1File:
    images: list[InspectionResult] = field(default_factory=list)
    path: Path | None = None  # like the size, only recorded for a finished file
    size: int | None = None


def _apply_version_2_entry(report: _Report, entry: dict[str, Any]) -> None:
    match entry["type"]:
        case "header":
            report.flight = entry["flight"]
        case "own":
            report.outputs.update(entry["names"])
        case "file":
            keys = ("content_id", "size", "fingerprint", "finding")
            report.files[entry["name"]] = FileRecord(*(entry["record"][key] for key in keys))
        case "begin":
            report.partial_results[entry["content_id"]] = _Result(entry["settings"], [])
        case "finding":
            report.partial_results[entry["content_id"]].images.append(entry["finding"])
        case "end":
            result = report.partial_results.pop(entry["content_id"])
            if len(result.images) == entry["finding_count"]:
                report.results[entry["content_id"]] = result


def _read_version_2_journal(report: _Report, path: Path) -> bool:
    """Fill in ``report``, and return whether the journal is intact. A kill may have cut its last line short."""
    has_checkpoint = has_damaged_line = False
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in (line for line in file if line.endswith(b"\n")):
            try:
                _apply_version_2_entry(report, entry := json.loads(line))
                has_checkpoint |= entry["type"] == "checkpoint"
            except ValueError, KeyError, TypeError:
                has_damaged_line = True
    return has_checkpoint and not has_damaged_line


def _read_version_1_journal(report: _Report, path: Path) -> dict[str, _Version1File]:
    """Return the files by key, and record their thumbnails as the report's own."""
    files: dict[str, _Version1File] = defaultdict(_Version1File)
    for entry in (entry for entry in read_json_lines(path) if "key" in entry):
        file = files[entry["key"]]
        if "preview" in entry.get("finding", ()):
            report.outputs.update(list_thumbnail_names(entry["finding"]))
            file.images.append(entry["finding"])
        elif "done" in entry:
            file.path, file.size = Path(entry["done"][0]), int(entry["done"][1].rpartition(":")[2])
        elif "forget" in entry:
            file.images.clear()
    return dict(files)


def read_version_1_paths(directory: Path) -> dict[str, Path]:
    """Return the absolute path that a version 1 journal recorded for each file name."""
    files = _read_version_1_journal(_Report(), directory / JOURNAL_NAME).values()
    return {file.images[0]["path"]: file.path for file in files if file.images and file.path}


def _add_lines(report: _Report, lines: list[InspectionResult], settings: Settings, size: int | None) -> None:
    """Add the image results of one file, unless the journal has them."""
    name, content_id = lines[0]["path"], lines[0].get("content_id")
    report.outputs.update(thumbnail for line in lines for thumbnail in list_thumbnail_names(line))
    known_id = report.files[name].content_id if name in report.files else content_id
    if name in report.files and (known_id != content_id or known_id in report.results):
        return
    images = [omit_keys(line, _EXPORT_KEYS) for line in lines]
    for image in (image for image in images if "latitude" in image):
        image.setdefault("position_of", "camera")
    if not any("time_s" in image or "preview" in image for image in images):
        report.files[name] = FileRecord(content_id, error_result=images[0])
        return
    if any("error" in image and "end_time_s" not in image for image in images):
        # The video was not decoded to its end, so it must be inspected again.
        settings = settings | Settings(frame_stride=None)
    content_id = content_id or PROVISIONAL_ID_PREFIX + name
    report.files[name] = FileRecord(content_id, size)
    report.results.setdefault(content_id, _Result(settings, images))


def _find_version_1_settings(key: str, file: _Version1File, runs: list[Mapping[str, Any]]) -> Settings:
    """Return the settings of the run under which ``file`` has the journal key ``key``."""
    name, is_video = file.images[0]["path"], "frame" in file.images[0]
    for run in runs:
        with suppress(OSError, KeyError):
            settings = dict(format_version=1, model=run["model"], mode=run["mode"], thresholds=run["thresholds"])
            state = file.path and get_file_state(file.path)
            identity = [name, state, json.dumps([settings, is_video and run["frame_stride"]])]
            if hashlib.sha256(json.dumps(identity).encode()).hexdigest().startswith(key):
                return get_settings(run, is_video)
    return _UNKNOWN_SETTINGS


def _restore_from_exports(
    report: _Report, directory: Path, all_lines: list[InspectionResult], summary: dict[str, Any], run: Mapping[str, Any]
) -> None:
    version_1_files = _read_version_1_journal(report, directory / JOURNAL_NAME)
    sizes = {key: file.size for key, file in version_1_files.items()}
    lines_by_name: dict[str, list[InspectionResult]] = defaultdict(list)
    for line in all_lines:
        lines_by_name[line["path"]].append(line)
    for lines in lines_by_name.values():
        settings = cast(Settings, {key: value for key, value in lines[0].items() if key in Settings.__annotations__})
        if "time_s" in lines[0]:
            settings.setdefault("frame_stride", summary.get("frame_stride"))
        key = PurePosixPath(lines[0].get("preview", "")).name.partition("-")[0]
        _add_lines(report, lines, settings, lines[0].get("file_size") or sizes.get(key))
    for key, file in reversed(version_1_files.items()):  # the results of a stopped run are not in detections.jsonl
        if file.images and file.images[0]["path"] not in report.files:
            _add_lines(report, file.images, _find_version_1_settings(key, file, [run, summary]), file.size)
    for name, original in summary.get("duplicate_files", {}).items():
        if original in report.files:
            report.files.setdefault(name, report.files[original]._replace(fingerprint=None))
    if lines_by_name or summary:
        report.outputs.update(
            name for name in summary.get("output_files", VERSION_1_FILES) if (directory / name).exists()
        )
    if not report.flight:
        towers = [
            [tower["name"], tower["latitude"], tower["longitude"], True, tower.get("attributes", {}).items()]
            for tower in summary.get("towers", ())
            if tower["listed"] and not tower.get("is_from_earlier_flight")
        ]
        report.flight = dict(name=summary.get("flight"), towers=towers, other_files=summary.get("other_files", []))


def migrate_results(store: Store, run: Mapping[str, Any] | None) -> None:
    """Fill an empty ``store`` with the flight, the towers, the files and the results that its directory has.

    Args:
        store: The new store.
        run: The model, mode, thresholds and frame stride of this inspection, which a stopped one may have had too.
    """
    directory, report = store.directory, _Report()
    summary = read_summary(directory)
    if summary.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{directory / SUMMARY_NAME}: has format version {summary['format_version']}, from a later release; upgrade"
        )
    is_intact = _read_version_2_journal(report, directory / JOURNAL_NAME)
    lines = [
        cast(InspectionResult, line)
        for line in read_json_lines(directory / RESULTS_NAME)
        if line.keys() >= {"path", "boxes", "format_version"}
    ]
    # An intact journal lacks exported results only if it is an older copy, or if a run that pruned them was stopped.
    missing_lines = [
        line
        for line in lines
        if "preview" in line
        and (id_ := line.get("content_id"))
        and id_ not in report.results
        and id_ not in report.partial_results
    ]
    if not is_intact or missing_lines:
        _restore_from_exports(report, directory, missing_lines if is_intact else lines, summary, run or {})
    # Defect IDs follow from the tracks, which only the export has.
    tracks = {line["preview"]: line["tracks"] for line in lines if "tracks" in line}
    for results in (report.results, report.partial_results):
        for content_id, (settings, images) in results.items():
            result = store.begin_result(content_id, settings, None)  # the next inspection reads the focal lengths
            for image in images:
                store.add_image(
                    result, image | ({"tracks": tracks[image["preview"]]} if image.get("preview") in tracks else {})
                )
            if results is report.results:
                store.end_result(result)
    store.replace_files(report.files)
    store.write_towers(map(parse_tower, report.flight.get("towers", ())))
    store.add_outputs([*report.outputs - {STORE_NAME}, JOURNAL_NAME])
    last_run = summary or run or {}
    flight = Flight(
        id=summary.get("flight_id") or hash_values(report.flight.get("name"), sorted(report.results)),
        name=report.flight.get("name") or "",
        tower_radius_m=summary.get("tower_radius_m", MAX_TOWER_DISTANCE_M if report.flight.get("towers") else None),
        other_files=report.flight.get("other_files", []),
        run={key: last_run.get(key, default) for key, default in _RUN_DEFAULTS.items()} if last_run else {},
    )
    flight.created = summary.get("written", flight.created)
    store.write_flight(flight)

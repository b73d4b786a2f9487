"""Writes a report's files. Each is written from a fresh pass over the results, which are never all in memory."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..defects.comparison import compare_flights
from ..defects.grouping import group_observations
from ..defects.store import STORE_NAME, read_decisions
from ..geo import MAX_TOWER_DISTANCE_M, Tower, TowerIndex
from ..io.source_locator import SourceLocator
from ..journal import Journal
from ..output_files import check_ownership, delete_unused_thumbnails, write_thumbnails
from ..structures.results import (
    FORMAT_VERSION,
    THUMBNAIL_DIRECTORY,
    InspectionResult,
    TowerFields,
    list_thumbnail_names,
)
from ..utils.errors import InputError
from ..utils.files import write_json, write_text_atomically
from ..utils.parallel import get_cpu_count, map_in_order
from . import csv_files, gis, repair_list
from .crops import attach_review_crops, list_boxes_to_crop
from .page import write_page
from .previous_flight import SNAPSHOT_NAME, FlightSnapshot, create_snapshot, load_snapshot, store_snapshot
from .reading import RESULTS_NAME, SUMMARY_NAME, add_reviews, iterate_reviewed_results, read_results, read_summary
from .summary import ReportContents, compute_summary
from .work_orders import write_work_orders

_WRITERS = {
    "photos.csv": csv_files.write_images_csv,
    "defects.csv": csv_files.write_defects_csv,
    "photos.geojson": gis.write_images_geojson,
    "photos.kml": gis.write_images_kml,
    "report.html": write_page,
    "repairs.csv": repair_list.write_repairs_csv,
    "repairs.geojson": repair_list.write_repairs_geojson,
    "repairs.kml": repair_list.write_repairs_kml,
    "work_orders.html": write_work_orders,
}
_CHANGES_NAME = "changes.csv"
_CROP_BATCH_SIZE = 256
_MAX_CROP_WORKERS = 8  # each holds a full-size image
REPORT_FILES = (RESULTS_NAME, SUMMARY_NAME, *_WRITERS)
VERSION_1_FILES = REPORT_FILES[: REPORT_FILES.index("repairs.csv")]
# The keys of detections.jsonl that are computed when the report is written, and that the journal does not store.
DERIVED_KEYS = ("tower", "tower_distance_m", "tower_attributes", "tracks", "review")


def read_confirmed_towers(directory: Path) -> dict[str, str | None]:
    """Return the tower of each confirmed defect as the report last showed it, by defect ID."""
    with suppress(FileNotFoundError, InputError):
        summary, decisions = read_summary(directory), read_decisions(directory)
        if decisions.records:
            defects = group_observations(iterate_reviewed_results(directory, summary, decisions), decisions)
            return {defect.id: defect.tower for defect in defects if defect.state == "confirmed"}
    return {}


def _assign_tower(result: InspectionResult, tower_index: TowerIndex, flight_name: str) -> InspectionResult:
    name, distance_m = tower_index.assign_tower(result, f"{flight_name}/{result['path']}")
    fields = TowerFields(tower=name, tower_distance_m=distance_m)
    if name and (attributes := tower_index.towers[name].attributes):
        fields["tower_attributes"] = dict(attributes)
    return {**result, **fields, "format_version": FORMAT_VERSION}


def _add_review_crops(
    results: Iterable[InspectionResult], journal: Journal, locator: SourceLocator
) -> Iterator[InspectionResult]:
    def attach_crops(result: InspectionResult) -> dict[str, bytes]:
        return attach_review_crops(result, journal.path.parent, journal.owned_files, locator)

    with tqdm(desc="Cropping confirmed defects", unit="image", delay=2, disable=None, leave=False) as progress:
        for batch in batched(results, _CROP_BATCH_SIZE, strict=False):
            pending_results = filter(list_boxes_to_crop, batch)
            for files in map_in_order(attach_crops, pending_results, min(get_cpu_count(), _MAX_CROP_WORKERS)):
                write_thumbnails(journal, files)
                progress.update()
            yield from batch


def _write_results(results: Iterable[InspectionResult], journal: Journal) -> set[str]:
    """Write detections.jsonl, and return the names of the thumbnails that it refers to."""
    thumbnail_names = set()
    with write_text_atomically(journal.path.with_name(RESULTS_NAME)) as file:
        for result in results:
            file.write(json.dumps(result) + "\n")
            thumbnail_names.update(list_thumbnail_names(result))
    return thumbnail_names


def _claim_files(journal: Journal, names: Sequence[str]) -> None:
    check_ownership(journal, names)
    journal.add_owned_files(names)


def set_previous_flight(journal: Journal, snapshot: FlightSnapshot) -> None:
    """Make this and every later ``write_report`` compare with ``snapshot``."""
    _claim_files(journal, [SNAPSHOT_NAME, _CHANGES_NAME])
    store_snapshot(journal.path.parent, snapshot)


def _compare_with_previous_flight(contents: ReportContents, journal: Journal) -> ReportContents:
    directory, summary = contents.directory, contents.summary
    summary.pop("previous", None)
    if SNAPSHOT_NAME not in journal.owned_files or not (directory / SNAPSHOT_NAME).exists():
        if _CHANGES_NAME in journal.owned_files:
            (directory / _CHANGES_NAME).unlink(missing_ok=True)
        journal.owned_files -= {SNAPSHOT_NAME, _CHANGES_NAME}
        return contents
    _claim_files(journal, [_CHANGES_NAME])
    previous = load_snapshot(directory)
    changes = compare_flights(create_snapshot(directory, summary, contents.defects).towers, previous.towers)
    summary["previous"] = dict(flight=previous.name, changes=Counter(change.change for change in changes))
    summary["output_files"] += [SNAPSHOT_NAME, _CHANGES_NAME]
    return contents._replace(changes=changes)


def write_report(
    results: Iterable[InspectionResult],
    towers: Sequence[Tower],
    run: dict[str, Any],
    journal: Journal,
    locator: SourceLocator,
    former_towers: Mapping[str, str | None] | None = None,
) -> dict[str, Any]:
    """Write every file of a report, with the saved decisions applied, and delete the thumbnails that it does not use.

    Args:
        results: In the order of the files. Their ``DERIVED_KEYS`` are added or updated.
        towers: The listed towers.
        run: The entries of summary.json that are not totals.
        journal: The open journal of the report directory, whose lock the caller holds.
        locator: Finds the source files of confirmed boxes.
        former_towers: From ``read_confirmed_towers``, if the towers or the positions may have changed.

    Returns:
        The contents of summary.json.
    """
    directory, tower_index = journal.path.parent, TowerIndex(towers, run.get("tower_radius_m", MAX_TOWER_DISTANCE_M))
    decisions = read_decisions(directory)
    _claim_files(journal, REPORT_FILES)
    journal.add_owned_files([STORE_NAME])  # read_decisions refuses any other file of that name
    (directory / THUMBNAIL_DIRECTORY).mkdir(exist_ok=True)
    results = (_assign_tower(result, tower_index, run["flight"]) for result in results)
    results = add_reviews(results, directory, run["model"]["roles"], decisions)
    thumbnail_names = _write_results(_add_review_crops(results, journal, locator), journal)

    defects = group_observations(read_results(directory), decisions)
    run = dict(run, format_version=FORMAT_VERSION, output_files=list(REPORT_FILES))
    if former_towers is not None:
        run["moved_defects"] = [
            dict(defect_id=defect.id, former_tower=former_towers[defect.id], tower=defect.tower)
            for defect in defects
            if former_towers.get(defect.id, defect.tower) != defect.tower
        ]
    summary = compute_summary(read_results(directory), tower_index.towers.values(), defects, decisions, run)
    contents = _compare_with_previous_flight(ReportContents(directory, summary, defects, []), journal)
    writers = _WRITERS | ({_CHANGES_NAME: csv_files.write_changes_csv} if "previous" in summary else {})
    for name, write in writers.items():
        with write_text_atomically(directory / name) as file:
            write(contents, file)
    write_json(directory / SUMMARY_NAME, summary)  # last, because its revision says that the others are current

    delete_unused_thumbnails(journal, thumbnail_names)
    journal.rewrite()
    return summary

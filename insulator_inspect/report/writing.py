"""Writes every export of a report from its store."""

import json
import tempfile
from collections.abc import Callable
from typing import Any, TextIO

from ..io.source_locator import SourceLocator
from ..pipeline.crops import restore_thumbnails, update_crops
from ..pipeline.output_files import claim_outputs, delete_outputs, has_file, rename_edited_exports
from ..store.database import Store
from ..store.migrations.files import REPLACED_FILES, RESULTS_NAME, SUMMARY_NAME
from ..store.opening import EVENTS_NAME, format_event, save_captures
from ..store.placements import Placement, compute_placements
from ..store.questions import find_questions
from ..store.register import Register
from ..structures.results import is_thumbnail_name, list_thumbnail_names
from ..utils.files import write_json, write_text_atomically
from ..utils.manifest import record_outputs
from . import csv_files, gis, repair_list
from .page import write_page
from .revisits import write_revisit_csv
from .summary import ReportContents, ResultSpool, compute_summary
from .work_orders import write_work_orders

CHANGES_NAME = "changes.csv"


def _write_events(contents: ReportContents, file: TextIO) -> None:
    file.writelines(map(format_event, contents.register.log.events.values()))


def _write_results(contents: ReportContents, file: TextIO) -> None:
    file.writelines(json.dumps(result) + "\n" for result in contents.results)


_WRITERS: dict[str, Callable[[ReportContents, TextIO], None]] = {
    EVENTS_NAME: _write_events,  # first, so that it has every event that another export shows
    RESULTS_NAME: _write_results,
    "photos.csv": csv_files.write_images_csv,
    "defects.csv": csv_files.write_defects_csv,
    "photos.geojson": gis.write_images_geojson,
    "photos.kml": gis.write_images_kml,
    "report.html": write_page,
    "repairs.csv": repair_list.write_repairs_csv,
    "repairs.geojson": repair_list.write_repairs_geojson,
    "repairs.kml": repair_list.write_repairs_kml,
    "register.csv": repair_list.write_register_csv,
    "revisit.csv": write_revisit_csv,
    "work_orders.html": write_work_orders,
}
REPORT_FILES = (SUMMARY_NAME, *_WRITERS)


def has_current_exports(store: Store) -> bool:
    """Return whether every export exists and shows the store's results and events."""
    event_count = store.count_events()
    names = [name for name in (*REPORT_FILES, CHANGES_NAME) if name != CHANGES_NAME or store.is_output(name)]
    has_all_files = all(has_file(store.directory, name) or (name == EVENTS_NAME and not event_count) for name in names)
    return has_all_files and store.read_flight().exported_event_count == event_count


def _list_used_thumbnails(store: Store, contents: ReportContents) -> set[str]:
    names = {name for result in contents.results for name in list_thumbnail_names(result)}
    for result in store.read_results(is_complete=False).values():  # a stopped run continues from these
        names.update(name for image in store.read_images(result) for name in list_thumbnail_names(image))
    for _, image, box, _ in (
        defect.observations[0] for defect in contents.register.defects.values() if defect.status == "open"
    ):
        names.update(filter(None, (image.get("preview"), box.get("crop"))))
    return names


def _place_open_defects(register: Register) -> dict[str, Placement]:
    placements: dict[str, Placement] = {}
    for name in (*register.towers.towers, None):
        placements |= compute_placements(
            register, [item for item in register.list_tower_defects(name) if item.status == "open"]
        )
    return placements


def write_report(store: Store, locator: SourceLocator) -> dict[str, Any]:
    """Write every export, delete the files that the report no longer uses, and return the contents of summary.json.

    The caller holds the directory's lock. ``locator`` finds the source files of confirmed boxes.
    """
    claim_outputs(store, REPORT_FILES)
    register = Register(store)
    save_captures(store, register)
    placements = _place_open_defects(register)
    update_crops(store, register, locator, [placement.view for placement in placements.values()])
    with tempfile.TemporaryFile() as spool_file:
        results = ResultSpool(spool_file, register.iterate_results(store))
        summary, tower_rows, changes = compute_summary(store, register, results, placements)
        contents = ReportContents(
            register, results, summary, tower_rows, changes, find_questions(register), placements, store.read_thumbnail
        )
        writers = _WRITERS | ({CHANGES_NAME: csv_files.write_changes_csv} if "previous" in summary else {})
        summary["output_files"] = [SUMMARY_NAME, *writers]
        claim_outputs(store, writers)
        used_names = _list_used_thumbnails(store, contents)
        restore_thumbnails(store, used_names)
        rename_edited_exports(store.directory, sorted({*writers, CHANGES_NAME} - {EVENTS_NAME}))
        with record_outputs(store.directory, list(writers)):
            for name, write in writers.items():
                with write_text_atomically(store.directory / name) as file:
                    write(contents, file)
    write_json(store.directory / SUMMARY_NAME, summary)
    unused_names = store.read_output_names() - used_names - writers.keys()
    delete_outputs(
        store, [name for name in unused_names if is_thumbnail_name(name) or name in (CHANGES_NAME, *REPLACED_FILES)]
    )
    store.mark_exported(len(register.log.events))
    return summary

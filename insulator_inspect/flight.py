"""Inspects a flight's files into a report directory, continuing from the results that it already has."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .batch import BatchInspector
from .geo import Tower
from .inspector import Inspector
from .io.discovery import FlightFiles
from .io.source_locator import SourceLocator, remember_sources
from .journal import PROVISIONAL_ID_PREFIX, Journal
from .migration import has_report_summary, migrate_decisions, resolve_provisional_ids, restore_journal
from .output_files import check_ownership
from .reconciliation import InspectionPlan, reconcile_inputs
from .report.previous_flight import FlightSnapshot
from .report.summary import get_settings
from .report.writing import REPORT_FILES, read_confirmed_towers, set_previous_flight, write_report
from .structures.results import THUMBNAIL_DIRECTORY, InspectionResult, create_skipped_result
from .utils.files import lock_output_directory

DEFAULT_FRAME_STRIDE = 15


def _find_duplicates(journal: Journal) -> dict[str, str]:
    """Map the name of each copy of an inspected file to the name that the report shows."""
    first_names: dict[str | None, str] = {}
    for name, record in journal.files.items():
        first_names.setdefault(record.content_id, name)
    originals = {name: first_names[record.content_id] for name, record in journal.files.items()}
    return {
        name: original
        for name, original in sorted(originals.items())
        if name != original and journal.get_result(journal.files[name].content_id)
    }


def _iterate_results(journal: Journal, duplicates: dict[str, str], run: dict[str, Any]) -> Iterator[InspectionResult]:
    """Yield every image result in the order of the file names, with its name, content ID and settings."""
    for name in sorted(journal.files.keys() - duplicates.keys(), key=lambda name: name.split("/")):
        content_id, size, _, rejection = journal.files[name]
        is_provisional = (content_id or "").startswith(PROVISIONAL_ID_PREFIX)
        public_id = None if is_provisional else content_id
        if result := journal.get_result(content_id):
            for image_result in journal.read_image_results(result):
                yield {"path": name, "content_id": public_id, "file_size": size, **image_result, **result.settings}
        if content_id not in journal.results:
            reason = "the run was stopped before the end of this file; repeat the command with it among the inputs"
            rejection = rejection or create_skipped_result(reason)
            yield {"path": name, "content_id": public_id, **rejection, **get_settings(run, is_video=False)}


def _prepare_journal(journal: Journal, run: dict[str, Any]) -> None:
    """Restore a missing, damaged or version 1 journal, and refuse a directory whose files are not the report's."""
    if not journal.path.exists() and not has_report_summary(journal.path.parent):
        check_ownership(journal, [*REPORT_FILES, THUMBNAIL_DIRECTORY])
    elif not journal.is_intact:
        restore_journal(journal, run)
    check_ownership(journal, REPORT_FILES)


def _update_towers(journal: Journal, towers: Sequence[Tower] | None) -> Sequence[Tower]:
    """Record ``towers`` in the journal and return them. If they are None, return the recorded towers."""
    if towers is None:
        return [Tower(*fields) for fields in journal.flight.get("towers", ())]
    journal.flight["towers"] = towers
    return towers


def _update_tower_radius(journal: Journal, radius_m: float | None, has_new_towers: bool) -> None:
    """Record ``radius_m``. A radius that was given for one tower list does not apply to the next."""
    if "tower_radius_m" not in journal.flight:  # the results were stored without focal lengths
        for result in journal.results.values():
            result.metadata_version = None
    journal.flight["tower_radius_m"] = radius_m or (None if has_new_towers else journal.flight.get("tower_radius_m"))


def _describe_files(
    journal: Journal, plan: InspectionPlan, batch: BatchInspector, duplicates: dict[str, str]
) -> dict[str, Any]:
    """Return the keys of summary.json that account for the input files."""
    return dict(
        flight=journal.flight["name"],
        files=len(journal.files) - len(duplicates),
        reused=batch.reused_count,
        absent_file_count=len(plan.absent_files - duplicates.keys()),
        damaged_files=batch.damaged_files,
        duplicate_files=duplicates,
        other_files=journal.flight["other_files"],
    )


def inspect_flight(
    inspector: Inspector,
    flight: FlightFiles,
    output_directory: Path,
    towers: Sequence[Tower] | None = None,
    frame_stride: int = DEFAULT_FRAME_STRIDE,
    replace: bool = False,
    prune: bool = False,
    previous_flight: FlightSnapshot | None = None,
    tower_radius_m: float | None = None,
) -> dict[str, Any]:
    """Inspect ``flight``, write its report to ``output_directory``, and return the contents of summary.json.

    The report keeps its tower list, its tower radius and its previous flight unless others are given. See
    ``reconcile_inputs`` for ``replace`` and ``prune``.
    """
    model = dict(name=inspector.info.name, sha256=inspector.detector.sha256, roles=inspector.info.roles)
    if inspector.info.limits:
        model["limits"] = inspector.info.limits
    run = dict(model=model, mode=inspector.mode, thresholds=inspector.thresholds, frame_stride=frame_stride)
    with lock_output_directory(output_directory), Journal(output_directory) as journal:
        _prepare_journal(journal, run)
        resolve_provisional_ids(journal, flight.sources)
        plan = reconcile_inputs(journal, flight, replace, prune, inspector.workers)
        _update_tower_radius(journal, tower_radius_m, has_new_towers=towers is not None)
        towers = _update_towers(journal, towers)
        journal.rewrite()
        migrate_decisions(journal)
        if previous_flight:
            set_previous_flight(journal, previous_flight)
        (output_directory / THUMBNAIL_DIRECTORY).mkdir(exist_ok=True)

        batch = BatchInspector(inspector, journal, plan, get_settings(run, is_video=False), frame_stride)
        batch.inspect_sources()
        remember_sources(plan.sources, journal.list_content_ids())

        duplicates = _find_duplicates(journal)
        header = dict(run, engine=inspector.detector.backend.name, tower_radius_m=journal.flight["tower_radius_m"])
        header |= _describe_files(journal, plan, batch, duplicates)
        locator = SourceLocator(output_directory, journal.flight["name"])
        results = _iterate_results(journal, duplicates, run)
        return write_report(results, towers, header, journal, locator, read_confirmed_towers(output_directory))

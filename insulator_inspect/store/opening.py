"""Opens a report directory of any version, and refuses a store that is older than its exports."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

from ..utils.errors import InputError, OutputLockedError
from ..utils.files import lock_output_directory, write_atomically
from .database import Store
from .events import Change, Event
from .migrations.decisions import migrate_decisions, migrate_previous_flight
from .migrations.files import RESULTS_NAME, SUMMARY_NAME, has_earlier_report, read_json_lines, read_summary
from .migrations.results import migrate_results
from .register import Register
from .schema import APPLICATION_ID, STORE_NAME, STORE_VERSION

EVENTS_NAME = "events.jsonl"


def is_report_directory(directory: Path) -> bool:
    """Return whether ``directory`` holds a report of ``insulator-inspect``, of any format version."""
    has_exports = (directory / RESULTS_NAME).is_file() and (directory / SUMMARY_NAME).is_file()
    return has_exports or (directory / STORE_NAME).is_file()


def has_stored_results(directory: Path) -> bool:
    """Return whether ``directory`` holds a report, or what a stopped inspection of any release left of one."""
    return (directory / STORE_NAME).exists() or has_earlier_report(directory)


def format_event(event: Event) -> str:
    """Return a line of events.jsonl."""
    return json.dumps(event._asdict() | dict(changes=[change._asdict() for change in event.changes])) + "\n"


def _read_exported_events(directory: Path) -> list[Event]:
    lines = (line for line in read_json_lines(directory / EVENTS_NAME) if line.keys() == set(Event._fields))
    events = (Event(**line) for line in lines)
    return [event._replace(changes=[Change(**cast(dict, change)) for change in event.changes]) for event in events]


def _find_missing_events(directory: Path, stored_ids: set[str], exported: list[Event], may_add: bool) -> list[Event]:
    """Return the exported events that the store lacks, and raise unless they are to be added to it."""
    missing_events = [event for event in exported if event.id not in stored_ids]
    summary = read_summary(directory)
    shown_count = summary.get("review", {}).get("revision", 0) if "flight_id" in summary else 0
    missing_count = len(missing_events) or (0 if exported else shown_count - len(stored_ids))
    if missing_count > 0 and not may_add:
        raise InputError(
            f"{directory / STORE_NAME}: is missing or older than the report's other files, which show {missing_count} "
            f"more decisions; restore the latest one, or run insulator-review with --recover"
        )
    return missing_events


def _check_flight(store: Store) -> None:
    if (flight_id := store.read_flight_id()) != read_summary(store.directory).get("flight_id", flight_id):
        raise InputError(f"{store.path}: is the store of another report; put this report's own store back")


def save_captures(store: Store, register: Register) -> None:
    """Record the images that have a confirmed defect, so that the defect outlasts them."""
    defects = (defect for defect in register.defects.values() if defect.state == "confirmed")
    image_keys = {
        item.image_key for defect in defects for item in defect.observations if register.log.has_image(item.image_key)
    }
    captures = {key: capture for key in sorted(image_keys) if (capture := register.create_capture(key))}
    store.add_captures(captures)
    register.captures.update(captures)


def _fill_store(store: Store, run: Mapping[str, Any] | None) -> None:
    """Create the tables, and migrate whatever an earlier release or a lost store left in the directory."""
    with store.open_transaction():
        store.create_tables()
        if has_earlier_report(store.directory):
            migrate_results(store, run)
            migrate_decisions(store)
            migrate_previous_flight(store)
        if store.read_last_event_id():
            save_captures(store, Register(store))


def connect_store(directory: Path) -> Store:
    """Connect to an existing store, without comparing it with the exports."""
    with ExitStack() as stack:
        store = stack.enter_context(Store(directory))
        store.check_format(APPLICATION_ID, STORE_VERSION)
        stack.pop_all()
    return store


def _check_report_directory(directory: Path) -> None:
    if not is_report_directory(directory):
        raise InputError(
            f"{directory}: is not a report, since it lacks {STORE_NAME}; give the --out directory of insulator-inspect"
        )


def _check_inspected(store: Store) -> None:
    if not store.read_flight().run:
        raise InputError(f"{store.directory}: has no results, or a damaged {SUMMARY_NAME}; repeat insulator-inspect")


@contextmanager
def read_store(directory: Path) -> Iterator[Store]:
    """Yield a report's store for reading, even while a command uses it. An older report is migrated in memory."""
    _check_report_directory(directory)
    exported_events, has_store = _read_exported_events(directory), os.path.lexists(directory / STORE_NAME)
    with connect_store(directory) if has_store else Store(directory, is_in_memory=True) as store:
        if not has_store:
            _fill_store(store, None)
        _check_flight(store)
        _find_missing_events(directory, store.read_event_ids(), exported_events, may_add=False)
        _check_inspected(store)
        yield store


@contextmanager
def _lock_report(directory: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_output_directory(directory))
        except OutputLockedError as error:
            raise OutputLockedError(
                f"{directory}: another command is using this report; stop insulator-review with Ctrl-C, "
                "or wait until insulator-inspect ends"
            ) from error
        yield


@contextmanager
def open_store(directory: Path, run: Mapping[str, Any] | None = None, recovers_events: bool = False) -> Iterator[Store]:
    """Lock a report directory, and yield its store for writing. An older report is migrated, atomically.

    Args:
        directory: The report directory.
        run: The model and the options of an inspection, for which the report need not exist yet.
        recovers_events: Add the events that only events.jsonl has, in place of refusing the store. This is done in
            any case for the store of a copy that has events of its own, since neither of the two is the older one.
    """
    if run is None:
        _check_report_directory(directory)
    with _lock_report(directory):
        exported_events = _read_exported_events(directory)
        if not os.path.lexists(directory / STORE_NAME):
            _find_missing_events(directory, set(), exported_events, recovers_events)
            with write_atomically(directory / STORE_NAME) as temp_path:
                temp_path.touch()
                with Store(directory, temp_path) as store:
                    store.run_script("PRAGMA journal_mode = MEMORY")
                    _fill_store(store, run)
                    if run is None:
                        _check_inspected(store)
        with connect_store(directory) as store:
            _check_flight(store)
            migrate_decisions(store)  # an earlier release may have added some since an interrupted upgrade
            stored_ids = store.read_event_ids()
            has_diverged = bool(exported_events) and not stored_ids <= {event.id for event in exported_events}
            if missing_events := _find_missing_events(
                directory, stored_ids, exported_events, recovers_events or has_diverged
            ):
                store.add_events(missing_events)
            if len(stored_ids) != len(exported_events) or missing_events or recovers_events:
                store.mark_exported(None)
            if run is None:
                _check_inspected(store)
            yield store

"""Converts the review.sqlite and the previous_flight.json of a version 2 report to events.

An event's ID is that of its operation, or a hash of its contents, so that two copies of one report agree.
"""

import json
from collections import defaultdict
from typing import Any

from ...io.content_id import hash_values
from ...structures.defects import Annotation
from ...structures.towers import Tower
from ...utils.errors import InputError
from ..connection import Connection
from ..database import Store
from ..events import SNAPSHOT_EVENT_TYPE, Change, Event
from ..observations import SNAPSHOT_KEY_PREFIX, create_placeholder_result
from ..schema import Capture
from .files import DECISIONS_NAME, SNAPSHOT_NAME, read_summary

_APPLICATION_ID = int.from_bytes(b"INSR")


def _read_operations(connection: Connection) -> list[Event]:
    connection.check_format(_APPLICATION_ID, 1)
    with connection.open_transaction():
        records = connection.run_query("SELECT kind, subject, box_id, value, revision FROM records ORDER BY rowid")
        operations = connection.run_query("SELECT revision, id, time, changes FROM operations ORDER BY revision")
    # The records of an image were renamed when its file was identified, but the log kept the provisional key.
    record_keys, final_values = {row[:3] for row in records}, defaultdict[int, dict[tuple, Any]](dict)
    for *key, value, revision in records:
        final_values[revision][tuple(key)] = connection.parse_json(value)
    events, last_ids = [], dict[tuple, list[str]]()
    for revision, operation_id, time, log in operations:
        values = {tuple(key): value for key, _, value in connection.parse_json(log) if tuple(key) in record_keys}
        changes = []
        for key, value in (values | final_values[revision]).items():
            field, subject = ("box", f"{key[1]}/{key[2]}") if key[0] == "annotation" else key[:2]
            changes.append(Change(field, subject, value, last_ids.get(key, [])))
            last_ids[key] = [operation_id]
        events.append(Event(operation_id, "migrate", "", time, changes))
    return events


def migrate_decisions(store: Store) -> None:
    """Add the operations of review.sqlite that ``store`` lacks, if its directory has that file."""
    path, summary = store.directory / DECISIONS_NAME, read_summary(store.directory)
    if not path.exists():
        return
    events = []
    if path.stat().st_size:  # a first decision that could not be written left an empty file
        with Connection(path, "restore it from a backup, or move it away to discard its decisions") as connection:
            events = _read_operations(connection)
    shown_count = 0 if "flight_id" in summary else summary.get("review", {}).get("revision", 0)
    if len(events) < shown_count:
        raise InputError(
            f"{path}: is older than the report's other files; restore the latest one, "
            "or move it away to discard all decisions"
        )
    store.add_events(events)
    store.add_outputs([DECISIONS_NAME])


def _convert_snapshot(snapshot: dict[str, Any], into_flight_id: str) -> tuple[list[Event], dict[str, Capture]]:
    """The snapshot has neither boxes nor images, so each confirmed defect gets a stand-in for both."""
    flight_id, events, captures, inspected_towers = hash_values(snapshot), [], {}, []
    for name, latitude, longitude, listed, coverage, defects in snapshot["towers"]:
        tower, unreviewed = Tower(name, latitude, longitude, listed), {}
        for defect_id, label, state, priority, comment, *_ in defects:
            if state != "confirmed":
                unreviewed[defect_id] = label
                continue
            image_key = SNAPSHOT_KEY_PREFIX + defect_id
            annotation = Annotation(
                state=state,
                label=label,
                role="defect",
                xyxy=[0, 0, 0, 0],
                defect_id=defect_id,
                detection=None,
                detections_hash="",
                is_propagated=False,
            )
            changes = [Change("box", f"{image_key}/0", annotation, [])]
            changes += [Change("priority", defect_id, priority, []), Change("comment", defect_id, comment or None, [])]
            events.append(Event(hash_values(changes), SNAPSHOT_EVENT_TYPE, "", "", changes, is_imported=True))
            captures[image_key] = Capture(
                flight_id, "", tower, create_placeholder_result(f"(an image of {snapshot['name']})")
            )
        if coverage == "inspected":
            inspected_towers.append(dict(tower=tower, unreviewed=unreviewed))
    value = dict(report=snapshot["name"], flight=snapshot["name"], created="", start_time=None, is_previous=True)
    value.update(
        event_ids=[event.id for event in events], inspected_towers=inspected_towers, into_flight_id=into_flight_id
    )
    return [*events, Event(flight_id, "import", "", "", [Change("import", flight_id, value, [])])], captures


def migrate_previous_flight(store: Store) -> None:
    """Import the earlier flight of which the report kept a snapshot, if it did."""
    path = store.directory / SNAPSHOT_NAME
    if path.exists() and store.is_output(SNAPSHOT_NAME):
        try:
            events, captures = _convert_snapshot(json.loads(path.read_bytes()), store.read_flight().id)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: cannot be read ({error}); delete it, and give --previous again") from error
        store.add_events(events)
        store.add_captures(captures)

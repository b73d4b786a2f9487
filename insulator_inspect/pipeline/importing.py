"""Brings another report's register into a store, as the union of their events and of what those refer to."""

import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..io.grading_rules import read_grading_rule
from ..store.database import Store
from ..store.events import Change, Entry, EventLog, Values, create_event, create_undo_event
from ..store.observations import create_placeholder_result
from ..store.register import Register, is_previous_flight
from ..store.schema import Capture
from ..structures.results import CONCLUSIVE_STATUSES
from ..utils.errors import InputError
from .concurrent_events import contest_dismissals, merge_duplicate_defects
from .crops import list_kept_thumbnails


def _describe_inspected_towers(source: Store, register: Register) -> list[dict[str, Any]]:
    """Return what a comparison needs besides the register: the inspected towers, with their unreviewed detections."""
    results = register.iterate_results(source)
    names = dict.fromkeys(result["tower"] for result in results if result["review"]["status"] in CONCLUSIVE_STATUSES)
    return [
        dict(
            tower=name and register.towers.towers[name],
            unreviewed={
                defect.id: defect.label
                for defect in register.list_tower_defects(name)
                if defect.status == "unreviewed" and defect.observations[0].box["is_counted"]
            },
        )
        for name in names
    ]


def _iterate_thumbnails(source: Store, register: Register, stored_names: set[str]) -> Iterator[tuple[str, str, bytes]]:
    names = source.read_thumbnail_keys() | list_kept_thumbnails(register)  # an older report has them only as files
    for name, image_key in names.items():
        if name not in stored_names and register.log.has_image(image_key) and (data := source.read_thumbnail(name)):
            yield name, image_key, data


def _list_known_ids(log: EventLog, report_name: str) -> set[str]:
    """Return the events that stay in effect if the imports of all reports except ``report_name`` are revoked."""
    imports = (entry for entry in log.list_imports() if entry.change.value["report"] == report_name)
    own_ids = {event.id for event in log.events.values() if not event.is_imported}
    return own_ids.union(*(change.value["event_ids"] for event, change in imports if event.id in own_ids))


def import_report(store: Store, source: Store, is_previous: bool, author: str) -> int:
    """Add the events of ``source`` to ``store``, atomically. Importing an unchanged source again adds nothing.

    Args:
        store: The report that receives the events.
        source: The other report, which is not modified.
        is_previous: Whether ``source`` is an earlier flight, with which the exports compare this one.
        author: Who imports it.

    Returns:
        The number of events that were not in effect in ``store`` before.
    """
    with source.open_transaction():  # its results are read twice, and an inspection may be adding to them
        register = Register(source)
        inspected_towers = _describe_inspected_towers(source, register) if is_previous else []
    log = EventLog(store.read_events())
    events = [event for event in register.log.events.values() if event.id in register.log.visible_ids]
    value: dict[str, Any] = dict(
        report=source.directory.resolve().name,
        flight=register.flight.name,
        created=register.flight.created,
        start_time=source.read_time_range()[0],
        is_previous=is_previous,
        into_flight_id=store.read_flight().id,
        event_ids=[event.id for event in events if not event.is_imported],
        inspected_towers=inspected_towers,
    )
    new_count = sum(event.id not in log.visible_ids and event.type != "import" for event in events)
    if is_previous:
        imports = (entry for entry in reversed(log.list_imports()) if entry.change.subject == register.flight.id)
        latest: dict[str, Any] = next(
            (entry.change.value for entry in imports if is_previous_flight(entry, value["into_flight_id"])), {}
        )
        is_needed = json.dumps(value | dict(report="")) != json.dumps(latest | dict(report=""))
    else:
        is_needed = not _list_known_ids(log, value["report"]).issuperset(value["event_ids"])
    captures = {
        key: register.create_capture(key) or capture
        for key, capture in register.captures.items()
        if register.log.has_image(key)
    }
    confirmed_keys = {
        item.image_key
        for defect in register.defects.values()
        if defect.state == "confirmed"
        for item in defect.observations
    }
    for key in confirmed_keys - register.captures.keys() - register.boxes.images.keys():
        # An earlier release kept no record of a pruned image, whose defects would count as those of ``store``'s flight.
        captures[key] = Capture(register.flight.id, "", None, create_placeholder_result())
    with store.open_transaction():
        if is_needed:
            store.add_events(event._replace(is_imported=True) for event in events)
            store.add_events([create_event("import", author, [Change("import", register.flight.id, value, [])])])
        if is_previous and store.read_grading_rule() == read_grading_rule() != register.grading_rule:
            store.write_grading_rule(register.grading_rule)
        store.add_aliases(source.read_aliases())
        store.add_captures(captures)
        store.add_thumbnails(_iterate_thumbnails(source, register, set(store.read_thumbnail_keys())))
        contest_dismissals(store, log, register.log)
        merge_duplicate_defects(store, log, register.log, is_previous, author)
        store.mark_exported(None)
    return new_count


def check_earlier_flight(source: Store, directory: Path, capture_times: Iterable[str]) -> None:
    """Raise if ``source`` is later than all ``capture_times`` of the flight of ``directory``, or is that report."""
    if source.directory.resolve() == directory.resolve():
        raise InputError(f"--previous {source.directory}: is this report; give the report of an earlier flight")
    start_time, latest_time = (source.read_time_range()[0] or "")[:19], ""  # local times, since most have no offset
    for time in capture_times if start_time else ():
        if (latest_time := max(latest_time, time[:19])) >= start_time:
            return
    if latest_time:
        raise InputError(
            f"--previous {source.directory}: its first image is of {start_time}, after this flight's last one of "
            f"{latest_time}; give an earlier report or, if a camera's clock was wrong, use insulator-review --import"
        )


def describe_import(entry: Entry) -> dict[str, Any]:
    """Return an element of ``imports`` in summary.json."""
    fields = {key: entry.change.value[key] for key in ("report", "flight", "is_previous")}
    return dict(id=entry.event.id, **fields, author=entry.event.author, time=entry.event.time)


def _detach_from_revoked_defects(register: Register) -> Values:
    """Return the values that keep this report's merges, and its edits and closures under a revoked ID."""
    log, successor_ids = register.log, dict[str, str]()
    values: Values = {}
    for defect_id in log.list_subjects("merged_into"):
        for revoked_id in filter(None, log.get_values("merged_into", defect_id)):
            if revoked_id in register.boxes.recorded_ids or defect_id not in register.boxes.recorded_ids:
                continue
            successor_id = successor_ids.setdefault(revoked_id, defect_id)
            if successor_id != defect_id:  # the successor keeps its link, which applies again after another import
                values["merged_into", defect_id] = successor_id
            for field in ("priority", "comment"):
                heads = log.get_heads(field, [successor_id, revoked_id])
                if heads and all(
                    head.change.subject == revoked_id for head in heads
                ):  # they were edited after the merge
                    values[field, successor_id] = heads[-1].change.value
            for _, change in log.get_heads("closure", [successor_id, revoked_id]):
                if change.subject == revoked_id and (not change.value or successor_id in change.value["covered_ids"]):
                    values["closure", successor_id] = change.value
    return values


def _are_of_one_report(imports: list[Entry]) -> bool:
    """Copies have one flight ID, but only the imports of one copy each list all the events of the one before."""
    id_sets = sorted((set(entry.change.value["event_ids"]) for entry in imports), key=len)
    is_chain = all(earlier <= later for earlier, later in pairwise(id_sets))
    return is_chain and len({entry.change.subject for entry in imports}) == 1


def revoke_import(store: Store, name: str, author: str) -> None:
    """Cancel the imports of the report that ``name`` identifies: its directory, its flight, or the ID of one import."""
    imports = EventLog(store.read_events()).list_imports()
    matches = [
        entry
        for entry in imports
        if name in (entry.event.id, entry.change.value["flight"]) or Path(name).name == entry.change.value["report"]
    ]
    if not _are_of_one_report(matches):
        choices = "; ".join(f"{entry.event.id} ({entry.change.value['report']})" for entry in matches or imports)
        reason = "matches several reports" if matches else "matches no import"
        raise InputError(
            f"--revoke {name}: {reason}; "
            + (f"give one of these IDs: {choices}" if choices else "this report has none")
        )
    with store.open_transaction():
        store.add_events([create_undo_event("revoke", author, (entry.event.id for entry in matches))])
        register = Register(store)
        if values := _detach_from_revoked_defects(register):
            store.add_events([create_event("revoke", author, register.log.create_changes(values, {}))])

"""Reconciles the events that two reports made independently about one defect, but under different keys.

Their union has no conflict, and would double or drop the defect. Only the import can tell that they are concurrent.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..geometry.assignment import assign_greedily
from ..store.database import Store
from ..store.events import Change, Event, EventLog, create_event
from ..store.observations import SNAPSHOT_KEY_PREFIX
from ..store.register import Register
from ..structures.box_ops import compute_iou
from ..structures.defects import Annotation

MIN_DUPLICATE_IOU = 0.5  # adjacent discs overlap less


def _is_confirmed_defect(box: Annotation | None) -> bool:
    return box is not None and (box["state"], box["role"]) == ("confirmed", "defect")


def _group_exclusive_boxes(log: EventLog, other_log: EventLog) -> dict[tuple[str, str], list[Annotation]]:
    """Return the confirmed defect boxes of ``log`` that ``other_log`` lacks, by image key and class."""
    groups = defaultdict(list)
    for subject in log.list_subjects("box"):
        if not subject.startswith(SNAPSHOT_KEY_PREFIX) and not other_log.get_values("box", subject):
            for box in filter(_is_confirmed_defect, log.get_values("box", subject)):
                groups[subject.partition("/")[0], box["label"]].append(box)
    return groups


def _iterate_duplicate_ids(log: EventLog, source_log: EventLog) -> Iterator[tuple[str, str]]:
    """Yield pairs of a defect ID of ``source_log`` and one of ``log``."""
    groups, source_groups = _group_exclusive_boxes(log, source_log), _group_exclusive_boxes(source_log, log)
    for key in sorted(groups.keys() & source_groups.keys()):
        boxes, source_boxes = groups[key], source_groups[key]
        ious = compute_iou(np.array([box["xyxy"] for box in source_boxes]), np.array([box["xyxy"] for box in boxes]))
        for row, column in assign_greedily(ious * (ious >= MIN_DUPLICATE_IOU)).items():
            yield source_boxes[row]["defect_id"] or "", boxes[column]["defect_id"] or ""


def merge_duplicate_defects(store: Store, log: EventLog, source_log: EventLog, is_previous: bool, author: str) -> None:
    """Store a merge for each defect that an import has doubled, since it was drawn twice or detected by two models.

    Args:
        store: The report, with the imported events.
        log: Its events before the import.
        source_log: The events of the imported report.
        is_previous: Whether that is an earlier flight, whose ID is then kept. Otherwise the lower ID is, so that two
            copies that import each other agree.
        author: Who imports it.
    """
    if not (id_pairs := list(_iterate_duplicate_ids(log, source_log))):
        return
    register = Register(store)
    for id_pair in id_pairs:
        root_ids = [register.get_root_id(defect_id) for defect_id in id_pair]
        kept_id, merged_id = root_ids if is_previous else sorted(root_ids)
        if kept_id != merged_id:
            changes = register.log.create_changes({("merged_into", merged_id): kept_id}, {})
            event = create_event("merge", author, changes)
            store.add_events([event])
            register.apply_event(event)


def _find_exclusive_edits(log: EventLog, other_log: EventLog) -> dict[str, Event]:
    """Return, by defect ID, the priority, comment and repair events of ``log`` that ``other_log`` lacks."""
    return {
        defect_id: event
        for field in ("priority", "comment", "closure")
        for event, (_, defect_id, value, _) in log.iterate_history(field, log.list_subjects(field))
        if value and event.id not in other_log.visible_ids and (field != "closure" or value["reason"] == "repaired")
    }


def _iterate_contested_boxes(log: EventLog, other_log: EventLog) -> Iterator[tuple[Event, Change]]:
    """Yield each edit in ``log`` with a confirmed box of its defect that ``other_log`` has rejected concurrently."""
    edits = _find_exclusive_edits(log, other_log)
    for subject in log.list_subjects("box"):
        for box in filter(_is_confirmed_defect, log.get_values("box", subject)):
            other_heads = other_log.get_heads("box", [subject]) if box["defect_id"] in edits else []
            if any(
                event.id not in log.visible_ids and not _is_confirmed_defect(change.value)
                for event, change in other_heads
            ):
                yield edits[box["defect_id"]], Change("box", subject, box, [])


def contest_dismissals(store: Store, log: EventLog, source_log: EventLog) -> None:
    """Keep a defect that one report dismissed while the other edited or repaired it, and make that a conflict.

    Its boxes are confirmed again in the name of the edit's author, by an event that supersedes nothing. The arguments
    are those of ``merge_duplicate_defects``.
    """
    contested_boxes = [*_iterate_contested_boxes(log, source_log), *_iterate_contested_boxes(source_log, log)]
    if not contested_boxes:
        return
    register, changes = Register(store), defaultdict[tuple[str, str], list[Change]](list)
    for edit, change in contested_boxes:
        defect = register.find_defect(change.value["defect_id"])
        if defect is None or defect.state != "confirmed":
            changes[edit.author, change.value["defect_id"]].append(change)
    store.add_events(create_event("decide", author, group) for (author, _), group in changes.items())

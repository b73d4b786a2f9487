"""Merges the defects that two reports confirmed independently at one location of one image.

A box that was drawn in two copies, or detected by two models, has two IDs, so the union of the events lists it twice.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..geometry.assignment import assign_greedily
from ..store.database import Store
from ..store.events import EventLog, create_event
from ..store.observations import SNAPSHOT_KEY_PREFIX
from ..store.register import Register
from ..structures.box_ops import compute_iou
from ..structures.defects import Annotation

MIN_DUPLICATE_IOU = 0.5  # adjacent discs overlap less


def _group_exclusive_boxes(log: EventLog, other_log: EventLog) -> dict[tuple[str, str], list[Annotation]]:
    """Return the confirmed defect boxes of ``log`` that ``other_log`` lacks, by image key and class."""
    groups = defaultdict(list)
    for subject in log.list_subjects("box"):
        if not subject.startswith(SNAPSHOT_KEY_PREFIX) and not other_log.get_values("box", subject):
            for box in filter(None, log.get_values("box", subject)):
                if (box["state"], box["role"]) == ("confirmed", "defect"):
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
    """Store a merge for each defect that an import has doubled.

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

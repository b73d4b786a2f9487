"""Events in words: a defect's history, and the alternatives of a conflict."""

from typing import Any

from ..report.formatting import format_image_name
from ..store.events import Change, Entry
from ..store.register import DEFECT_FIELDS, Register
from ..structures.defects import Defect

MAX_HISTORY_LENGTH = 100


def _describe_change(register: Register, change: Change, shows_corners: bool) -> str:
    value = change.value
    match change.field:
        case "box" if value:
            name = format_image_name(register.boxes.get_image(change.subject.partition("/")[0]))
            corners = f", at {' '.join(f'{corner:.0f}' for corner in value['xyxy'])}" if shows_corners else ""
            return f"{value['label']} {value['state']} in {name}{corners}"
        case "box":
            return "box deleted"
        case "closure" if value:
            text = f"repaired on {value['date']}" if value["reason"] == "repaired" else "closed as a mistake"
            return f"{text}: {value['note']}" if value["note"] else text
        case "closure":
            return "reopened"
        case "merged_into":
            return f"{change.subject} merged into {value}" if value else f"{change.subject} is a separate defect"
        case "placement" if value:
            return ", ".join(
                f"{key.replace('_', ' ')}: {'chosen' if key == 'view' else item}" for key, item in value.items()
            )
        case "tower":
            return f"image moved to {value[0]}" if value else "image returned to the tower at its position"
    return f"{change.field}: {value or 'none'}"


def describe_entry(register: Register, entry: Entry, shows_corners: bool = False) -> dict[str, Any]:
    """Return who did what, and when."""
    event, change = entry
    return dict(
        event_id=event.id, author=event.author, time=event.time, text=_describe_change(register, change, shows_corners)
    )


def list_history(register: Register, defect: Defect) -> list[dict[str, Any]]:
    """Return the latest events about ``defect``, the oldest first. A decision about a track is listed once."""
    subjects = (f"{item.image_key}/{item.box['id']}" for item in defect.observations)
    entries = [
        Entry(event, change)
        for event, change in register.log.iterate_history("box", subjects)
        if not change.value or not (change.value["is_propagated"] or change.value["state"] == "unreviewed")
    ]
    for field in DEFECT_FIELDS:
        entries += register.log.iterate_history(field, defect.member_ids)
    entries.sort(key=lambda entry: entry.event.time)
    return [describe_entry(register, entry) for entry in entries[-MAX_HISTORY_LENGTH:]]

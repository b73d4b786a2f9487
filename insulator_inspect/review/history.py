"""Events in words: a defect's history, and the alternatives of a conflict."""

from typing import Any

from ..store.events import Change, Entry
from ..store.register import DEFECT_FIELDS, Register
from ..structures.defects import Defect

MAX_HISTORY_LENGTH = 100


def _describe_change(change: Change) -> str:
    value = change.value
    match change.field:
        case "box" if value:
            corners = ", ".join(f"{corner:.0f}" for corner in value["xyxy"])
            return f"{value['label']} {value['state']}, box {corners}"
        case "box":
            return "box deleted"
        case "closure" if value:
            text = f"repaired on {value['date']}" if value["reason"] == "repaired" else "closed as a mistake"
            return f"{text}: {value['note']}" if value["note"] else text
        case "closure":
            return "reopened"
        case "merged_into":
            return f"{change.subject} merged into {value}" if value else f"{change.subject} split off"
        case "tower":
            return f"image moved to {value[0]}" if value else "image returned to the tower at its position"
    return f"{change.field}: {value or 'none'}"


def describe_entry(entry: Entry) -> dict[str, Any]:
    """Return who did what, and when."""
    event, change = entry
    return dict(event_id=event.id, author=event.author, time=event.time, text=_describe_change(change))


def list_history(register: Register, defect: Defect) -> list[dict[str, Any]]:
    """Return the latest events about ``defect``, the oldest first. A decision about a track is listed once."""
    subjects = (f"{item.image_key}/{item.box['id']}" for item in defect.observations)
    entries = [
        entry
        for entry in register.log.iterate_history("box", subjects)
        if not (entry.change.value or {}).get("is_propagated")
    ]
    for field in DEFECT_FIELDS:
        entries += register.log.iterate_history(field, defect.member_ids)
    return list(map(describe_entry, sorted(entries, key=lambda entry: entry.event.time)[-MAX_HISTORY_LENGTH:]))

"""The values of the events that close a defect or open it again."""

from collections.abc import Sequence
from datetime import date
from typing import Literal

from ..io.repair_records import RepairRecord
from ..structures.defects import Closure, Defect
from ..utils.errors import InputError
from .database import Store
from .events import Change, create_event
from .register import Register, is_captured_after


def create_closure(defect: Defect, reason: Literal["repaired", "mistake"], day: date, note: str) -> Closure:
    """Return the record that closes ``defect``.

    A repair does not cover an image of a later day, so the defect then stays open and is put to the reviewer. It does
    when the reviewer answers that question by closing the defect again.
    """
    if defect.state != "confirmed":
        raise InputError(f"{defect.id} is {defect.status}, and only a confirmed defect can be closed")
    if day > date.today():
        raise InputError(f"the date {day} of {defect.id} is in the future")
    later_ids = {
        item.box["defect_id"]
        for item in defect.observations
        if reason == "repaired" and is_captured_after(item, day.isoformat(), default=False)
    }
    covered_ids = [member_id for member_id in defect.member_ids if member_id not in later_ids]
    return Closure(reason=reason, date=day.isoformat(), note=note.strip(), covered_ids=covered_ids)


def record_repairs(store: Store, records: Sequence[RepairRecord], author: str) -> tuple[int, int]:
    """Close the defects of ``records`` as repaired: all of them or, if one is invalid, none.

    A repair that the log already has is skipped, even if its defect was reopened, so a growing file can be given again.

    Returns:
        The numbers of recorded and of skipped repairs.
    """
    register, latest_records = Register(store), dict[str, RepairRecord]()
    for record in records:
        if not (defect := register.find_defect(record.defect_id)):
            raise InputError(
                f"{record.location}: this report has no defect {record.defect_id!r}; correct or remove the row"
            )
        if defect.id not in latest_records or record.day > latest_records[defect.id].day:
            latest_records[defect.id] = record
    events = []
    for defect_id, record in latest_records.items():
        defect = register.defects[defect_id]
        closures = filter(
            None, (entry.change.value for entry in register.log.iterate_history("closure", defect.member_ids))
        )
        if ("repaired", record.day.isoformat()) in ((closure["reason"], closure["date"]) for closure in closures):
            continue
        try:
            closure = create_closure(defect, "repaired", record.day, record.note)
        except InputError as error:
            raise InputError(f"{record.location}: {error}; correct or remove the row") from error
        head_ids = [head.event.id for head in register.log.get_heads("closure", defect.member_ids)]
        events.append(create_event("close", author, [Change("closure", defect.id, closure, head_ids)]))
    store.add_events(events)
    return len(events), len(records) - len(events)

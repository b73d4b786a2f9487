"""revisit.csv: the open defects and the towers that this flight did not check, and that are to be flown again."""

from collections.abc import Iterator
from typing import Any, TextIO

from .csv_files import write_csv
from .placement_text import POSITION_COLUMNS, create_position_fields
from .summary import ReportContents

_COLUMNS = (
    "tower",
    "latitude",
    "longitude",
    "reason",
    "defect_id",
    "label",
    "priority",
    "last_seen",
    *POSITION_COLUMNS,
)
_UNCHECKED_CHANGES = ("not_photographed", "no_usable_image")


def _iterate_rows(contents: ReportContents) -> Iterator[dict[str, Any]]:
    register, listed_names = contents.register, set()
    towers = {tower["name"]: tower for tower in contents.summary["towers"]}
    for change in contents.changes:
        defect = register.defects.get(change.get("previous_defect_id", ""))
        if defect and defect.status == "open" and change["change"] in _UNCHECKED_CHANGES:
            tower = towers.get(defect.tower, {})
            reason = "view_unknown" if change["spot_in_view"] == "unknown" else change["change"]
            row = dict(
                tower=defect.tower, latitude=tower.get("latitude"), longitude=tower.get("longitude"), reason=reason
            )
            row.update(defect_id=defect.id, label=defect.label, priority=defect.priority, last_seen=defect.last_seen)
            listed_names.add(defect.tower)
            yield row | create_position_fields(defect)
    for name, tower in towers.items():
        if tower["coverage"] != "inspected" and name not in listed_names:
            yield dict(tower=name, latitude=tower["latitude"], longitude=tower["longitude"], reason=tower["coverage"])


def write_revisit_csv(contents: ReportContents, file: TextIO) -> None:
    """Write a row for each unchecked open defect, and for each other tower without a usable image."""
    write_csv(file, _COLUMNS, _iterate_rows(contents))

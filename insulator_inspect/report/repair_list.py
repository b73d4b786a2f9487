"""The repair list: the confirmed defects by tower, as CSV, GeoJSON and KML."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from ..defects.grouping import Defect
from .csv_files import flatten_tower_attributes, list_tower_columns, write_csv
from .gis import Feature, write_geojson, write_kml
from .summary import ReportContents, group_by_tower

_COLUMNS = (
    *("tower", "defect_id", "label", "priority", "comment", "capture_time", "latitude", "longitude", "position_of"),
    *("path", "frame", "time_s", "insulator", "crop", "observations", "unreviewed_at_tower"),
)
_COMPARISON_COLUMNS = ("change", "previous_defect_id")
_DESCRIPTION = "Confirmed defects only. Each point is the tower's position, or that of the first image of a site."
_PRIORITY_COLORS = dict(high="#b3261e", medium="#e08600", low="#14539a", none="#586374")


class TowerRepairs(NamedTuple):
    """The confirmed defects of one tower, each with its row of the repair list.

    Attributes:
        tower: The tower's entry in summary.json, or None for images without a position.
        repairs: The defects and their rows, by priority.
        unreviewed_count: The number of the tower's detections that are still to be reviewed.
    """

    tower: dict[str, Any] | None
    repairs: list[tuple[Defect, dict[str, Any]]]
    unreviewed_count: int


def _create_row(defect: Defect, tower: dict[str, Any] | None) -> dict[str, Any]:
    _, image, box = defect.observations[0]
    row = dict.fromkeys(_COLUMNS) | {
        key: image.get(key) for key in ("tower", "capture_time", "path", "frame", "time_s")
    }
    row.update(defect_id=defect.id, label=defect.label, priority=defect.priority, comment=defect.comment)
    row.update(insulator=box["insulator_number"], crop=box.get("crop"))
    row.update(observations=sum(observation.box["state"] != "dismissed" for observation in defect.observations))
    if tower:
        row.update(latitude=tower["latitude"], longitude=tower["longitude"])
        row.update(flatten_tower_attributes(tower["attributes"]), position_of="tower" if tower["listed"] else "site")
    return row


def iterate_tower_repairs(contents: ReportContents) -> Iterator[TowerRepairs]:
    """Yield each tower that has a confirmed defect, the most urgent first."""
    groups = group_by_tower(contents.defects)
    changes = {change.current.id: change for change in contents.changes if change.current}
    for tower in [*contents.summary["towers"], None]:
        defects = groups[tower and tower["name"]]
        unreviewed_count = sum(defect.state == "unreviewed" for defect in defects)
        repairs = [(defect, _create_row(defect, tower)) for defect in defects if defect.state == "confirmed"]
        for defect, row in repairs:
            row.update(unreviewed_at_tower=unreviewed_count)
            if change := changes.get(defect.id):
                row.update(change=change.change, previous_defect_id=change.previous and change.previous.id)
        if repairs:
            yield TowerRepairs(tower, repairs, unreviewed_count)


def _iterate_rows(contents: ReportContents) -> Iterator[dict[str, Any]]:
    return (row for group in iterate_tower_repairs(contents) for _, row in group.repairs)


def _iterate_features(contents: ReportContents) -> Iterator[Feature]:
    for row in _iterate_rows(contents):
        name = " ".join(filter(None, (row["tower"], row["label"], row["defect_id"])))
        coordinates = None if row["latitude"] is None else (row["longitude"], row["latitude"])
        yield Feature(name, row["priority"] or "none", coordinates, row)


def write_repairs_csv(contents: ReportContents, file: TextIO) -> None:
    """Write repairs.csv."""
    write_csv(file, [*_COLUMNS, *_COMPARISON_COLUMNS, *list_tower_columns(contents.summary)], _iterate_rows(contents))


def write_repairs_geojson(contents: ReportContents, file: TextIO) -> None:
    """Write repairs.geojson."""
    write_geojson(file, _iterate_features(contents), _DESCRIPTION, contents.summary)


def write_repairs_kml(contents: ReportContents, file: TextIO) -> None:
    """Write repairs.kml."""
    write_kml(file, _iterate_features(contents), _DESCRIPTION, contents.summary, _PRIORITY_COLORS)

"""The repair list, which is the open defects by tower, as CSV, GeoJSON and KML; and the list of all confirmed ones."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from ..structures.defects import PRIORITIES, Defect
from .csv_files import flatten_tower_attributes, list_tower_columns, write_csv
from .gis import Feature, write_geojson, write_kml
from .placement_text import PLACEMENT_COLUMNS, POSITION_COLUMNS, create_placement_fields, create_position_fields
from .summary import ReportContents

_COLUMNS = (
    *("tower", "defect_id", "label", "priority", "comment", "capture_time", "latitude", "longitude", "position_of"),
    *("path", "frame", "time_s", "insulator", "crop", "observations", "unreviewed_at_tower"),
)
_COMPARISON_COLUMNS = ("change", "previous_defect_id", "spot_in_view")
_HISTORY_COLUMNS = ("flight", "last_seen", "last_seen_flight", "merged_ids", "question")
_REGISTER_COLUMNS = (
    *(
        "tower",
        "defect_id",
        "label",
        "status",
        "closed_on",
        "closure_note",
        "priority",
        "comment",
        "latitude",
        "longitude",
    ),
    *("path", "frame", "capture_time", *_HISTORY_COLUMNS, *POSITION_COLUMNS),
)
_DESCRIPTION = (
    "Open defects only. A point is the defect's own position where it has defect_latitude, "
    "and otherwise the tower's, or that of the first image of a site."
)
_PRIORITY_COLORS = dict(high="#b3261e", medium="#e08600", low="#14539a", none="#586374")


class TowerRepairs(NamedTuple):
    """The open defects of one tower, each with its row of the repair list.

    Attributes:
        tower: The tower's entry in summary.json, or None for images without a position.
        repairs: The defects and their rows, by priority.
        unreviewed_count: The number of the tower's detections that are still to be reviewed.
    """

    tower: dict[str, Any] | None
    repairs: list[tuple[Defect, dict[str, Any]]]
    unreviewed_count: int


def _create_row(contents: ReportContents, defect: Defect) -> dict[str, Any]:
    register, (image_key, image, box, _) = contents.register, defect.observations[0]
    row = dict.fromkeys(_COLUMNS) | {key: image.get(key) for key in ("capture_time", "path", "frame", "time_s")}
    row.update(
        tower=defect.tower, defect_id=defect.id, label=defect.label, priority=defect.priority, comment=defect.comment
    )
    row.update(insulator=box["insulator_number"], crop=box.get("crop"), observations=defect.observation_count)
    row.update(
        flight=register.get_flight(image_key).name,
        last_seen=defect.last_seen,
        last_seen_flight=register.get_last_flight(defect).name,
    )
    row.update(merged_ids=" ".join(defect.member_ids[1:]), question=contents.questions.get(defect.id))
    row.update(create_position_fields(defect))
    if placement := contents.placements.get(defect.id):
        row.update(create_placement_fields(placement, register.grading_rule.name))
    if defect.tower:
        tower = register.towers.towers[defect.tower]
        row.update(latitude=tower.latitude, longitude=tower.longitude, position_of="tower" if tower.listed else "site")
        row.update(flatten_tower_attributes(dict(tower.attributes)))
    return row


def _rank_defect(defect: Defect) -> tuple[Any, ...]:
    _, image, box, _ = defect.observations[0]
    return (*PRIORITIES, None).index(defect.priority), image["path"], image.get("frame", 0), box["number"], defect.id


def _sort_by_string(contents: ReportContents, defects: list[Defect]) -> list[Defect]:
    """Keep the defects of one string together, and order the strings by their most urgent defect."""
    placements, strings = contents.placements, dict[str, list[Defect]]()
    for defect in sorted(
        defects, key=lambda defect: _rank_defect(defect._replace(priority=placements[defect.id].priority))
    ):
        strings.setdefault(placements[defect.id].string, []).append(defect)
    return [defect for members in strings.values() for defect in members]


def iterate_tower_repairs(contents: ReportContents) -> Iterator[TowerRepairs]:
    """Yield each tower that has an open defect, the most urgent first."""
    changes = {row.get("defect_id") or row.get("previous_defect_id"): row for row in contents.changes}
    for tower in (row.fields for row in contents.tower_rows if row.open_defects):
        defects, unreviewed_count = contents.register.list_tower_defects(tower["name"]), tower["unreviewed_detections"]
        open_defects = _sort_by_string(contents, [defect for defect in defects if defect.status == "open"])
        repairs = [(defect, _create_row(contents, defect)) for defect in open_defects]
        for defect, row in repairs:
            row.update(unreviewed_at_tower=unreviewed_count)
            if change := changes.get(defect.id):
                row.update({column: change.get(column) for column in _COMPARISON_COLUMNS})
        yield TowerRepairs(None if tower["name"] is None else tower, repairs, unreviewed_count)


def _iterate_rows(contents: ReportContents) -> Iterator[dict[str, Any]]:
    return (row for group in iterate_tower_repairs(contents) for _, row in group.repairs)


def _iterate_features(contents: ReportContents) -> Iterator[Feature]:
    for row in _iterate_rows(contents):
        name = " ".join(filter(None, (row["tower"], row["label"], row["defect_id"])))
        coordinates = None if row["latitude"] is None else (row["longitude"], row["latitude"])
        if row["defect_latitude"] is not None:
            coordinates = row["defect_longitude"], row["defect_latitude"]
        yield Feature(name, row["priority"] or row["suggested_priority"] or "none", coordinates, row)


def write_repairs_csv(contents: ReportContents, file: TextIO) -> None:
    """Write repairs.csv."""
    write_csv(
        file,
        [
            *_COLUMNS,
            *_COMPARISON_COLUMNS,
            *_HISTORY_COLUMNS,
            *POSITION_COLUMNS,
            *PLACEMENT_COLUMNS,
            *list_tower_columns(contents.summary),
        ],
        _iterate_rows(contents),
    )


def write_repairs_geojson(contents: ReportContents, file: TextIO) -> None:
    """Write repairs.geojson."""
    write_geojson(file, _iterate_features(contents), _DESCRIPTION, contents.summary)


def write_repairs_kml(contents: ReportContents, file: TextIO) -> None:
    """Write repairs.kml."""
    write_kml(file, _iterate_features(contents), _DESCRIPTION, contents.summary, _PRIORITY_COLORS)


def write_register_csv(contents: ReportContents, file: TextIO) -> None:
    """Write register.csv, with a row for each defect that is open or closed."""
    defects, rows = (defect for defect in contents.register.defects.values() if defect.state == "confirmed"), []
    for defect in sorted(defects, key=lambda defect: (defect.tower is None, defect.tower or "", _rank_defect(defect))):
        closure_fields = (
            dict(closed_on=defect.closure["date"], closure_note=defect.closure["note"]) if defect.closure else {}
        )
        rows.append(_create_row(contents, defect) | closure_fields | dict(status=defect.status))
    write_csv(file, _REGISTER_COLUMNS, rows)

"""The CSV files of images, of defect boxes, and of the changes since the earlier flights."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TextIO

from ..io.tables import escape_formula
from ..store.register import Register
from ..structures.results import InspectionResult
from .placement_text import POSITION_COLUMNS, create_position_fields
from .summary import ReportContents, get_box_tower, list_active_boxes

_LOCATION_COLUMNS = ("path", "frame", "time_s", "tower", "tower_distance_m", "latitude", "longitude")
# Later columns follow those of version 1, so that a spreadsheet that refers to those by position keeps working.
_CAPTURE_COLUMNS = ("capture_time", "position_of", "camera_latitude", "camera_longitude", "content_id")
_CORNER_COLUMNS = ("x1", "y1", "x2", "y2")


def flatten_tower_attributes(attributes: dict[str, str]) -> dict[str, str]:
    """Prefix the tower list's headings, so that they cannot collide with the report's own."""
    return {f"tower.{heading}": value for heading, value in attributes.items()}


def list_tower_columns(summary: dict[str, Any]) -> list[str]:
    """Return the prefixed headings of the tower list."""
    columns = (column for tower in summary["towers"] for column in flatten_tower_attributes(tower["attributes"]))
    return list(dict.fromkeys(columns))


def format_thresholds(thresholds: dict[str, float]) -> str:
    """Return, for example, "broken 0.25; insulator 0.5"."""
    return "; ".join(f"{name} {score:g}" for name, score in thresholds.items())


def format_csv_rows(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield the header and each of ``rows`` for a spreadsheet. A missing key is empty, and text is never a formula."""
    buffer = io.StringIO("\ufeff", newline="")  # without it, Excel does not take the file for UTF-8
    buffer.seek(0, io.SEEK_END)
    writer = csv.writer(buffer)
    cell_rows = ([escape_formula(c) if isinstance(c, str) else c for c in map(row.get, columns)] for row in rows)
    for cells in chain([columns], cell_rows):
        writer.writerow(cells)
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    """Write ``rows`` as ``format_csv_rows`` formats them."""
    file.writelines(format_csv_rows(columns, rows))


def count_boxes(result: InspectionResult) -> dict[str, Any]:
    """Return the numbers of an image's defect boxes. An image that could not be read has None, not zeros."""
    states = [box["state"] for box in list_active_boxes(result, "defect")]
    counts = dict(defects=len(states), confirmed=states.count("confirmed"), unreviewed=states.count("unreviewed"))
    return dict.fromkeys(counts) if "error" in result else counts


def _create_image_row(result: InspectionResult) -> dict[str, Any]:
    row = result | count_boxes(result) | flatten_tower_attributes(result.get("tower_attributes", {}))
    return row | dict(
        status=result["review"]["status"],
        model_status=result["status"],
        fully_checked=int(result["review"]["is_fully_checked"]),
        insulators=None if "error" in result else len(list_active_boxes(result, "insulator")),
        thresholds=format_thresholds(result["thresholds"]),
    )


def write_images_csv(contents: ReportContents, file: TextIO) -> None:
    """Write photos.csv, with a row for each line of detections.jsonl."""
    columns = [*_LOCATION_COLUMNS, "status", "defects", "insulators", "error", "model_sha256", "thresholds"]
    columns += ["end_time_s", *_CAPTURE_COLUMNS, "confirmed", "unreviewed", "fully_checked", "model_status"]
    rows = map(_create_image_row, contents.results)
    write_csv(file, columns + list_tower_columns(contents.summary), rows)


def _iterate_defect_rows(register: Register, result: InspectionResult) -> Iterator[dict[str, Any]]:
    for box in result["review"]["boxes"]:
        if box["role"] == "defect":
            defect, name = register.get_defect(box), get_box_tower(register, result, box)
            row = result | box | dict(zip(_CORNER_COLUMNS, box["xyxy"], strict=True)) | create_position_fields(defect)
            row |= flatten_tower_attributes(dict(register.towers.towers[name].attributes) if name else {})
            row |= dict(tower=name, tower_distance_m=None) if name != result["tower"] else {}
            if association := defect.association:
                row.update(view_count=association["view_count"], all_views_score=association["score"])
            threshold = result["thresholds"].get(box["label"])
            yield row | dict(confidence=box["score"], threshold=threshold, insulator=box["insulator_number"])


def format_defect_rows(contents: ReportContents) -> Iterator[str]:
    """Yield the header of defects.csv, and a row for each defect box in the order of ``contents.results``."""
    columns = [*_LOCATION_COLUMNS, "label", "confidence", *_CORNER_COLUMNS, "insulator", "crop", "model_sha256"]
    columns += ["threshold", *_CAPTURE_COLUMNS, "state", "defect_id", "number"]
    columns += [*POSITION_COLUMNS, "view_count", "all_views_score"]
    rows = (row for result in contents.results for row in _iterate_defect_rows(contents.register, result))
    return format_csv_rows(columns + list_tower_columns(contents.summary), rows)


def write_defects_csv(contents: ReportContents, file: TextIO) -> None:
    """Write defects.csv. ``insulator`` and ``number`` are as the page shows them."""
    file.writelines(format_defect_rows(contents))


def write_changes_csv(contents: ReportContents, file: TextIO) -> None:
    """Write changes.csv, with a row for each defect of either flight and each tower that was not inspected again."""
    columns = ["tower", "change", "label", "defect_id", "state"]
    columns += ["previous_defect_id", "previous_state", "previous_priority", "previous_comment", "spot_in_view"]
    write_csv(file, columns, contents.changes)

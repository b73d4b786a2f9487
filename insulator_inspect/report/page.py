"""report.html: the template with its style and scripts, and the results as JSON for the scripts to draw."""

import gzip
import io
import json
from base64 import b64encode
from typing import Any, TextIO

from ..store.register import Register
from ..structures.results import CONCLUSIVE_STATUSES, STATUSES, InspectionResult, ReviewedBox
from .csv_files import format_defect_rows
from .formatting import (
    describe_change,
    describe_closure,
    describe_model_scope,
    format_coverage_lines,
    format_image_name,
    format_review_lines,
    get_status_style,
)
from .markup import read_asset
from .placement_text import describe_priority
from .summary import ReportContents, get_box_tower
from .tower_table import RANKING_KEYS

_MODULE_NAMES = ("data", "elements", "selection", "cards", "tables", "plot", "notices", "viewer", "download", "page")
_IMAGE_KEYS = (
    *("width", "height", "preview", "error", "frame", "end_time_s", "capture_time"),
    *("tower", "tower_distance_m", "latitude", "longitude", "position_of"),
)
_OMITTED_BOX_KEYS = ("id", "box_index", "is_propagated")


def _encode_for_script(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _select_box_fields(register: Register, result: InspectionResult, box: ReviewedBox) -> dict[str, Any]:
    fields = {key: value for key, value in box.items() if key not in _OMITTED_BOX_KEYS}
    if box["role"] == "defect" and (tower := get_box_tower(register, result, box)) != result["tower"]:
        fields["tower"] = tower
    return fields


def _select_image_fields(register: Register, result: InspectionResult) -> dict[str, Any]:
    boxes = [_select_box_fields(register, result, box) for box in result["review"]["boxes"]]
    fields = {key: value for key, value in result.items() if key in _IMAGE_KEYS}
    return fields | result["review"] | dict(name=format_image_name(result), boxes=boxes)


def _compress_defect_rows(contents: ReportContents) -> str:
    """Return the rows of defects.csv as JSON lines, in gzip and base64. A page cannot read a file beside it."""
    buffer = io.BytesIO()
    with gzip.open(buffer, "wt", compresslevel=6, encoding="ascii") as file:
        file.writelines(json.dumps(row) + "\n" for row in format_defect_rows(contents))
    return b64encode(buffer.getvalue()).decode()


def _create_import_map() -> str:
    """Embed the modules as data URLs, since a browser imports no file into a page that it opened from disk."""
    file_names = (f"{name}.js" for name in _MODULE_NAMES)
    sources = {name: read_asset(name).replace('from "./', 'from "').encode() for name in file_names}
    urls = {name: f"data:text/javascript;base64,{b64encode(source).decode()}" for name, source in sources.items()}
    return json.dumps(dict(imports=urls))


def write_page(contents: ReportContents, file: TextIO) -> None:
    """Write report.html, which needs only the thumbnails beside it."""
    summary = contents.summary
    data = dict(
        summary={key: value for key, value in summary.items() if key != "towers"},
        towers=[
            dict(row.fields, open_defects=row.open_defects, unreviewed_scores=row.unreviewed_scores)
            for row in contents.tower_rows
        ],
        rankingKeys=RANKING_KEYS,
        statuses={
            status: dict(get_status_style(status)._asdict(), isConclusive=status in CONCLUSIVE_STATUSES)
            for status in STATUSES
        },
        scope=describe_model_scope(summary["model"]),
        coverageLines=format_coverage_lines(summary),
        reviewLines=format_review_lines(summary),
        notes={
            defect.id: dict(
                isConfirmed=defect.state == "confirmed",
                priority=describe_priority(defect, contents.placements.get(defect.id)),
                comment=defect.comment,
                closure=describe_closure(defect),
            )
            for defect in contents.register.defects.values()
            if defect.current_observation and (defect.state == "confirmed" or defect.priority or defect.comment)
        },
        changes=[dict(change, title=describe_change(change)) for change in contents.changes],
    )
    page = read_asset("page.html").replace("/* style */", read_asset("page.css"))
    before_data, after_data = page.replace('{ "imports": {} }', _create_import_map()).split("/* data */")
    file.write(f'{before_data}{_encode_for_script(data)[:-1]},"images":[')
    for index, result in enumerate(contents.results):
        file.write(("," if index else "") + _encode_for_script(_select_image_fields(contents.register, result)))
    file.write("]}" + after_data.replace("/* defect rows */", _compress_defect_rows(contents)))

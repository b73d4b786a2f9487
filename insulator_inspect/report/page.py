"""report.html: the template with its style and scripts, and the results as JSON for the scripts to draw."""

import json
from base64 import b64encode
from typing import Any, TextIO

from ..structures.results import CONCLUSIVE_STATUSES, STATUSES, InspectionResult
from .formatting import (
    CHANGE_TITLES,
    describe_closure,
    describe_model_scope,
    format_coverage_lines,
    format_image_name,
    format_review_lines,
    get_status_style,
)
from .markup import read_asset
from .summary import ReportContents

_MODULES = ("page_elements.js", "page_plot.js", "page_cards.js", "page.js")
_IMAGE_KEYS = (
    *("width", "height", "preview", "error", "frame", "end_time_s", "capture_time"),
    *("tower", "tower_distance_m", "latitude", "longitude", "position_of"),
)
_OMITTED_BOX_KEYS = ("id", "box_index", "is_propagated")


def _encode_for_script(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _select_image_fields(result: InspectionResult) -> dict[str, Any]:
    boxes = [
        {key: value for key, value in box.items() if key not in _OMITTED_BOX_KEYS} for box in result["review"]["boxes"]
    ]
    fields = {key: value for key, value in result.items() if key in _IMAGE_KEYS}
    return fields | result["review"] | dict(name=format_image_name(result), boxes=boxes)


def _create_import_map() -> str:
    """Embed the modules as data URLs, since a browser imports no file into a page that it opened from disk."""
    sources = {name: read_asset(name).replace('from "./', 'from "').encode() for name in _MODULES}
    urls = {name: f"data:text/javascript;base64,{b64encode(source).decode()}" for name, source in sources.items()}
    return json.dumps(dict(imports=urls))


def write_page(contents: ReportContents, file: TextIO) -> None:
    """Write report.html, which needs only the thumbnails beside it."""
    summary = contents.summary
    data = dict(
        summary=summary,
        statuses={
            status: dict(get_status_style(status)._asdict(), isConclusive=status in CONCLUSIVE_STATUSES)
            for status in STATUSES
        },
        scope=describe_model_scope(summary["model"]),
        coverageLines=format_coverage_lines(summary),
        reviewLines=format_review_lines(summary),
        notes={
            defect.id: dict(priority=defect.priority, comment=defect.comment, closure=describe_closure(defect))
            for defect in contents.register.defects.values()
            if defect.current_observation and (defect.priority or defect.comment or defect.closure)
        },
        changes=contents.changes,
        changeTitles=CHANGE_TITLES,
    )
    page = read_asset("page.html").replace("/* style */", read_asset("page.css"))
    before_data, after_data = page.replace('{ "imports": {} }', _create_import_map()).split("/* data */")
    file.write(f'{before_data}{_encode_for_script(data)[:-1]},"images":[')
    for index, result in enumerate(contents.results):
        file.write(("," if index else "") + _encode_for_script(_select_image_fields(result)))
    file.write("]}" + after_data)

"""work_orders.html: a printable order for each tower that has an open defect."""

from collections.abc import Sequence
from string.templatelib import Template
from typing import Any, TextIO
from urllib.parse import quote

from ..structures.defects import Defect
from ..structures.results import get_image_size
from .formatting import (
    CHANGE_TITLES,
    QUESTION_TITLES,
    describe_closure,
    describe_model_scope,
    format_count,
    format_image_name,
    format_review_lines,
)
from .markup import read_asset, render_html
from .repair_list import TowerRepairs, iterate_tower_repairs
from .summary import ReportContents

_NO_TOWER_TITLE = "Images without a position"


def _render_thumbnail(source: str, window: Sequence[float], xyxy: Sequence[float], kind: str) -> Template:
    """Show an image of ``window``, with a frame around ``xyxy``. The frame lies outside the box, and hides nothing."""
    width, height = window[2] - window[0], window[3] - window[1]
    left, top = (xyxy[0] - window[0]) / width, (xyxy[1] - window[1]) / height
    box_width, box_height = (xyxy[2] - xyxy[0]) / width, (xyxy[3] - xyxy[1]) / height
    return t"""<div class="thumbnail {kind}" style="--aspect: {width / height:.4f}"><img src="{source}" alt="{kind}">
      <i style="left: {left:.2%}; top: {top:.2%}; width: {box_width:.2%}; height: {box_height:.2%}"></i></div>"""


def _describe_question(defect: Defect, row: dict[str, Any]) -> str:
    text = describe_closure(defect) if row["question"] == "seen_after_closure" else QUESTION_TITLES[row["question"]]
    if row["question"] == row.get("change") and row["previous_defect_id"]:
        text = f"{text}, {row['previous_defect_id']}"
    return f"To be checked by a reviewer. {text}."


def _render_repair(defect: Defect, row: dict[str, Any]) -> Template:
    _, image, box, _ = defect.observations[0]
    history_fields: list[Any] = [
        f"Last seen {f'on {row["last_seen"][:10]} ' if row['last_seen'] else ''}in flight {row['last_seen_flight']}",
        row.get("change") not in (None, "possibly_seen_before") and CHANGE_TITLES[row["change"]],
        row["observations"] > 1 and f"seen in {row['observations']} images",
    ]
    caption_fields: list[Any] = [
        format_image_name(image),
        row["capture_time"] and row["capture_time"][:19].replace("T", " "),
        row["insulator"] and f"insulator {row['insulator']} in this image",
    ]
    warning = t'<p class="alert">{_describe_question(defect, row)}</p>' if row["question"] else None
    crop = _render_thumbnail(box["crop"], box["crop_xyxy"], box["xyxy"], "crop") if "crop" in box else None
    overview = None
    if "preview" in image:
        overview = _render_thumbnail(image["preview"], (0, 0, *get_image_size(image)), box["xyxy"], "overview")
    return t"""<tr><td><article>
      <h3>{defect.id} · {defect.label} <span class="priority {defect.priority}">Priority: {defect.priority or "not set"}
      </span></h3>
      <p class="quiet">{" · ".join(filter(None, history_fields))}</p>{warning}
      <p class="comment">{defect.comment}</p>
      <div class="thumbnails">{crop}{overview}</div>
      <p class="quiet">{" · ".join(filter(None, caption_fields))}</p>
      <p class="signature"><span>☐ Repaired</span><span>By</span><span>Date</span></p>
    </article></td></tr>"""


def _get_title(order: TowerRepairs) -> str:
    return order.tower["name"] if order.tower else _NO_TOWER_TITLE


def _get_anchor(order: TowerRepairs) -> str:
    return f"tower-{quote(order.tower['name'], safe='')}" if order.tower else "no-position"


def _render_order(order: TowerRepairs, summary: dict[str, Any]) -> Template:
    caption_fields, warnings = [], []
    if tower := order.tower:
        origin = "" if tower["listed"] else ", where its first image was taken"
        caption_fields.append(f"{tower['latitude']:.6f}, {tower['longitude']:.6f} (WGS 84{origin})")
        caption_fields += [f"{heading}: {value}" for heading, value in tower["attributes"].items()]
    caption_fields += [format_count(len(order.repairs), "open defect"), f"flight {summary['flight']}"]
    if order.unreviewed_count:
        warnings.append(f"Not on this order: {format_count(order.unreviewed_count, 'unreviewed detection')} here.")
    # A table, because browsers repeat its head on every printed page.
    return t"""<section id="{_get_anchor(order)}"><table>
      <thead><tr><th><h2>Work order: {_get_title(order)}</h2><p>{" · ".join(caption_fields)}</p></th></tr></thead>
      <tbody><tr><td>{[t'<p class="alert">{warning}</p>' for warning in warnings]}
        <p class="quiet">Issued {summary["written"][:10]}. {describe_model_scope(summary["model"])}</p></td></tr>
      {[_render_repair(defect, row) for defect, row in order.repairs]}</tbody>
    </table></section>\n"""


def write_work_orders(contents: ReportContents, file: TextIO) -> None:
    """Write the orders, each of which starts a printed page. A link in the index shows one order alone."""
    summary, orders = contents.summary, list(iterate_tower_repairs(contents))
    links = [t' <a href="#{_get_anchor(order)}">{_get_title(order)} ({len(order.repairs)})</a>' for order in orders]
    index = t"""<h1>Work orders: {summary["flight"]}</h1><p>{" ".join(format_review_lines(summary))}</p>
      <p><a href="report.html">Report</a> <a href="#">All towers</a>{links}</p>"""
    file.write(read_asset("work_orders_head.html"))
    file.write(render_html(t"<nav>{index}</nav>\n"))
    for order in orders:
        file.write(render_html(_render_order(order, summary)))
    if not orders:
        file.write('<p class="alert">No defect is open. Detections are confirmed with insulator-review.</p>\n')

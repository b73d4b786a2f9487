"""work_orders.html: a printable order for each tower that has a confirmed defect."""

from collections import defaultdict
from collections.abc import Sequence
from string.templatelib import Template
from typing import Any, TextIO
from urllib.parse import quote

from ..defects.comparison import Change
from ..defects.grouping import Defect
from ..structures.results import get_image_size
from .markup import read_asset, render_html
from .repair_list import TowerRepairs, iterate_tower_repairs
from .summary import ReportContents
from .wording import CHANGE_TITLES, describe_model_scope, format_count, format_image_name, format_review_lines

_NO_TOWER_TITLE = "Images without a position"


def _render_thumbnail(source: str, window: Sequence[float], xyxy: Sequence[float], kind: str) -> Template:
    """Show an image of ``window``, with a frame around ``xyxy``. The frame lies outside the box, and hides nothing."""
    width, height = window[2] - window[0], window[3] - window[1]
    left, top = (xyxy[0] - window[0]) / width, (xyxy[1] - window[1]) / height
    box_width, box_height = (xyxy[2] - xyxy[0]) / width, (xyxy[3] - xyxy[1]) / height
    return t"""<div class="thumbnail {kind}" style="--aspect: {width / height:.4f}"><img src="{source}" alt="{kind}">
      <i style="left: {left:.2%}; top: {top:.2%}; width: {box_width:.2%}; height: {box_height:.2%}"></i></div>"""


def _render_repair(defect: Defect, row: dict[str, Any]) -> Template:
    _, image, box = defect.observations[0]
    facts: list[Any] = [
        format_image_name(image),
        row["capture_time"] and row["capture_time"][:19].replace("T", " "),
        row["insulator"] and f"insulator {row['insulator']} in this image",
        row["observations"] > 1 and f"seen in {row['observations']} images",
        "change" in row and " ".join(filter(None, (CHANGE_TITLES[row["change"]], row["previous_defect_id"]))),
    ]
    crop = _render_thumbnail(box["crop"], box["crop_xyxy"], box["xyxy"], "crop") if "crop" in box else None
    overview = _render_thumbnail(image["preview"], (0, 0, *get_image_size(image)), box["xyxy"], "overview")
    return t"""<tr><td><article>
      <h3>{defect.id} · {defect.label} <span class="priority {defect.priority}">Priority: {defect.priority or "not set"}
      </span></h3>
      <p class="quiet">{" · ".join(filter(None, facts))}</p>
      <p class="comment">{defect.comment}</p>
      <div class="thumbnails">{crop}{overview}</div>
      <p class="signature"><span>☐ Repaired</span><span>By</span><span>Date</span></p>
    </article></td></tr>"""


def _get_title(order: TowerRepairs) -> str:
    return order.tower["name"] if order.tower else _NO_TOWER_TITLE


def _get_anchor(order: TowerRepairs) -> str:
    return f"tower-{quote(order.tower['name'], safe='')}" if order.tower else "no-position"


def _render_order(order: TowerRepairs, summary: dict[str, Any], open_changes: Sequence[Change]) -> Template:
    facts, warnings = [], []
    if tower := order.tower:
        origin = "" if tower["listed"] else ", where its first image was taken"
        facts.append(f"{tower['latitude']:.6f}, {tower['longitude']:.6f} (WGS 84{origin})")
        facts += [f"{heading}: {value}" for heading, value in tower["attributes"].items()]
    facts += [format_count(len(order.repairs), "confirmed defect"), f"flight {summary['flight']}"]
    if order.unreviewed_count:
        warnings.append(f"Not on this order: {format_count(order.unreviewed_count, 'unreviewed detection')} here.")
    for change in open_changes:
        if change.previous:
            warnings.append(f"{CHANGE_TITLES[change.change]}: {change.previous.id}, {change.previous.label}.")
    # A table, because browsers repeat its head on every printed page.
    return t"""<section id="{_get_anchor(order)}"><table>
      <thead><tr><th><h2>Work order: {_get_title(order)}</h2><p>{" · ".join(facts)}</p></th></tr></thead>
      <tbody><tr><td>{[t'<p class="alert">{warning}</p>' for warning in warnings]}
        <p class="quiet">Issued {summary["written"][:10]}. {describe_model_scope(summary["model"])}</p></td></tr>
      {[_render_repair(defect, row) for defect, row in order.repairs]}</tbody>
    </table></section>\n"""


def write_work_orders(contents: ReportContents, file: TextIO) -> None:
    """Write the orders, each of which starts a printed page. A link in the index shows one order alone."""
    summary, orders = contents.summary, list(iterate_tower_repairs(contents))
    open_changes: dict[str, list[Change]] = defaultdict(list)
    for change in contents.changes:
        if not change.current and change.previous and change.previous.state == "confirmed":
            open_changes[change.tower].append(change)
    links = [t' <a href="#{_get_anchor(order)}">{_get_title(order)} ({len(order.repairs)})</a>' for order in orders]
    index = t"""<h1>Work orders: {summary["flight"]}</h1><p>{" ".join(format_review_lines(summary))}</p>
      <p><a href="report.html">Report</a> <a href="#">All towers</a>{links}</p>"""
    file.write(read_asset("work_orders_head.html"))
    file.write(render_html(t"<nav>{index}</nav>\n"))
    for order in orders:
        file.write(render_html(_render_order(order, summary, open_changes[_get_title(order)])))
    if not orders:
        file.write('<p class="alert">No defect has been confirmed. Run insulator-review on this report.</p>\n')

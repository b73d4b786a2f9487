"""work_orders.html: a printable order for each tower that has an open defect. It embeds its images."""

from base64 import b64encode
from collections.abc import Sequence
from itertools import groupby
from string.templatelib import Template
from typing import Any, TextIO
from urllib.parse import quote

from ..geometry.cameras import LocalFrame
from ..pipeline.crops import locate_string_crop
from ..store.placements import get_insulator_xyxy, name_bearing
from ..structures.defects import Defect
from ..structures.results import get_image_size
from .formatting import (
    QUESTION_TITLES,
    describe_change,
    describe_closure,
    describe_model_scope,
    format_count,
    format_image_name,
    format_review_lines,
)
from .markup import read_asset, render_html
from .placement_text import describe_disc, describe_grade, describe_position, describe_priority, describe_string
from .repair_list import TowerRepairs, iterate_tower_repairs
from .summary import ReportContents
from .tower_plan import Offset, render_tower_plan

_NO_TOWER_TITLE = "Images without a position"
_PLAN_LEGEND = "Red: this defect. Gray: the others. Square: the tower. Arrow: the overview's line of sight"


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


def _render_figures(contents: ReportContents, defect: Defect, other_offsets_m: Sequence[Offset]) -> list[Template]:
    """Return the plan, the whole string, the defect, and the overview of the string's image."""
    placement, (_, best_image, best_box, _) = contents.placements[defect.id], defect.observations[0]
    _, image, box, _ = placement.view
    figures, direction, camera_offset_m = [], "", None
    if pose := image.get("pose"):
        direction = f", looking {name_bearing(pose['yaw_deg'])} ({pose['yaw_deg']:.0f}°)"
    if defect.position and placement.offset_m:
        if pose:
            east_m, north_m = LocalFrame(*defect.position[:2]).convert_to_meters(pose["latitude"], pose["longitude"])
            camera_offset_m = placement.offset_m[0] + east_m, placement.offset_m[1] + north_m
        plan = render_tower_plan(placement.offset_m, other_offsets_m, camera_offset_m)
        figures.append(t"<figure>{plan}<figcaption>{_PLAN_LEGEND}</figcaption></figure>")
    views: list[tuple[str, Sequence[float], Sequence[float], str, str]] = []
    if "preview" in image:
        caption = f"Overview{direction}: {format_image_name(image)}"
        views.append((image["preview"], (0, 0, *get_image_size(image)), box["xyxy"], "overview", caption))
        if get_insulator_xyxy(placement.view):
            views.append(
                (*locate_string_crop(placement.view), box["xyxy"], "string", "The insulator, in the same image")
            )
    if "crop" in best_box:
        caption_fields: list[Any] = [
            f"The defect: {format_image_name(best_image)}",
            best_image.get("capture_time", "")[:19].replace("T", " "),
            best_box["insulator_number"] and f"insulator {best_box['insulator_number']} in this image",
        ]
        caption = " · ".join(filter(None, caption_fields))
        views.append((best_box["crop"], best_box["crop_xyxy"], best_box["xyxy"], "crop", caption))
    for name, window, xyxy, kind, caption in views:
        if data := contents.read_thumbnail(name):
            thumbnail = _render_thumbnail(f"data:image/jpeg;base64,{b64encode(data).decode()}", window, xyxy, kind)
            figures.append(t"<figure>{thumbnail}<figcaption>{caption}</figcaption></figure>")
    return figures


def _render_repair(
    contents: ReportContents, defect: Defect, row: dict[str, Any], offsets_m: Sequence[Offset]
) -> Template:
    placement = contents.placements[defect.id]
    history_fields: list[Any] = [
        f"Last seen {f'on {row["last_seen"][:10]} ' if row['last_seen'] else ''}in flight {row['last_seen_flight']}",
        row.get("change") not in (None, "possibly_seen_before") and describe_change(row),
        row["observations"] > 1 and f"seen in {row['observations']} images",
    ]
    warning = t'<p class="alert">{_describe_question(defect, row)}</p>' if row["question"] else None
    priority = describe_priority(defect, placement) or "not set"
    notes = describe_position(defect), describe_grade(placement, contents.register.grading_rule.name)
    return t"""<tr><td><article>
      <h3>{defect.id} · {defect.label} <span class="priority {placement.priority}">Priority: {priority}
      </span></h3>
      <p><b>{describe_string(defect, placement)}. {describe_disc(placement)}.</b></p>
      <p class="quiet">{" ".join(filter(None, notes))}</p>
      <p class="quiet">{" · ".join(filter(None, history_fields))}</p>{warning}
      <p class="comment">{defect.comment}</p>
      <div class="thumbnails">{_render_figures(contents, defect, offsets_m)}</div>
      <p class="signature"><span>☐ Repaired</span><span>By</span><span>Date</span></p>
    </article></td></tr>"""


def _render_repairs(contents: ReportContents, order: TowerRepairs) -> list[Template]:
    offsets_m, rows = list(filter(None, (contents.placements[defect.id].offset_m for defect, _ in order.repairs))), []
    for _, group in groupby(order.repairs, key=lambda repair: repair[1]["string"]):
        if len(repairs := list(group)) > 1:
            noun = "string" if contents.placements[repairs[0][0].id].is_single_string else "insulator"
            text = f"The next {len(repairs)} defects are on one {noun}."
            rows.append(t'<tr class="group"><td><p class="alert">{text}</p></td></tr>')
        rows += [_render_repair(contents, defect, row, offsets_m) for defect, row in repairs]
    return rows


def _get_title(order: TowerRepairs) -> str:
    return order.tower["name"] if order.tower else _NO_TOWER_TITLE


def _get_anchor(order: TowerRepairs) -> str:
    return f"tower-{quote(order.tower['name'], safe='')}" if order.tower else "no-position"


def _render_order(contents: ReportContents, order: TowerRepairs) -> Template:
    summary, caption_fields, warnings = contents.summary, [], []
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
      {_render_repairs(contents, order)}</tbody>
    </table></section>\n"""


def write_work_orders(contents: ReportContents, file: TextIO) -> None:
    """Write the orders, each of which starts a printed page. A link in the index shows one order alone."""
    summary, orders = contents.summary, list(iterate_tower_repairs(contents))
    links = [t' <a href="#{_get_anchor(order)}">{_get_title(order)} ({len(order.repairs)})</a>' for order in orders]
    lines = [t"{line}<br>" for line in format_review_lines(summary)]
    index = t"""<h1>Work orders: {summary["flight"]}</h1><p>{lines}</p>
      <p><a href="#">All towers</a>{links}</p>"""
    file.write(read_asset("work_orders_head.html"))
    file.write(render_html(t"<nav>{index}</nav>\n"))
    for order in orders:
        file.write(render_html(_render_order(contents, order)))
    if not orders:
        file.write('<p class="alert">No defect is open. Detections are confirmed with insulator-review.</p>\n')

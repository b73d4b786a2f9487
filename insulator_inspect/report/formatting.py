"""Statements that the console, the pages and the GIS files share."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..structures.defects import Defect
from ..structures.results import InspectionResult

MAX_NAMED_TOWERS = 10


class StatusStyle(NamedTuple):
    """The title of an image status, and its color as ``#rrggbb``."""

    title: str
    color: str


_STATUS_STYLES = dict(
    defect=StatusStyle("Defect found", "#b3261e"),
    no_defect_found=StatusStyle("No defect found", "#2e7d4f"),
    no_insulator_seen=StatusStyle("No insulator seen", "#a86400"),
    insulators_too_small=StatusStyle("Insulators too small", "#0b7285"),
    unreadable=StatusStyle("Unreadable", "#5b3fa8"),
)
_CHANGE_TITLES = dict(
    new="New",
    seen_before="Also in an earlier flight",
    possibly_seen_before="Possibly in an earlier flight",
    no_earlier_image="Tower not inspected before",
    possibly_seen_again="Earlier, and possibly detected now",
    not_seen_again="Earlier, and not detected now",
    no_usable_image="No usable image this time",
    not_photographed="Not photographed this time",
)
QUESTION_TITLES = dict(
    conflict="Two decisions about it disagree",
    possibly_seen_before="It may be the same as an earlier defect",
)


def get_status_style(status: str) -> StatusStyle:
    """Return the style of a status. One without its own style is gray, under its name."""
    return _STATUS_STYLES.get(status, StatusStyle(status.replace("_", " ").capitalize(), "#586374"))


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 tower" or "1,200 towers"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_image_name(image: InspectionResult) -> str:
    """Return an image's path, with the time and number of a video frame or the times of a lost span."""

    def format_time(time_s: float) -> str:
        minutes, tenths = divmod(round(time_s * 10), 600)
        return f"{minutes}:{tenths / 10:04.1f}"

    if "frame" in image:
        return f"{image['path']} at {format_time(image['time_s'])} (frame {image['frame']})"
    if "end_time_s" in image:
        return f"{image['path']} from {format_time(image['time_s'])} to {format_time(image['end_time_s'])}"
    return image["path"]


def describe_model_scope(model: dict[str, Any]) -> str:
    """State what the model of summary.json can and cannot find."""
    classes = ", ".join(name for name, role in model["roles"].items() if role == "defect") or "no defect class"
    default_limits = "It misses defects that are too small, blurred or hidden."
    return f"The model looks only for: {classes}. {model.get('limits') or default_limits}"


def describe_change(change: Mapping[str, Any]) -> str:
    """Return the title of a row of changes.csv."""
    title = _CHANGE_TITLES[change["change"]]
    return f"{title}, as far as is known without camera poses" if change.get("spot_in_view") == "unknown" else title


def describe_closure(defect: Defect) -> str | None:
    """Return, for example, "Repaired on 2026-05-04: disc replaced", or None if no closure applies to the defect."""
    if not (closure := defect.closure):
        return None
    text = f"{'Repaired' if closure['reason'] == 'repaired' else 'Closed as a mistake'} on {closure['date']}"
    return (
        text
        + (", but seen since" if defect.is_seen_after_closure else "")
        + (f": {closure['note']}" if closure["note"] else "")
    )


def _format_names(names: list[str]) -> str:
    remaining_count = len(names) - MAX_NAMED_TOWERS
    return ", ".join(names[:MAX_NAMED_TOWERS]) + (f" and {remaining_count:,} more" if remaining_count > 0 else "")


def _describe_site(site: dict[str, Any]) -> str:
    return f"{site['name']} ({format_count(site['photos'], 'image')} at {site['latitude']:.5f} {site['longitude']:.5f})"


def _describe_move(move: dict[str, Any]) -> str:
    return f"{move['defect_id']} from {move['former_tower'] or 'no tower'} to {move['tower'] or 'no tower'}"


def format_coverage_lines(summary: dict[str, Any]) -> list[str]:
    """State how many of the listed towers were inspected, and then name those that were not, and the other sites."""
    if not (
        towers := [tower for tower in summary["towers"] if tower["listed"] and not tower["is_from_earlier_flight"]]
    ):
        return []
    inspected_count = sum(tower["coverage"] == "inspected" for tower in towers)
    lines = [f"Coverage: {inspected_count:,} of {format_count(len(towers), 'listed tower')} inspected."]
    for coverage, title in dict(not_photographed="Not photographed", no_usable_image="No usable image").items():
        if names := [tower["name"] for tower in towers if tower["coverage"] == coverage]:
            lines.append(f"{title} ({len(names):,}): {_format_names(names)}.")
    if sites := [_describe_site(tower) for tower in summary["towers"] if not tower["listed"] and tower["photos"]]:
        lines.append(
            f"Photographed away from every listed tower ({len(sites):,}): {_format_names(sites)}. "
            "Add the missing towers to the list, or give --tower-radius."
        )
    if summary["no_position_count"]:
        lines.append(f"At no tower, for lack of a position: {format_count(summary['no_position_count'], 'image')}.")
    return lines


def format_progress_lines(review: dict[str, int]) -> list[str]:
    """State the totals of ``review`` in summary.json."""
    closed_texts = [f"{review['repaired']:,} repaired", f"{review['mistakes']:,} closed as a mistake"]
    parts = [
        format_count(review["confirmed"], "open defect"),
        *(text for text in closed_texts if not text.startswith("0 ")),
        f"{review['dismissed']:,} dismissed",
        format_count(review["unreviewed"], "unreviewed detection"),
    ]
    lines = [f"Review: {', '.join(parts)}."]
    if review["question_count"]:
        lines.append(
            f"Questions for the reviewer: {review['question_count']:,}. Until they are answered, "
            "a defect may be listed twice or after its repair."
        )
    if review["absent_image_count"]:
        lines.append(
            f"Reviewed images that are no longer in the report: {review['absent_image_count']:,}. "
            "Their confirmed defects are kept."
        )
    return lines


def format_review_lines(summary: dict[str, Any]) -> list[str]:
    """State the progress of the review, and the totals of a comparison."""
    lines = format_progress_lines(summary["review"])
    if (counts := summary["geometry"])["poses_from_images"] or counts["poses_from_tags"]:
        lines.append(
            f"Located in 3D: {counts['located_by_images']:,} with poses refined from the images, "
            f"{counts['located_by_tags']:,} with the aircraft's tags alone. Not located: {counts['not_located']:,}."
        )
    if moves := list(map(_describe_move, summary.get("moved_defects", ()))):
        lines.append(f"Confirmed defects that the last inspection moved ({len(moves):,}): {_format_names(moves)}.")
    if "previous" in summary:
        counts = Counter(summary["previous"]["changes"])
        parts = "; ".join(f"{title.lower()}: {counts[key]:,}" for key, title in _CHANGE_TITLES.items() if counts[key])
        lines.append(f"Compared with {summary['previous']['flight']}: {parts or 'no defect'}.")
        if unknown_count := summary["previous"]["view_unknown_count"]:
            lines.append(f"Of those not photographed, {unknown_count:,} may be in images that have no camera pose.")
    return lines

"""Statements that the console, the pages and the GIS files share."""

from collections import Counter
from typing import Any, NamedTuple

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
CHANGE_TITLES = dict(
    new="New",
    seen_before="Also in the previous flight",
    possibly_seen_before="Possibly in the previous flight",
    no_earlier_image="Tower not inspected in the previous flight",
    not_seen_again="In the previous flight, and not detected now",
    no_usable_image="No usable image this time",
    not_photographed="Not photographed this time",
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


def _format_names(names: list[str]) -> str:
    remaining_count = len(names) - MAX_NAMED_TOWERS
    return ", ".join(names[:MAX_NAMED_TOWERS]) + (f" and {remaining_count:,} more" if remaining_count > 0 else "")


def _describe_site(site: dict[str, Any]) -> str:
    return f"{site['name']} ({format_count(site['photos'], 'image')} at {site['latitude']:.5f} {site['longitude']:.5f})"


def _describe_move(move: dict[str, Any]) -> str:
    return f"{move['defect_id']} from {move['former_tower'] or 'no tower'} to {move['tower'] or 'no tower'}"


def format_coverage_lines(summary: dict[str, Any]) -> list[str]:
    """State how many of the listed towers were inspected, and then name those that were not, and the other sites."""
    if not (towers := [tower for tower in summary["towers"] if tower["listed"]]):
        return []
    inspected_count = sum(tower["coverage"] == "inspected" for tower in towers)
    lines = [f"Coverage: {inspected_count:,} of {format_count(len(towers), 'listed tower')} inspected."]
    for coverage, title in dict(not_photographed="Not photographed", no_usable_image="No usable image").items():
        if names := [tower["name"] for tower in towers if tower["coverage"] == coverage]:
            lines.append(f"{title} ({len(names):,}): {_format_names(names)}.")
    if sites := [_describe_site(tower) for tower in summary["towers"] if not tower["listed"]]:
        lines.append(
            f"Photographed away from every listed tower ({len(sites):,}): {_format_names(sites)}. "
            "Add the missing towers to the list, or give --tower-radius."
        )
    if summary["no_position_count"]:
        lines.append(f"At no tower, for lack of a position: {format_count(summary['no_position_count'], 'image')}.")
    return lines


def format_review_lines(summary: dict[str, Any]) -> list[str]:
    """State the progress of the review, and the totals of a comparison."""
    review = summary["review"]
    lines = [
        f"Review: {format_count(review['confirmed'], 'confirmed defect')}, {review['dismissed']:,} dismissed, "
        f"{format_count(review['unreviewed'], 'unreviewed detection')}."
    ]
    if review["absent_image_count"]:
        lines.append(
            f"Reviewed images that are no longer in the report: {review['absent_image_count']:,}. Their decisions are "
            "kept, and return to the repair list when they are inspected again."
        )
    if moves := list(map(_describe_move, summary.get("moved_defects", ()))):
        lines.append(f"Confirmed defects that the last inspection moved ({len(moves):,}): {_format_names(moves)}.")
    if "previous" in summary:
        counts = Counter(summary["previous"]["changes"])
        parts = "; ".join(f"{title.lower()}: {counts[key]:,}" for key, title in CHANGE_TITLES.items() if counts[key])
        lines.append(f"Compared with {summary['previous']['flight']}: {parts or 'no defect in either flight'}.")
    return lines

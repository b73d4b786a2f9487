"""summary.json: the totals by status, class and tower."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ..defects.comparison import Change
from ..defects.decisions import Decisions, get_image_key
from ..defects.grouping import Defect, count_defects, rank_tower
from ..geo import Tower
from ..structures.results import STATES, STATUSES, InspectionResult, ReviewedBox, Settings

SETTINGS_KEYS = ("model_sha256", "mode", "thresholds", "frame_stride")
CONCLUSIVE_STATUSES = ("defect", "no_defect_found")  # an image of any other status says nothing about the line


class ReportContents(NamedTuple):
    """What the writers of a report's files need, besides detections.jsonl."""

    directory: Path
    summary: dict[str, Any]
    defects: list[Defect]
    changes: list[Change]


def get_settings(run: dict[str, Any], is_video: bool) -> Settings:
    """Return the ``SETTINGS_KEYS`` of a result, from a run's description as in summary.json."""
    settings = Settings(model_sha256=run["model"]["sha256"], mode=run["mode"], thresholds=run["thresholds"])
    return settings | Settings(frame_stride=run["frame_stride"]) if is_video else settings


def list_active_boxes(result: InspectionResult, role: str) -> list[ReviewedBox]:
    """Return the boxes of one role that have not been dismissed."""
    return [box for box in result["review"]["boxes"] if box["role"] == role and box["state"] != "dismissed"]


def group_by_tower(defects: Iterable[Defect]) -> defaultdict[str | None, list[Defect]]:
    """Return ``defects`` by the name of their tower, in their order."""
    groups = defaultdict[str | None, list[Defect]](list)
    for defect in defects:
        groups[defect.tower].append(defect)
    return groups


def _summarize_tower(tower: Tower, counts: Counter[str], defects: Sequence[Defect]) -> dict[str, Any]:
    coverage = "no_usable_image" if counts["photos"] else "not_photographed"
    if any(counts[status] for status in CONCLUSIVE_STATUSES):
        coverage = "inspected"
    count_keys = ("photos", "defects", *(status for status in STATUSES if status not in CONCLUSIVE_STATUSES))
    fields = dict(tower._asdict(), attributes=dict(tower.attributes), coverage=coverage)
    return fields | {key: counts[key] for key in count_keys} | count_defects(defects)


def compute_summary(
    results: Iterable[InspectionResult],
    towers: Iterable[Tower],
    defects: Sequence[Defect],
    decisions: Decisions,
    run: dict[str, Any],
) -> dict[str, Any]:
    """Return ``run`` with the totals of reviewed ``results``. Every tower is listed, the most urgent first."""
    statuses, totals, absent_keys = Counter[str](), Counter[str](), decisions.list_image_keys()
    box_counts = Counter({name: 0 for name, role in run["model"]["roles"].items() if role == "defect"})
    tower_counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for result in results:
        status, labels = result["review"]["status"], [box["label"] for box in list_active_boxes(result, "defect")]
        statuses[status] += 1
        box_counts.update(labels)
        tower_counts[result["tower"]].update({"photos": 1, "defects": len(labels), status: 1})
        totals["other_settings"] += not get_settings(run, "time_s" in result).items() <= result.items()
        totals["fully_checked"] += result["review"]["is_fully_checked"]
        totals["unidentified"] += "preview" in result and not result.get("content_id")
        if absent_keys and "preview" in result:
            absent_keys.discard(get_image_key(result))
    tower_defects, states = group_by_tower(defects), Counter(defect.state for defect in defects)
    rows = [_summarize_tower(tower, tower_counts[tower.name], tower_defects[tower.name]) for tower in towers]
    review: dict[str, Any] = {state: states[state] for state in STATES}
    review.update(
        fully_checked_count=totals["fully_checked"], absent_image_count=len(absent_keys), revision=decisions.revision
    )
    return dict(
        run,
        written=datetime.now().astimezone().isoformat(timespec="seconds"),
        statuses={status: statuses[status] for status in STATUSES},
        defects=dict(box_counts),
        other_settings_count=totals["other_settings"],
        no_position_count=tower_counts[None]["photos"],
        unidentified_count=totals["unidentified"],
        review=review,
        towers=sorted(rows, key=rank_tower),
    )

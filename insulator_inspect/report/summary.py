"""summary.json: the totals by status, class and tower."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import batched
from typing import IO, Any, NamedTuple

from ..pipeline.importing import describe_import
from ..store.database import Store, find_duplicates
from ..store.placements import Placement
from ..store.progress import get_review_state
from ..store.questions import QuestionKind, list_question_items
from ..store.register import Register
from ..structures.results import FORMAT_VERSION, STATUSES, InspectionResult, ReviewedBox, get_settings
from .comparison import ChangeRow, compare_flights, list_earlier_flight_names
from .tower_table import TowerRow, TowerTotals, rank_towers


class ResultSpool:
    """Results in a temporary ``file``, which each writer can iterate over without their being in memory."""

    def __init__(self, file: IO[bytes], results: Iterable[InspectionResult]) -> None:
        self._file, self._count = file, 0
        for batch in batched(results, 256, strict=False):  # within a batch, pickle stores each key once
            pickle.dump(batch, file)
            self._count += 1

    def __iter__(self) -> Iterator[InspectionResult]:
        self._file.seek(0)
        return (result for _ in range(self._count) for result in pickle.load(self._file))


class ReportContents(NamedTuple):
    """What the writers of a report's files need. ``results`` are the lines of detections.jsonl."""

    register: Register
    results: Iterable[InspectionResult]
    summary: dict[str, Any]
    tower_rows: list[TowerRow]
    changes: list[ChangeRow]
    questions: Mapping[str, QuestionKind]
    placements: Mapping[str, Placement]  # of the open defects
    read_thumbnail: Callable[[str], bytes | None]


def list_active_boxes(result: InspectionResult, role: str) -> list[ReviewedBox]:
    """Return the boxes of one role that have not been dismissed."""
    return [box for box in result["review"]["boxes"] if box["role"] == role and box["state"] != "dismissed"]


def get_box_tower(register: Register, result: InspectionResult, box: ReviewedBox) -> str | None:
    """Return the tower of a defect box: the nearest one if the defect is located, and otherwise its image's."""
    defect = register.get_defect(box)
    return defect.tower if defect.position else result["tower"]


def summarize_review(register: Register) -> dict[str, int]:
    """Return the entries of ``review`` in summary.json that follow from the register alone."""
    counts = register.status_counts
    absent_keys = {
        image_key
        for image_key, annotations in register.boxes.annotations.items()
        if image_key not in register.boxes.images
        and any(value["state"] == "confirmed" and not value["is_propagated"] for value in annotations.values())
        and register.get_flight(image_key).id == register.flight.id
    }
    return dict(
        confirmed=counts["open"],
        unreviewed=sum(get_review_state(defect) == "unreviewed" for defect in register.defects.values()),
        dismissed=counts["dismissed"],
        repaired=counts["repaired"],
        mistakes=counts["mistake"],
        question_count=len(list_question_items(register)),
        absent_image_count=len(absent_keys),
        revision=len(register.log.events),
    )


def _summarize_geometry(register: Register, pose_counts: Counter[str]) -> dict[str, int]:
    defects = (defect for defect in register.defects.values() if defect.status in ("open", "unreviewed"))
    sources = Counter(defect.position.source if defect.position else None for defect in defects)
    return dict(
        poses_from_images=pose_counts["images"],
        poses_from_tags=pose_counts["tags"],
        located_by_images=sources["images"],
        located_by_tags=sources["tags"],
        not_located=sources[None],
    )


def compute_summary(
    store: Store, register: Register, results: Iterable[InspectionResult], placements: Mapping[str, Placement]
) -> tuple[dict[str, Any], list[TowerRow], list[ChangeRow]]:
    """Return the contents of summary.json, the rows of the tower table, and the rows of changes.csv."""
    flight, run = register.flight, register.flight.run
    statuses, totals = Counter[str](), Counter[str]()
    box_counts = Counter({name: 0 for name, role in register.roles.items() if role == "defect"})
    tower_totals: dict[str | None, TowerTotals] = defaultdict(TowerTotals)
    visible_ids, pose_counts = defaultdict[str | None, set[str]](set), Counter[str]()
    for result in results:
        status, defects = result["review"]["status"], list_active_boxes(result, "defect")
        statuses[status] += 1
        box_counts.update(box["label"] for box in defects)
        tower_totals[result["tower"]].add_image(status)
        box_towers = [get_box_tower(register, result, box) for box in defects]
        for name in set(box_towers):
            tower_totals[name].add_defects(
                [box for box, other in zip(defects, box_towers, strict=True) if other == name]
            )
        if "pose" in result:
            visible_ids[result["tower"]].update(result["visible_defect_ids"])
            pose_counts[result["pose"]["source"]] += 1
        totals["other_settings"] += not get_settings(run, "time_s" in result).items() <= result.items()
        totals["fully_checked"] += result["review"]["is_fully_checked"]
        totals["unidentified"] += "preview" in result and not result.get("content_id")
    files = store.read_files()
    duplicates = find_duplicates(files, store.read_results())
    tower_rows = rank_towers(register, tower_totals, placements)
    towers = [row.fields for row in tower_rows if row.fields["name"] is not None]
    summary = dict(
        run,
        format_version=FORMAT_VERSION,
        flight=flight.name,
        flight_id=flight.id,
        tower_radius_m=flight.tower_radius_m,
        files=len(files) - len(duplicates),
        duplicate_files=duplicates,
        other_files=flight.other_files,
        written=datetime.now().astimezone().isoformat(timespec="seconds"),
        statuses={status: statuses[status] for status in STATUSES},
        defects=dict(box_counts),
        other_settings_count=totals["other_settings"],
        no_position_count=tower_totals[None].counts["photos"],
        unidentified_count=totals["unidentified"],
        review=dict(summarize_review(register), fully_checked_count=totals["fully_checked"]),
        geometry=_summarize_geometry(register, pose_counts),
        grading_rule=register.grading_rule.name,
        imports=list(map(describe_import, register.imports)),
        towers=towers,
    )
    changes = []
    if names := list_earlier_flight_names(register):
        coverages = {tower["name"]: tower["coverage"] for tower in towers} | {None: tower_totals[None].coverage}
        changes = compare_flights(register, coverages, visible_ids)
        summary["previous"] = dict(
            flight=", ".join(names),
            changes=Counter(row["change"] for row in changes),
            view_unknown_count=sum(row.get("spot_in_view") == "unknown" for row in changes),
        )
    return summary, tower_rows, changes

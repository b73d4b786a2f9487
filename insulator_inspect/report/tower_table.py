"""The counts by which towers are ranked, for summary.json and the tower table of report.html."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from ..store.placements import Placement
from ..store.register import Register
from ..structures.results import CONCLUSIVE_STATUSES, STATUSES, ReviewedBox

RANKING_KEYS = ("high_priority_defects", "confirmed_defects", "unreviewed_defects", "highest_score")
_UNJUDGED_STATUSES = tuple(status for status in STATUSES if status not in CONCLUSIVE_STATUSES)


class TowerTotals:
    """The counts of one tower's images.

    Attributes:
        counts: The numbers of ``photos``, of images of each status, and of ``defects``, which are boxes.
        unreviewed_scores: For each class, element k is the best k-th highest unreviewed score of any one image. The
            number of elements at or above a score is therefore the most boxes that one image has at that score: a
            lower bound on the defects, which further views of the same defects do not raise.
    """

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.unreviewed_scores: dict[str, list[float]] = {}

    def add_image(self, status: str) -> None:
        """Count an image."""
        self.counts.update({"photos": 1, status: 1})

    def add_defects(self, boxes: list[ReviewedBox]) -> None:
        """Count the defect boxes of one image."""
        self.counts["defects"] += len(boxes)
        scores_by_label = defaultdict[str, list[float]](list)
        for box in boxes:
            if box["state"] == "unreviewed" and box["is_counted"]:
                scores_by_label[box["label"]].append(box["score"] or 0)
        for label, scores in scores_by_label.items():
            pairs = zip_longest(sorted(scores, reverse=True), self.unreviewed_scores.get(label, ()), fillvalue=0.0)
            self.unreviewed_scores[label] = [max(pair) for pair in pairs]

    @property
    def coverage(self) -> str:
        """``inspected``, ``no_usable_image`` or ``not_photographed``."""
        if any(self.counts[status] for status in CONCLUSIVE_STATUSES):
            return "inspected"
        return "no_usable_image" if self.counts["photos"] else "not_photographed"


class TowerRow(NamedTuple):
    """A tower's counts, and the items that they count, to which the page applies its filters.

    Attributes:
        fields: The entry of ``towers`` in summary.json. For what is at no tower, it has counts and a null ``name``.
        open_defects: The ``id``, ``label`` and ``priority`` of each. A priority is the reviewer's, or else the grade's.
        unreviewed_scores: As in ``TowerTotals``.
    """

    fields: dict[str, Any]
    open_defects: list[dict[str, Any]]
    unreviewed_scores: dict[str, list[float]]


def _count_tower(totals: TowerTotals, open_defects: list[dict[str, Any]]) -> dict[str, Any]:
    scores = [score for label_scores in totals.unreviewed_scores.values() for score in label_scores]
    return dict(
        coverage=totals.coverage,
        **{key: totals.counts[key] for key in ("photos", "defects", *_UNJUDGED_STATUSES)},
        unjudged_count=sum(totals.counts[status] for status in _UNJUDGED_STATUSES),
        high_priority_defects=sum(defect["priority"] == "high" for defect in open_defects),
        confirmed_defects=len(open_defects),
        unreviewed_defects=len(scores),
        highest_score=max(scores, default=0.0),
    )


def _iterate_rows(
    register: Register, totals_by_name: Mapping[str | None, TowerTotals], placements: Mapping[str, Placement]
) -> Iterator[TowerRow]:
    for name, tower in (*register.towers.towers.items(), (None, None)):
        defects = register.list_tower_defects(name)
        open_defects = [
            dict(id=defect.id, label=defect.label, priority=placements[defect.id].priority)
            for defect in defects
            if defect.status == "open"
        ]
        is_adopted = name in register.towers.adopted_names
        if open_defects or name in totals_by_name or (tower and tower.listed and not is_adopted):
            fields: dict[str, Any] = dict(name=name)
            if tower:
                fields.update(tower._asdict(), attributes=dict(tower.attributes), is_from_earlier_flight=is_adopted)
            fields["unreviewed_detections"] = sum(defect.status == "unreviewed" for defect in defects)
            totals = totals_by_name.get(name) or TowerTotals()
            yield TowerRow(fields | _count_tower(totals, open_defects), open_defects, totals.unreviewed_scores)


def rank_towers(
    register: Register, totals_by_name: Mapping[str | None, TowerTotals], placements: Mapping[str, Placement]
) -> list[TowerRow]:
    """List the towers of the tower list, and the others that have an image or an open defect, the most urgent first.

    The images and defects that are at no tower have a row too, under the name None.
    """
    rows = _iterate_rows(register, totals_by_name, placements)
    return sorted(rows, key=lambda row: (*(-row.fields[key] for key in RANKING_KEYS), not row.fields["photos"]))

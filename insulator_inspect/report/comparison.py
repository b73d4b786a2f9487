"""Compares a flight with the earlier ones in its register. A link needs a shared image, geometry or a reviewer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from itertools import islice
from typing import Any

from ..store.questions import LinkProposer
from ..store.register import Register
from ..structures.defects import Defect
from ..structures.towers import parse_tower

type ChangeRow = dict[str, Any]  # a row of changes.csv


def list_earlier_flight_names(register: Register) -> list[str]:
    """Return the names of the flights that this one is compared with, the earliest first."""
    own_flight = register.flights[register.flight.id]
    flights = {flight.id: flight.name for flight in sorted(register.flights.values()) if flight < own_flight}
    flights |= {change.subject: change.value["flight"] for _, change in register.previous_imports}
    return list(flights.values())


def _describe_previous(defect: Defect) -> ChangeRow:
    state = "repaired" if defect.closure else "confirmed"
    return dict(
        previous_defect_id=defect.id,
        previous_state=state,
        previous_priority=defect.priority,
        previous_comment=defect.comment,
    )


class _Comparison:
    def __init__(self, register: Register, visible_ids: Mapping[str | None, Set[str]]) -> None:
        self._visible_ids, self._surveyed_towers = set[str]().union(*visible_ids.values()), visible_ids.keys()
        self._register, self._proposer = register, LinkProposer(register)
        self.inspected_towers: dict[str | None, None] = {}
        self._unreviewed: dict[str | None, dict[str, str]] = defaultdict(dict)  # labels by tower and defect ID
        latest_imports = {change.subject: event.id for event, change in register.previous_imports}
        for event, change in register.imports:
            for entry in change.value["inspected_towers"] if event.id in register.earlier_event_ids else ():
                name = entry["tower"] and register.towers.adopt_tower(parse_tower(entry["tower"])).name
                self.inspected_towers[name] = None
                if latest_imports.get(change.subject) == event.id:
                    self._unreviewed[name] |= entry["unreviewed"]

    def _is_earlier(self, defect: Defect) -> bool:
        register = self._register
        if register.flights[defect.flight_id] < register.flights[register.flight.id]:
            return True
        subjects = (f"{item.image_key}/{item.box['id']}" for item in defect.observations)
        entries = register.log.iterate_history("box", subjects)
        return any(
            event.id in register.earlier_event_ids and change.value and change.value["state"] == "confirmed"
            for event, change in entries
        )

    def _compare_defect(self, defect: Defect, unreviewed_labels: set[str]) -> ChangeRow:
        if self._is_earlier(defect):
            return dict(change="seen_before", **_describe_previous(defect))
        if previous_id := next((id_ for id_ in defect.member_ids if id_ in self._unreviewed[defect.tower]), None):
            return dict(change="seen_before", previous_defect_id=previous_id, previous_state="unreviewed")
        candidates = list(islice(self._proposer.iterate_candidates(defect), 2))
        if candidates or defect.label in unreviewed_labels:
            return dict(
                change="possibly_seen_before", **(_describe_previous(candidates[0]) if len(candidates) == 1 else {})
            )
        return dict(change="new" if defect.tower and defect.tower in self.inspected_towers else "no_earlier_image")

    def _describe_absence(self, defect_ids: list[str], has_pose: bool, coverage: str) -> ChangeRow:
        """Only poses of both flights can show that the spot was in view, which ``not_seen_again`` requires."""
        if not self._visible_ids.isdisjoint(defect_ids):
            return dict(change="not_seen_again", spot_in_view="yes")
        if coverage != "inspected":
            return dict(change=coverage, spot_in_view="no")
        return dict(change="not_photographed", spot_in_view="no" if has_pose else "unknown")

    def compare_tower(self, name: str | None, coverage: str) -> Iterator[ChangeRow]:
        register = self._register
        defects = [defect for defect in register.list_tower_defects(name) if defect.status != "mistake"]
        current = [defect for defect in defects if (item := defect.current_observation) and item.box["is_counted"]]
        current_by_label = defaultdict[str, list[Defect]](list)
        # An unreviewed detection that has been decided since, or that is in this report, has its own row or none.
        unreviewed = {
            id_: label
            for id_, label in self._unreviewed[name].items()
            if id_ not in register.boxes.recorded_ids and not register.find_defect(id_)
        }
        unreviewed_labels = set(unreviewed.values())
        for defect in current:
            current_by_label[defect.label].append(defect)
            state = defect.state if defect.status != "repaired" else "repaired"
            yield dict(
                label=defect.label, defect_id=defect.id, state=state, **self._compare_defect(defect, unreviewed_labels)
            )

        current_ids = {defect.id for defect in current}
        earlier = [
            defect
            for defect in defects
            if defect.status == "open" and defect.id not in current_ids and self._is_earlier(defect)
        ]
        for defect in earlier:
            is_proposed = any(self._proposer.is_candidate(later, defect) for later in current_by_label[defect.label])
            has_pose = any("pose" in item.image for item in defect.observations) and name in self._surveyed_towers
            absence = self._describe_absence(defect.member_ids, has_pose, coverage)
            fields = dict(change="possibly_seen_again") if is_proposed else absence
            yield dict(**fields, label=defect.label, **_describe_previous(defect))
        for defect_id, label in unreviewed.items():
            if not current_by_label[label]:
                absence = self._describe_absence([defect_id], name in self._surveyed_towers, coverage)
                yield dict(**absence, label=label, previous_defect_id=defect_id, previous_state="unreviewed")
        if name and name in self.inspected_towers and coverage != "inspected" and not earlier and not unreviewed:
            yield dict(change=coverage)


def compare_flights(
    register: Register, coverages: Mapping[str | None, str], visible_ids: Mapping[str | None, Set[str]]
) -> list[ChangeRow]:
    """Return the rows of changes.csv: for the towers in ``coverages``, and then for the other earlier towers.

    ``visible_ids`` has, for each tower with poses, the earlier defects whose location its images show.
    """
    comparison = _Comparison(register, visible_ids)
    return [
        dict(tower=name, **row)
        for name in {**coverages, **comparison.inspected_towers}
        for row in comparison.compare_tower(name, coverages.get(name, "not_photographed"))
    ]

"""Compares the defects of two flights, tower by tower."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..geo import CLUSTER_RADIUS_M, Tower, TowerIndex
from .appearance import compute_similarities

MIN_SAME_DEFECT_SIMILARITY = 0.75
MAX_CANDIDATES = 500  # at one tower, which keeps the comparison linear in the number of defects


class DefectSnapshot(NamedTuple):
    """What the comparison needs of a defect that is confirmed, or unreviewed and on an insulator."""

    id: str
    label: str
    state: str
    priority: str | None
    comment: str
    image_keys: list[str]
    descriptor: str  # the bytes of ``compute_descriptor``, in hexadecimal


class TowerSnapshot(NamedTuple):
    """A tower in one flight. ``coverage`` is ``inspected``, ``no_usable_image`` or ``not_photographed``."""

    name: str
    latitude: float
    longitude: float
    listed: bool
    coverage: str
    defects: list[DefectSnapshot]


class Change(NamedTuple):
    """One row of the comparison. For a tower without defects that was not inspected again, both defects are None."""

    tower: str
    change: str
    current: DefectSnapshot | None
    previous: DefectSnapshot | None


def _stack_descriptors(defects: Sequence[DefectSnapshot]) -> np.ndarray:
    return np.array([np.frombuffer(bytes.fromhex(defect.descriptor), np.int8) for defect in defects])


def _match_defects(
    defects: Sequence[DefectSnapshot], candidates: Sequence[DefectSnapshot]
) -> dict[str, tuple[DefectSnapshot, float]]:
    """Return, by defect ID, the most similar candidate that it can be, with the similarity.

    A candidate must have the same class or look the same, since a reviewer may have corrected either class.
    Unreviewed defects may be views of one another, so several can share a candidate. Two defects that are both
    confirmed, or that are in one image, cannot.
    """
    if not defects or not (candidates := candidates[:MAX_CANDIDATES]):
        return {}
    similarities = compute_similarities(_stack_descriptors(defects), _stack_descriptors(candidates))
    candidate_labels = np.array([candidate.label for candidate in candidates])
    matches, claims = {}, defaultdict[int, set[str]](set)
    for row in np.argsort(-similarities.max(1), kind="stable"):
        defect, ranked_columns = defects[row], np.argsort(-similarities[row], kind="stable")
        is_eligible = (candidate_labels == defect.label) | (similarities[row] >= MIN_SAME_DEFECT_SIMILARITY)
        exclusive_keys = {*defect.image_keys, defect.state} - {"unreviewed"}
        for column in ranked_columns[is_eligible[ranked_columns]].tolist():
            if claims[column].isdisjoint(exclusive_keys):
                claims[column] |= exclusive_keys
                matches[defect.id] = candidates[column], float(similarities[row, column])
                break
    return matches


def _compare_tower(name: str, current: TowerSnapshot | None, previous: TowerSnapshot | None) -> Iterator[Change]:
    current_defects = current.defects if current else []
    previous_defects = previous.defects if previous else []
    was_inspected = previous is not None and previous.coverage == "inspected"
    matches = _match_defects(current_defects, previous_defects)
    for defect in current_defects:
        if defect.id in matches:
            match, similarity = matches[defect.id]
            change = "seen_before" if similarity >= MIN_SAME_DEFECT_SIMILARITY else "possibly_seen_before"
            yield Change(name, change, defect, match)
        else:
            yield Change(name, "new" if was_inspected else "no_earlier_image", defect, None)

    coverage = current.coverage if current else "not_photographed"
    # An earlier confirmed defect is always in some row, so that an open repair cannot drop out of the comparison.
    accounted_ids = {match.id for match, _ in matches.values()}
    accounted_ids |= _match_defects(
        [old for old in previous_defects if old.state != "confirmed"], current_defects
    ).keys()
    for defect in previous_defects:
        if defect.id not in accounted_ids:
            yield Change(name, "not_seen_again" if coverage == "inspected" else coverage, None, defect)
    if was_inspected and coverage != "inspected" and not previous_defects:
        yield Change(name, coverage, None, None)


def _pair_towers(current: Sequence[TowerSnapshot], previous: Sequence[TowerSnapshot]) -> dict[str, str]:
    """Map the names of current towers to those of previous ones: listed towers by name, and others by position."""
    listed_names = {tower.name for tower in previous if tower.listed}
    pairs = {tower.name: tower.name for tower in current if tower.listed and tower.name in listed_names}
    # A site is placed at its first image, which can be on either side of the tower.
    index = TowerIndex([Tower(*tower[:3]) for tower in previous if tower.name not in pairs], 2 * CLUSTER_RADIUS_M)
    candidates: list[tuple[Any, ...]] = []
    for tower in (tower for tower in current if tower.name not in pairs):
        name, distance_m = index.assign_tower({"latitude": tower.latitude, "longitude": tower.longitude})
        if distance_m is not None:
            candidates.append((distance_m, tower.name, name))
    paired_names = set(pairs.values())
    for _, current_name, previous_name in sorted(candidates):
        if previous_name not in paired_names:
            pairs[current_name] = previous_name
            paired_names.add(previous_name)
    return pairs


def compare_flights(current: Sequence[TowerSnapshot], previous: Sequence[TowerSnapshot]) -> list[Change]:
    """Return the changes in the order of ``current``, and then those of the towers that only ``previous`` has."""
    pairs = _pair_towers(current, previous)
    unpaired = {tower.name: tower for tower in previous}
    changes: list[Change] = []
    for tower in current:
        changes += _compare_tower(tower.name, tower, unpaired.pop(pairs[tower.name]) if tower.name in pairs else None)
    for tower in unpaired.values():
        # Sites are numbered anew in each report.
        changes += _compare_tower(tower.name if tower.listed else f"{tower.name} (previous flight)", None, tower)
    return changes

"""Where each defect is on its tower: its string, its disc, and the grade that follows. A reviewer's values prevail."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from ..geometry.cameras import LocalFrame, project_points
from ..geometry.poses import convert_pose
from ..geometry.strings import find_disc_position, find_string, find_tower_ends, is_truncated
from ..structures.defects import Defect, Observation, Priority
from ..structures.grading import FAILED_DISC_CLASSES, Grade, find_voltage_kv
from ..structures.poses import Position
from ..structures.results import get_image_size
from .register import Register

COMPASS_POINTS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
STRING_FIELDS = ("circuit", "phase", "side", "disc_count")  # entered for one defect, they apply to its string
MAX_STRING_LENGTH_M = 8
MIN_SIDE_DISTANCE_M = 1.5  # nearer to the tower's center, the bearing is noise
MAX_CENTER_ERROR_M = 10  # a measured center that is further from the listed position is another structure


class Placement(NamedTuple):
    """One defect on its string. docs/formats.md describes the columns that these become.

    Attributes:
        string: The reviewer's name for the string, or else the smallest ID among its defects.
        is_single_string: False if only the insulator is known, whose box may hold parallel strings.
        offset_m: East and north from the tower's center.
        disc_numbers: The failed discs, from 1 at the tower end if ``is_from_tower_end``, or else at the nearer end.
        failed_disc_count: That of the whole string, among its open defects and this one.
        view: The clearest view of the whole string, or the reviewer's choice.
        priority: The reviewer's, or else the suggested one.
    """

    string: str
    is_string_named: bool
    is_single_string: bool
    circuit: str | None
    phase: str | None
    side: str | None
    height_m: float | None
    offset_m: tuple[float, float] | None
    disc_numbers: list[int]
    disc_count: int | None
    is_from_tower_end: bool
    failed_disc_count: int
    grade: Grade
    view: Observation
    priority: Priority | None


def get_insulator_xyxy(observation: Observation) -> list[float] | None:
    """Return the box of the insulator on which the model found a defect."""
    boxes, index = observation.image["boxes"], observation.box["box_index"]
    insulator_index = None if index is None else boxes[index].get("insulator")
    return None if insulator_index is None else boxes[insulator_index]["xyxy"]


def get_corrections(register: Register, defect: Defect) -> dict[str, Any]:
    """Return what reviewers entered about the string of ``defect`` or of its members."""
    values = filter(None, reversed(register.log.get_values("placement", *defect.member_ids)))
    return {key: item for value in values for key, item in value.items()}


def list_views(defect: Defect) -> list[Observation]:
    """Return the observations that are not dismissed and have an image."""
    return [item for item in defect.observations if item.box["state"] != "dismissed" and "preview" in item.image]


def select_string_view(register: Register, defect: Defect) -> Observation:
    """Return the reviewer's view or, of the latest flight, the one whose whole string is longest in pixels."""
    chosen_key = get_corrections(register, defect).get("view")

    def rank_view(item: Observation) -> tuple[Any, ...]:
        xyxy = get_insulator_xyxy(item) or [0, 0, 0, 0]
        is_whole = not is_truncated(xyxy, get_image_size(item.image))
        # The score favors a view in which the defect is plain to see, over a larger one in which it is hidden.
        clarity = math.dist(xyxy[:2], xyxy[2:]) * math.sqrt(item.box["score"] or 1)
        is_confirmed = item.box["state"] == "confirmed"
        return item.image_key == chosen_key, is_confirmed, is_whole, register.get_flight(item.image_key), clarity

    return max(list_views(defect), key=rank_view, default=defect.observations[0])


def _get_string_key(item: Observation) -> tuple[int, ...] | None:
    match = find_string(item.image, item.box["xyxy"])
    return match[0] if match else (item.box["insulator_number"],) if item.box["insulator_number"] else None


def _iterate_projected_votes(register: Register, defect: Defect, other: Defect, position: Position) -> Iterator[bool]:
    """Yield, for the views of ``defect``, whether ``other`` at ``position`` projects onto the same string."""
    frame, flight = LocalFrame(*position[:2]), register.get_last_flight(other)
    for item in list_views(defect):
        if (
            "pose" in item.image
            and (xyxy := get_insulator_xyxy(item))
            and register.get_flight(item.image_key) == flight
        ):
            cameras, size_wh = convert_pose(item.image["pose"], frame)[None], np.array(get_image_size(item.image))
            point = project_points(cameras, np.array(0), np.array([0, 0, position.height_m]))[0]
            pixel, corners = point * size_wh.max() + size_wh / 2, np.reshape(item.box["xyxy"], (2, 2))
            if match := find_string(item.image, item.box["xyxy"]):
                yield find_string(item.image, (corners - corners.mean(0) + pixel).ravel().tolist()) == match
            else:
                yield bool((xyxy[:2] <= pixel).all() and (pixel <= xyxy[2:]).all())


def _compute_distance_m(first: Position, second: Position) -> float:
    return math.hypot(*LocalFrame(*first[:2]).convert_to_meters(*second[:2]), first.height_m - second.height_m)


def _iterate_string_pairs(register: Register, defects: Sequence[Defect]) -> Iterator[tuple[int, int]]:
    """Yield the indices of two defects that most of their views show on one string."""
    keys = [{item.image_key: _get_string_key(item) for item in list_views(defect)} for defect in defects]
    members = defaultdict[tuple[object, ...], list[int]](list)
    for index, string_keys in enumerate(keys):
        for image_key, string_key in string_keys.items():
            members[image_key, string_key] += [index] if string_key else []
    votes = Counter(pair for indices in members.values() for pair in combinations(indices, 2))
    positions = {index: defect.position for index, defect in enumerate(defects) if defect.position}
    for first, second in sorted({*votes, *combinations(positions, 2)}):
        is_located = first in positions and second in positions
        if is_located and _compute_distance_m(positions[first], positions[second]) > MAX_STRING_LENGTH_M:
            continue
        if common_keys := keys[first].keys() & keys[second].keys():
            is_same = 2 * votes[first, second] > len(common_keys)
        else:
            ballots = (
                list(_iterate_projected_votes(register, defects[own], defects[other], positions[other]))
                for own, other in ((first, second), (second, first))
            )
            is_same = all(2 * sum(ballot) > len(ballot) for ballot in ballots)
        if is_same:
            yield first, second


def _group_by_string(register: Register, defects: Sequence[Defect], names: Sequence[str]) -> list[list[int]]:
    """Return the indices of each string's defects. Two different ``names`` are never one string."""
    groups_by_name = defaultdict[str | int, list[int]](list)
    groups = [groups_by_name[name.casefold() or index] for index, name in enumerate(names)]
    for index, group in enumerate(groups):
        group.append(index)
    for first, second in _iterate_string_pairs(register, defects):
        group, other = groups[first], groups[second]
        if group is not other and not any(names[a] and names[b] for a, b in product(group, other)):
            group += other
            for index in other:
                groups[index] = group
    return list({id(group): group for group in groups}.values())


def _list_located_views(register: Register, defect: Defect) -> list[Observation]:
    """Return the views with a pose of the latest flight that has two, from which the defect has its position."""
    views = [item for item in list_views(defect) if "pose" in item.image]
    counts = Counter(register.get_flight(item.image_key) for item in views)
    flight = max((flight for flight, count in counts.items() if count > 1), default=None)
    return [item for item in views if register.get_flight(item.image_key) == flight]


def _find_offset_m(register: Register, defect: Defect) -> tuple[float, float] | None:
    """The center that the images give has the same GPS bias as the defect, so it is preferred to the listed one."""
    if not defect.position:
        return None
    tower = register.towers.towers[defect.tower] if defect.tower else None
    measured = (item.image["pose"].get("tower_center") for item in _list_located_views(register, defect))
    centers = [*filter(None, measured)][:1]
    listed = [[tower.latitude, tower.longitude]] if tower and tower.listed else []
    offsets = [LocalFrame(*center).convert_to_meters(*defect.position[:2]) for center in centers + listed]
    if not offsets:
        return None
    return offsets[0] if math.dist(offsets[0], offsets[-1]) < MAX_CENTER_ERROR_M else offsets[-1]


def _combine_disc_positions(
    register: Register, defect: Defect, offset_m: tuple[float, float] | None
) -> tuple[list[int], int | None, bool]:
    """Return the failed discs' numbers and the string's count, by the median view, and whether 1 is the tower end."""
    discs = {
        item.image_key: disc
        for item in list_views(defect)
        if (disc := find_disc_position(item.image, item.box["xyxy"]))
    }
    if not discs:
        return [], None, False
    count, tower_ends = median_low(disc.disc_count for disc in discs.values()), dict[str, int]()
    views = [
        (item, match[1])
        for item in _list_located_views(register, defect)
        if (match := find_string(item.image, item.box["xyxy"]))
    ]
    if defect.position and views:
        frame, center_m = LocalFrame(*defect.position[:2]), offset_m and (-offset_m[0], -offset_m[1])
        ends = find_tower_ends(
            [(item.image, string["end_points"]) for item, string in views], frame, defect.position.height_m, center_m
        )
        tower_ends = dict(zip((item.image_key for item, _ in views), ends or (), strict=False))
    discs = {key: disc for key, disc in discs.items() if disc.disc_count == count}
    readings = {
        key: (disc.numbers, [count + 1 - number for number in disc.numbers[::-1]]) for key, disc in discs.items()
    }
    oriented = [numbers[tower_ends[key]] for key, numbers in readings.items() if key in tower_ends]
    candidates = sorted(oriented or map(min, readings.values()))
    return candidates[(len(candidates) - 1) // 2], count, bool(oriented)


def name_bearing(bearing_deg: float) -> str:
    """Return the nearest of the eight ``COMPASS_POINTS``."""
    return COMPASS_POINTS[round(bearing_deg / 45) % 8]


def _name_side(offset_m: tuple[float, float] | None) -> str | None:
    if not offset_m or math.hypot(*offset_m) < MIN_SIDE_DISTANCE_M:
        return None
    return name_bearing(math.degrees(math.atan2(*offset_m)))


def _place_string(
    register: Register, defects: Sequence[Defect], corrections: Sequence[dict[str, Any]]
) -> Iterator[Placement]:
    offsets = [_find_offset_m(register, defect) for defect in defects]
    discs = [_combine_disc_positions(register, *pair) for pair in zip(defects, offsets, strict=True)]
    shared = {
        key: value for item in corrections[::-1] for key, value in item.items() if key in (*STRING_FIELDS, "string")
    }
    counts = [count for _, count, _ in discs if count]
    disc_count = shared.get("disc_count") or (median_low(counts) if counts else None)
    failed_count = sum(
        item.get("failed_disc_count", max(len(numbers), 1) if defect.label in FAILED_DISC_CLASSES else 0)
        for defect, item, (numbers, _, _) in zip(defects, corrections, discs, strict=True)
    )
    tower = register.towers.towers[defects[0].tower] if defects[0].tower else None
    grade = register.grading_rule.grade_string(failed_count, disc_count, tower and find_voltage_kv(tower.attributes))
    is_single_string = "string" in shared or all(
        any(find_string(item.image, item.box["xyxy"]) for item in list_views(defect)) for defect in defects
    )
    if len(defects) > 1 and failed_count > 1 and not is_single_string:
        notes = ["it assumes that the insulator's failed discs are on one string", grade.note]
        grade = grade._replace(note="; ".join(filter(None, notes)))
    side = next(filter(None, map(_name_side, offsets)), None)
    for defect, own, offset_m, (numbers, _, is_oriented) in zip(defects, corrections, offsets, discs, strict=True):
        values, is_failed = shared | own, own.get("failed_disc_count", defect.label in FAILED_DISC_CLASSES)
        if "disc_number" in own:
            numbers, is_oriented = (
                [own["disc_number"] + step for step in range(own.get("failed_disc_count") or 1)],
                True,
            )
        yield Placement(
            string=shared.get("string") or min(item.id for item in defects),
            is_string_named="string" in shared,
            is_single_string=is_single_string,
            circuit=values.get("circuit"),
            phase=values.get("phase"),
            side=values.get("side", side),
            height_m=values.get("height_m", defect.position and round(defect.position.height_m, 1)),
            offset_m=offset_m,
            disc_numbers=numbers,
            disc_count=disc_count,
            is_from_tower_end=is_oriented,
            failed_disc_count=failed_count,
            grade=grade if is_failed else Grade(),
            view=select_string_view(register, defect),
            priority=defect.priority or (grade.priority if is_failed else None),
        )


def compute_placements(register: Register, defects: Sequence[Defect]) -> dict[str, Placement]:
    """Return the placement of each of ``defects``, which are at one tower, by its ID."""
    corrections, placements = [get_corrections(register, defect) for defect in defects], dict[str, Placement]()
    for indices in _group_by_string(register, defects, [item.get("string", "") for item in corrections]):
        members = [defects[index] for index in indices]
        string_placements = _place_string(register, members, [corrections[index] for index in indices])
        placements.update(zip((defect.id for defect in members), string_placements, strict=True))
    return placements

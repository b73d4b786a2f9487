"""A defect's position, string and grade, as columns and in words."""

from typing import Any

from ..store.placements import Placement
from ..structures.defects import Defect

POSITION_COLUMNS = (
    *("defect_latitude", "defect_longitude", "defect_height_m", "height_datum", "defect_uncertainty_m", "located_by"),
)
PLACEMENT_COLUMNS = (
    *("string", "circuit", "phase", "side", "string_height_m", "disc_number", "disc_count", "disc_counted_from"),
    *("failed_discs_on_string", "suggested_priority", "grade", "grade_rule", "grade_note"),
)
_DATUM_TITLES = dict(take_off="the take-off point", sea_level="sea level")
_SOURCE_TITLES = dict(images="camera poses refined from the images", tags="the aircraft's tags alone")


def create_position_fields(defect: Defect) -> dict[str, Any]:
    """Return the ``POSITION_COLUMNS``."""
    return dict(zip(POSITION_COLUMNS, defect.position or [None] * len(POSITION_COLUMNS), strict=True))


def create_placement_fields(placement: Placement, rule_name: str) -> dict[str, Any]:
    """Return the ``PLACEMENT_COLUMNS``."""
    numbers, grade = placement.disc_numbers, placement.grade
    origin = "tower_end" if placement.is_from_tower_end else "nearer_end"
    values = (
        *(placement.string, placement.circuit, placement.phase, placement.side, placement.height_m),
        *(numbers[0] if numbers else None, placement.disc_count, origin if numbers else None),
        *(placement.failed_disc_count, grade.priority, grade.name, rule_name if any(grade) else None, grade.note),
    )
    return dict(zip(PLACEMENT_COLUMNS, values, strict=True))


def describe_string(defect: Defect, placement: Placement) -> str:
    """Return, for example, "String at circuit 2, phase B, north-east side, 13.5 m above the take-off point"."""
    height = None
    if placement.height_m is not None:
        is_measured = defect.position and round(defect.position.height_m, 1) == placement.height_m
        datum = f"above {_DATUM_TITLES[defect.position.height_datum]}" if defect.position and is_measured else "high"
        height = f"{placement.height_m:g} m {datum}"
    parts = [
        placement.string if placement.is_string_named else None,
        placement.circuit and f"circuit {placement.circuit}",
        placement.phase and f"phase {placement.phase}",
        placement.side and f"{placement.side} side",
        height,
    ]
    noun = "String" if placement.is_single_string else "Insulator"
    return f"{noun}: {', '.join(filter(None, parts)) or 'not located; see the images'}"


def describe_disc(placement: Placement) -> str:
    """Return, for example, "Disc 4 of 16 from the tower end"."""
    if not (numbers := placement.disc_numbers):
        return f"One of {placement.disc_count} discs" if placement.disc_count else "Discs not counted"
    text = f"Disc {numbers[0]}" if len(numbers) == 1 else f"Discs {numbers[0]} to {numbers[-1]}"
    text += f" of {placement.disc_count}" if placement.disc_count else ""
    return f"{text} from the {'tower end' if placement.is_from_tower_end else 'nearer end, which may be either'}"


def describe_priority(defect: Defect, placement: Placement | None) -> str | None:
    """Return the reviewer's priority, or else, for example, "low (suggested)"."""
    return defect.priority or (f"{placement.priority} (suggested)" if placement and placement.priority else None)


def describe_grade(placement: Placement, rule_name: str) -> str | None:
    """State the suggested priority and its reason, or return None if the rule does not cover the defect."""
    if not any(grade := placement.grade):
        return None
    title = f"{grade.priority or 'none'}{grade.name and f' ({grade.name})'}"
    reason = f"{placement.failed_disc_count} failed disc{'' if placement.failed_disc_count == 1 else 's'}"
    return f"Suggested priority: {title}, for {reason}, by {rule_name}{grade.note and f'; {grade.note}'}."


def describe_position(defect: Defect) -> str | None:
    """State the coordinates, their uncertainty and their source."""
    if not (position := defect.position):
        return None
    coordinates = f"{position.latitude:.6f}, {position.longitude:.6f} ± {position.uncertainty_m:g} m"
    return f"At {coordinates}, from {_SOURCE_TITLES[position.source]}."

"""A label file's content for one image, before it is paired with that image, and parsing helpers."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError

from ..coco_ids import CocoEntry
from ..structures import BoxAnnotation, ValidationIssue

PARSE_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class UnknownRenameError(InputError):
    """``rename`` has old ``names`` that the dataset lacks."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


@dataclass
class RawAnnotation:
    """One image's entries in the label file ``source``, in that file's coordinates."""

    source: Path
    format: str
    image_name: str  # the image's name or path, as the file gives it
    declared_wh: tuple[float, float] | None = None
    boxes: list[BoxAnnotation] = field(default_factory=list)
    crowds: list[BoxAnnotation] = field(default_factory=list)
    issues: list[ValidationIssue] = field(default_factory=list)
    coco_entries: list[CocoEntry] = field(default_factory=list)
    ignored_annotations: list[RawAnnotation] = field(default_factory=list)  # the image's, in other formats

    def add_parse_error(self, source: str, error: Exception) -> None:
        """Record a fatal issue for the entry at ``source``."""
        self.issues.append(ValidationIssue("malformed label", source, describe_parse_error(error), is_fatal=True))


def check_rename(rename: Mapping[str, str], classes: Collection[str], root: Path) -> dict[str, str]:
    """Return ``rename`` with normalized names, whose old names must all be among the ``classes`` of ``root``."""
    normalized = {normalize_class_name(old): normalize_class_name(new) for old, new in rename.items()}
    if unknown := sorted(normalized.keys() - classes):
        raise UnknownRenameError(f"{root}: --rename names {unknown}, but the classes are {sorted(classes)}", unknown)
    return normalized


def describe_parse_error(error: Exception) -> str:
    """Return the reason for a parse error, worded to follow a file name."""
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def parse_numbers(values: Iterable[Any]) -> list[float]:
    """Convert ``values`` to floats, and raise ``ValueError`` unless all are finite."""
    parsed = [float(value) for value in values]
    if not all(map(math.isfinite, parsed)):
        raise ValueError(f"{parsed} holds a value that is not finite")
    return parsed


def compute_bounding_box(coordinates: Iterable[Any]) -> tuple[float, ...]:
    """Return the xyxy bounding box of points given as x, y, x, y, ..."""
    flat = parse_numbers(coordinates)
    return min(flat[0::2]), min(flat[1::2]), max(flat[0::2]), max(flat[1::2])


def enclose_rotated_box(xyxy: tuple[float, ...], degrees: Any) -> tuple[float, ...]:
    """Return the xyxy bounding box of ``xyxy`` rotated about its center, as CVAT's ``rotation`` attribute means."""
    radians = math.radians(*parse_numbers([degrees or 0]))
    cosine, sine = abs(math.cos(radians)), abs(math.sin(radians))
    left, top, right, bottom = xyxy
    width, height = right - left, bottom - top
    margin_x = (width * cosine + height * sine - width) / 2
    margin_y = (width * sine + height * cosine - height) / 2
    return left - margin_x, top - margin_y, right + margin_x, bottom + margin_y


def parse_declared_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Return (width, height), or None if either is missing, zero or not a number."""
    try:
        size = parse_numbers((width, height))
    except PARSE_ERRORS:
        return None
    return (size[0], size[1]) if min(size) > 0 else None


def match_image_name(annotation_path: Path, declared_name: Any) -> str:
    """Return the name to pair by. A stored image name is often stale, so it counts only if it has the file's stem."""
    name = str(declared_name or "").strip().replace("\\", "/").rpartition("/")[2]
    return name if name.rpartition(".")[0] == annotation_path.stem else annotation_path.name

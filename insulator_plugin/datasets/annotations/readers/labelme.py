"""LabelMe JSON, one file an image. Shapes that share a label and a ``group_id`` are the parts of one object."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

from insulator_inspect.structures.roles import normalize_class_name

from ..structures import BoxAnnotation, ValidationIssue
from .raw_annotation import (
    PARSE_ERRORS,
    RawAnnotation,
    compute_bounding_box,
    match_image_name,
    parse_declared_size,
    parse_numbers,
)

RESERVED_LABELS = ("__ignore__", "_background_")


def read_labelme(path: Path, content: Any) -> list[RawAnnotation] | None:
    """Return the annotations in the parsed JSON ``content``, or None if it is not LabelMe's."""
    if not (isinstance(content, dict) and "shapes" in content):
        return None
    size_wh = parse_declared_size(content.get("imageWidth"), content.get("imageHeight"))
    raw_annotation = RawAnnotation(path, "labelme", match_image_name(path, content.get("imagePath")), size_wh)
    objects: dict[int | tuple[str, str], BoxAnnotation] = {}
    for number, shape in enumerate(content["shapes"], 1):
        source = f"{path}, shape {number}"
        try:
            shape_type, points = shape.get("shape_type"), parse_numbers(chain.from_iterable(shape["points"]))
            label = normalize_class_name("" if shape["label"] is None else str(shape["label"]))
            if label in RESERVED_LABELS:
                raw_annotation.issues.append(ValidationIssue(f"{label} shape left out", source))
                continue
            if shape_type in ("point", "points", "line", "linestrip"):
                raw_annotation.issues.append(ValidationIssue("point or line left out", source))
                continue
            if shape_type == "circle":  # its center, and a point on its rim
                (x, y), radius = points[:2], math.dist(points[:2], points[2:])
                points = [x - radius, y - radius, x + radius, y + radius]
            key = number if shape.get("group_id") in (None, "") else (label, str(shape["group_id"]))
            box = objects.get(key, BoxAnnotation(label, (), source))
            objects[key] = box._replace(xyxy=compute_bounding_box((*box.xyxy, *compute_bounding_box(points))))
        except PARSE_ERRORS as error:
            raw_annotation.add_parse_error(source, error)
    raw_annotation.boxes = list(objects.values())
    return [raw_annotation]

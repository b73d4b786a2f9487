"""Adds a label file's boxes to their image, with an issue for each box that is changed or left out."""

from collections.abc import Mapping

import numpy as np

from insulator_inspect.structures.roles import normalize_class_name

from .readers.raw_annotation import RawAnnotation
from .structures import BoxAnnotation, ImageAnnotation, ValidationIssue

MAX_UNREPORTED_OVERHANG_PX = 0.5


def add_valid_boxes(
    raw_annotation: RawAnnotation, xyxy: np.ndarray, record: ImageAnnotation, rename: Mapping[str, str]
) -> list[ValidationIssue]:
    """Append the boxes and crowd regions of ``raw_annotation`` to ``record``, clipped to the image.

    Args:
        raw_annotation: The label file's content.
        xyxy: (N, 4) its boxes and then its crowd regions, in pixels of the upright image.
        record: The image.
        rename: New class names, by normalized old name.

    Returns:
        An issue for each box that was clipped or left out.
    """
    issues = []
    clipped_xyxy = xyxy.clip(0, np.tile(record.size_wh, 2))
    for boxes, valid_boxes, start in (
        (raw_annotation.boxes, record.boxes, 0),
        (raw_annotation.crowds, record.crowds, len(raw_annotation.boxes)),
    ):
        existing = {(box.label, box.xyxy) for box in valid_boxes}
        for raw_box, unclipped, clipped in zip(boxes, xyxy[start:], clipped_xyxy[start:], strict=False):
            label = normalize_class_name(raw_box.label)
            box = BoxAnnotation(rename.get(label, label), tuple(clipped.round(3).tolist()), raw_box.source)
            if not box.label:
                issue = ValidationIssue("malformed label", box.source, "the class name is empty", is_fatal=True)
            elif box.xyxy[2] <= box.xyxy[0] or box.xyxy[3] <= box.xyxy[1]:
                coordinates = str(unclipped.round(1).tolist())
                issue = ValidationIssue("box with no area in the image left out", box.source, coordinates)
            elif (box.label, box.xyxy) in existing:
                issue = ValidationIssue("repeated box left out", box.source)
            else:
                valid_boxes.append(box)
                existing.add((box.label, box.xyxy))
                if np.abs(unclipped - clipped).max() <= MAX_UNREPORTED_OVERHANG_PX:
                    continue
                issue = ValidationIssue("box clipped to the image", box.source, str(unclipped.round(1).tolist()))
            issues.append(issue._replace(image_path=record.path, xyxy=box.xyxy))
    return issues

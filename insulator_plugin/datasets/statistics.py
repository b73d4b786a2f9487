"""Box counts and box sizes of a dataset."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from .annotations.structures import AnnotationSet, ImageAnnotation, ValidationIssue

MIN_SIDE_PX = 8  # one cell of a detector's finest level


class BoxStatistics(NamedTuple):
    """The boxes of one class in one split. ``side_percentiles`` is formatted for display."""

    split: str
    image_count: int
    class_name: str
    box_count: int
    side_percentiles: str


def get_statistics_headers(image_size: int) -> list[str]:
    """Return a column title for each field of ``BoxStatistics``."""
    return ["split", "images", "class", "boxes", f"side at {image_size} px: 5% / median / 95%"]


def _compute_scaled_sizes(record: ImageAnnotation, image_size: int) -> np.ndarray:
    """Return the (N, 2) widths and heights of the boxes when the image's long side is ``image_size``."""
    xyxy = np.array([box.xyxy for box in record.boxes]).reshape(-1, 4)
    return (xyxy[:, 2:] - xyxy[:, :2]) * image_size / max(record.size_wh)


def find_small_boxes(annotations: AnnotationSet, image_size: int) -> list[ValidationIssue]:
    """Return an issue for each box with a side under ``MIN_SIDE_PX`` when the image's long side is ``image_size``."""
    kind = f"box under {MIN_SIDE_PX} px at input size {image_size}"
    return [
        ValidationIssue(kind, box.source, "{:.1f} x {:.1f} px".format(*size_wh), image_path=record.path, xyxy=box.xyxy)
        for record in annotations.records
        for box, size_wh in zip(record.boxes, _compute_scaled_sizes(record, image_size), strict=True)
        if size_wh.min() < MIN_SIDE_PX
    ]


def summarize_boxes(annotations: AnnotationSet, image_size: int) -> list[BoxStatistics]:
    """Return a row for each split and class. A box's side is the square root of its area."""
    rows = []
    for split in annotations.splits or ["all"]:
        records, sides_by_class = annotations.get_split(split), defaultdict(list)
        for record in records:
            for box, area in zip(record.boxes, _compute_scaled_sizes(record, image_size).prod(1), strict=True):
                sides_by_class[box.label].append(area**0.5)
        for name in annotations.classes:
            sides = sides_by_class[name]
            percentiles = "{:.0f} / {:.0f} / {:.0f}".format(*np.percentile(sides, [5, 50, 95])) if sides else ""
            rows.append(BoxStatistics(split, len(records), name, len(sides), percentiles))
    return rows

"""How the classes' boxes relate in the training data: as part of another box, as the same box, or not at all."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from insulator_inspect.structures.box_ops import compute_box_sizes, compute_iof, compute_iou
from insulator_inspect.structures.flagging import MIN_INSULATOR_IOF

from .annotations.structures import BoxAnnotation, ImageAnnotation

MAX_PART_AREA_RATIO = 0.7  # a larger box is a second label of the same string, or its neighbor, and not a part of it
MIN_ENCLOSED_FRACTION = 0.8  # below this, requiring an insulator would discard too many of a class's defects
MIN_SHARED_BOX_IOU = 0.7
MIN_SHARED_BOX_FRACTION = 0.2  # fewer are annotation errors, or neighbors that overlap

type EnclosedFractions = dict[str, dict[str, float]]


def _find_enclosing_classes(
    boxes: Sequence[BoxAnnotation], others: Sequence[BoxAnnotation], max_area_ratio: float
) -> list[set[str]]:
    """Return, for each of ``boxes``, the classes of the ``others`` that it lies on."""
    xyxy, other_xyxy = (np.reshape([box.xyxy for box in group], (-1, 4)) for group in (boxes, others))
    is_smaller = compute_box_sizes(xyxy).prod(1)[:, None] <= max_area_ratio * compute_box_sizes(other_xyxy).prod(1)
    is_enclosed = is_smaller & (compute_iof(xyxy, other_xyxy) >= MIN_INSULATOR_IOF)
    return [{others[index].label for index in np.flatnonzero(row).tolist()} for row in is_enclosed]


def compute_enclosed_fractions(
    records: Sequence[ImageAnnotation], classes: Sequence[str], inherited: EnclosedFractions | None = None
) -> EnclosedFractions:
    """Return ``fractions[inner][outer]``: the fraction of the boxes of class ``inner`` that are part of an ``outer``.

    Every pair of classes is measured, because export can still change the roles. A box in a region where ``outer`` is
    ignored is no evidence. A pair with no evidence has its ``inherited`` value, from the initial weights, or none.
    """
    boxed_classes = {box.label for record in records for box in record.boxes}
    enclosed_counts, box_counts = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for record in records:
        enclosing = _find_enclosing_classes(record.boxes, record.boxes, MAX_PART_AREA_RATIO)
        ignored = _find_enclosing_classes(record.boxes, record.crowds, np.inf)
        for box, outer_classes, ignored_classes in zip(record.boxes, enclosing, ignored, strict=True):
            enclosed_counts.update((box.label, outer) for outer in outer_classes)
            box_counts.update((box.label, outer) for outer in boxed_classes - (ignored_classes - outer_classes))
    fractions = {name: dict(row) for name, row in (inherited or {}).items() if name in classes}
    for (inner, outer), box_count in sorted(box_counts.items()):
        row = fractions.setdefault(inner, {})
        if outer != inner:
            row[outer] = round(enclosed_counts[inner, outer] / box_count, 3)
    return fractions


def is_standalone(fractions: Mapping[str, float], insulator_classes: Sequence[str], default: bool) -> bool:
    """Return whether a class with these enclosed ``fractions`` stands alone, or ``default`` without evidence."""
    measured = [fractions[name] for name in insulator_classes if name in fractions]
    return sum(measured) < MIN_ENCLOSED_FRACTION if measured else default


def find_multi_label_classes(records: Sequence[ImageAnnotation]) -> list[str]:
    """Return the classes whose boxes often coincide with those of another, as a string's two labels do."""
    shared_counts, box_counts = Counter[str](), Counter[str]()
    for record in records:
        xyxy = np.reshape([box.xyxy for box in record.boxes], (-1, 4))
        names = np.array([box.label for box in record.boxes], str)
        is_shared = ((compute_iou(xyxy, xyxy) >= MIN_SHARED_BOX_IOU) & (names[:, None] != names)).any(1)
        shared_counts.update(names[is_shared].tolist())
        box_counts.update(names.tolist())
    return sorted(name for name, count in shared_counts.items() if count >= MIN_SHARED_BOX_FRACTION * box_counts[name])

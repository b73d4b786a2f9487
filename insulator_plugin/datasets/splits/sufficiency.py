"""What the labels of a split can and cannot measure."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..annotations.structures import AnnotationSet, ImageAnnotation

MIN_VAL_IMAGES = 10
MIN_VAL_BOXES = 10  # with fewer, one box moves a score by over 10 points


def describe_small_val(annotations: AnnotationSet, roles: Mapping[str, str | None]) -> str | None:
    """Return a sentence if val has too few images or boxes for a score. Only defects count, if the data has any."""
    val = annotations.get_split("val")
    has_defects = any(roles.get(box.label) == "defect" for record in annotations.records for box in record.boxes)
    box_count = sum(not has_defects or roles.get(box.label) == "defect" for record in val for box in record.boxes)
    if len(val) >= MIN_VAL_IMAGES and box_count >= MIN_VAL_BOXES:
        return None
    return (
        f"Val is too small for a score: it has {len(val)} of the {MIN_VAL_IMAGES} images and {box_count} of the "
        f"{MIN_VAL_BOXES} {'defect ' if has_defects else ''}boxes that one needs."
    )


def list_rare_classes(records: Sequence[ImageAnnotation], classes: Sequence[str]) -> list[str]:
    """Return the ``classes`` that have too few boxes in ``records`` to choose a threshold on."""
    counts = Counter(box.label for record in records for box in record.boxes)
    return [name for name in classes if counts[name] < MIN_VAL_BOXES]


def describe_unchecked_images(records: Sequence[ImageAnnotation]) -> list[str]:
    """Return a sentence on what a score on ``records`` cannot measure, or none if all were fully checked."""
    if not (count := sum(record.is_partly_checked for record in records)):
        return []
    return [
        f"{count} of these {len(records)} images were not fully checked. Away from their decided boxes, a score "
        "cannot measure false boxes or missed defects."
    ]


def describe_score_limits(annotations: AnnotationSet, split: str, roles: Mapping[str, str | None]) -> list[str]:
    """Return sentences on what a score on ``split`` cannot measure."""
    small_val_note = describe_small_val(annotations, roles) if split == "val" else None
    return [*filter(None, [small_val_note]), *describe_unchecked_images(annotations.get_split(split))]

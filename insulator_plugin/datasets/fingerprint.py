"""A fingerprint of the data that training reads. It depends on content and order, and on no path."""

import hashlib
import json
from typing import NamedTuple

from insulator_inspect.utils.files import hash_file
from insulator_inspect.utils.parallel import map_with_progress

from .annotations.structures import AnnotationSet, ImageAnnotation


class DataFingerprint(NamedTuple):
    """SHA-256 digests, in hexadecimal."""

    images_sha256: str
    annotations_sha256: str


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _describe_boxes(record: ImageAnnotation) -> list[tuple[str, ...]]:
    groups = {"": record.boxes, "dismissed ": record.hard_negatives}
    if record.is_partly_checked:
        groups["unchecked "] = record.crowds
    return [
        (prefix + box.label, *(f"{value:.2f}" for value in box.xyxy))
        for prefix, boxes in groups.items()
        for box in boxes
    ]


def compute_fingerprint(annotations: AnnotationSet) -> DataFingerprint:
    """Hash the image files of train and val, and their boxes to 0.01 px."""
    image_hashes: list[list[str]] = []
    boxes: list[list[tuple[str, ...]]] = []
    for records in (annotations.get_split("train"), annotations.get_split("val")):
        image_hashes.append(map_with_progress(hash_file, [record.path for record in records], "Hashing images"))
        boxes += map(_describe_boxes, records)
    return DataFingerprint(_hash_json(image_hashes), _hash_json(boxes))

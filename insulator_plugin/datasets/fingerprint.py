"""A fingerprint of the data that training reads. It depends on content and order, and on no path."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from threading import Lock
from typing import NamedTuple, TypedDict

from cachetools import LRUCache, cached

from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.files import get_file_state, hash_file
from insulator_inspect.utils.parallel import map_with_progress

from .annotations.structures import AnnotationSet, ImageAnnotation
from .spec import DatasetSpec

UNSPLIT = ""  # the key of the images that are in no split


class DataFingerprint(NamedTuple):
    """SHA-256 digests, in hexadecimal."""

    images_sha256: str
    annotations_sha256: str


class SourceFingerprint(TypedDict):
    """The data as ``--data`` gives it, with every split."""

    options: dict[str, object]  # the classes, and the options that affect training but not reading
    images: dict[str, str]  # a SHA-256 by split
    labels: dict[str, str]


@cached(LRUCache(200_000), key=lambda path: (path, get_file_state(path)), lock=Lock())
def _hash_image(path: Path) -> str:
    return hash_file(path)


def _hash_images(records: Sequence[ImageAnnotation]) -> list[str]:
    return map_with_progress(_hash_image, [record.path for record in records], "Hashing images")


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _describe_boxes(record: ImageAnnotation) -> list[tuple[str, ...]]:
    groups = {"": record.boxes, "dismissed ": record.hard_negatives}
    if record.is_partly_checked:
        groups["unchecked "] = record.crowds
    discs = zip(record.discs.centers, record.discs.is_missing, strict=True) if record.discs else ()
    return [("disc", f"{x:.2f}", f"{y:.2f}", str(is_missing)) for (x, y), is_missing in discs] + [
        (prefix + box.label, *(f"{value:.2f}" for value in box.xyxy))
        for prefix, boxes in groups.items()
        for box in boxes
    ]


def compute_fingerprint(annotations: AnnotationSet) -> DataFingerprint:
    """Hash the image files of train and val, and their boxes to 0.01 px."""
    image_hashes: list[list[str]] = []
    boxes: list[list[tuple[str, ...]]] = []
    for records in (annotations.get_split("train"), annotations.get_split("val")):
        image_hashes.append(_hash_images(records))
        boxes += map(_describe_boxes, records)
    return DataFingerprint(_hash_json(image_hashes), _hash_json(boxes))


def hash_labels(records: Iterable[ImageAnnotation]) -> str:
    """Hash the boxes of ``records``, and the ignored regions that a label file gives."""
    return _hash_json(
        [
            (_describe_boxes(record), [(box.label, *map(round, box.xyxy)) for box in record.crowds if box.source])
            for record in records
        ]
    )


def compute_source_fingerprint(annotations: AnnotationSet, dataset_spec: DatasetSpec) -> SourceFingerprint:
    """Fingerprint ``annotations``, which were read with ``dataset_spec``."""
    records_by_split = {name: annotations.get_split(name) for name in annotations.splits}
    records_by_split[UNSPLIT] = [record for record in annotations.records if not record.splits]
    options: dict[str, object] = {
        "the list of classes": annotations.classes,
        "--data-weights": list(dataset_spec.weights or ()),
        "--all-labeled": dataset_spec.all_labeled,
        "--insulator-class": sorted(map(normalize_class_name, dataset_spec.insulator_classes)),
        "--defect-class": sorted(map(normalize_class_name, dataset_spec.defect_classes)),
    }
    return SourceFingerprint(
        options=options,
        images={name: _hash_json(_hash_images(records)) for name, records in records_by_split.items() if records},
        labels={name: hash_labels(records) for name, records in records_by_split.items() if records},
    )


def describe_data_change(old: SourceFingerprint, new: SourceFingerprint, tested_splits: Sequence[str]) -> str | None:
    """Return a clause that says how the data of training or of ``tested_splits`` differs, if it does."""
    for name, value in old["options"].items():
        if new["options"].get(name, value) != value:
            return f"{name} was {value} and is now {new['options'][name]}"
    splits = [*old["images"], *new["images"]] if "all" in tested_splits else ["train", "val", UNSPLIT, *tested_splits]
    for split in splits:
        location = f"in the data's {split} split" if split else "of the data"
        if old["images"].get(split) != new["images"].get(split):
            return f"images {location} were added, removed or changed"
        if old["labels"].get(split) != new["labels"].get(split):
            return f"labels {location} were changed"
    return None

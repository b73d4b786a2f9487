"""Another detector's boxes, from COCO results or a directory of YOLO text, paired with the images of a split."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from insulator_inspect.io.tables import read_text
from insulator_inspect.structures.detections import Detections
from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import list_files

from ..datasets.annotations.class_lists import NAMES_FILES
from ..datasets.annotations.coco_ids import CocoFile, find_main_file
from ..datasets.annotations.readers.raw_annotation import parse_numbers
from ..datasets.annotations.readers.yolo import parse_yolo_row
from ..datasets.annotations.structures import AnnotationSet, ImageAnnotation

MAX_SCORE_CUTOFF = 0.05  # MMDetection's default. Above it, missing boxes lower AP noticeably
_CLASS_OPTION = "--prediction-classes ID=NAME"


class PredictedBox(NamedTuple):
    """A box in pixels of the upright image, with its class ID as the file has it. ``source`` is its line or entry."""

    image_path: Path
    class_id: str
    xyxy: Sequence[float]
    score: float
    source: str


class FilePredictions(NamedTuple):
    """The detections of each image of a split, and the class that each ID was read as."""

    detections: list[Detections]
    classes_by_id: dict[str, str]


class _ImageFinder:
    """Finds an image by the name that a tool gave it. The images of the split take precedence over the others."""

    def __init__(self, annotations: AnnotationSet, split: str) -> None:
        self._root, records = annotations.root, annotations.get_split(split)
        self._indexes = self._index_names(records), self._index_names(annotations.records)

    @staticmethod
    def _index_names(records: Sequence[ImageAnnotation]) -> dict[str | int, list[ImageAnnotation]]:
        root, index = os.path.commonpath([record.path.parent for record in records]), defaultdict(list)
        for record in records:
            path = record.path
            # Ultralytics names a text file a_1.txt for a/1.jpg, and makes the stem 007 the image_id 7.
            flattened = "_".join(path.relative_to(root).with_suffix("").parts)
            for name in {path.name, path.stem, flattened, int(path.stem) if path.stem.isdecimal() else path.stem}:
                index[name].append(record)
        return index

    def find_image(self, name: str | int, source: str) -> ImageAnnotation:
        """Return the image of that name, which may be in another split."""
        in_split, in_dataset = (index.get(name) for index in self._indexes)
        if not (records := in_split or in_dataset):
            raise InputError(f"{source}: {self._root} has no image named {name!r}; give the --data that was predicted")
        if in_split and len(in_split) > 1:
            raise InputError(f"{source}: {name!r} could be {in_split[0].path} or {in_split[1].path}; rename one")
        return records[0]


def _get_numbered_classes(annotations: AnnotationSet, first_id: int) -> dict[str, str]:
    """Return the classes by the IDs of the data's YOLO labels, or else by those that ``dataset convert`` writes."""
    classes_by_index = annotations.yolo_classes or dict(enumerate(annotations.classes))
    return {str(index + first_id): name for index, name in classes_by_index.items()}


def _read_yolo_directory(directory: Path, finder: _ImageFinder) -> list[PredictedBox]:
    directory = directory / "labels" if (directory / "labels").is_dir() else directory
    boxes = []
    for path in list_files(directory):
        if path.suffix.lower() != ".txt" or path.name.lower() in NAMES_FILES:
            continue
        record = finder.find_image("_".join(path.relative_to(directory).with_suffix("").parts), str(path))
        for number, fields in enumerate(map(str.split, read_text(path).splitlines()), 1):
            if not fields:
                continue
            source = f"{path}:{number}"
            if len(fields) != 6:
                raise InputError(
                    f"{source}: has {len(fields)} values, and a prediction has 6: class, x, y, width, height and "
                    "confidence. Ultralytics writes the last with save_conf=True"
                )
            try:
                class_id, xyxy = parse_yolo_row(fields, None)
            except ValueError as error:
                raise InputError(f"{source}: {error}") from error
            pixels = np.multiply(xyxy, np.tile(record.size_wh, 2)).tolist()
            boxes.append(PredictedBox(record.path, class_id, pixels, float(fields[5]), source))
    return boxes


class _CocoResult(NamedTuple):
    image_id: str | int
    file_name: str | None  # Ultralytics adds it
    category_id: str
    xyxy: Sequence[float]
    score: float
    source: str


def _parse_id(value: Any) -> str | int:
    """IDs that passed through a tensor or a data frame are floats."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str | int):
        raise ValueError(f"{value!r} is not an ID")
    return value


def _parse_coco_result(entry: Any, source: str) -> _CocoResult:
    try:
        x, y, width, height = parse_numbers(entry["bbox"])
        (score,), image_id = parse_numbers([entry["score"]]), _parse_id(entry["image_id"])
        file_name = PureWindowsPath(entry["file_name"]).name if entry.get("file_name") else None
        category_id = str(_parse_id(entry["category_id"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{source}: expected image_id, category_id, a bbox of 4 numbers and score ({error})"
        ) from error
    if not 0 <= score <= 1:
        raise InputError(f"{source}: expected a score from 0 to 1, got {score}")
    return _CocoResult(image_id, file_name, category_id, (x, y, x + width, y + height), score, source)


def _parse_coco_results(path: Path) -> list[_CocoResult]:
    try:
        entries = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is neither COCO results in JSON nor a directory of YOLO text ({error})") from error
    if not isinstance(entries, list):
        raise InputError(f"{path}: is not COCO results, which are a list of image_id, category_id, bbox and score")
    return [_parse_coco_result(entry, f"{path}: entry {number}") for number, entry in enumerate(entries, 1)]


def _uses_ids_of(file: CocoFile, results: Sequence[_CocoResult]) -> bool:
    """Return whether ``results`` have the IDs of ``file``, and not Ultralytics' stems and class numbers."""

    def is_named_by_stem(result: _CocoResult) -> bool:
        return Path(result.file_name or "").stem.lstrip("0") == str(result.image_id).lstrip("0")

    if all(result.file_name and is_named_by_stem(result) for result in results):
        return False
    return {result.image_id for result in results} <= set(file.image_ids)


def _pair_by_coco_id(
    results: Sequence[_CocoResult], file: CocoFile, annotations: AnnotationSet
) -> tuple[list[PredictedBox], dict[str, str]]:
    images = {
        entry.image_id: (record.path, entry.frame)
        for record in annotations.records
        for entry in record.coco_entries
        if entry.file is file
    }
    boxes = []
    for result in filter(lambda result: result.image_id in images, results):
        path, frame = images[result.image_id]
        xyxy = frame.map_to_image(np.array([result.xyxy]))[0].tolist() if frame else result.xyxy
        boxes.append(PredictedBox(path, result.category_id, xyxy, result.score, result.source))
    names = {str(category["id"]): normalize_class_name(category["name"]) for category in file.categories}
    return boxes, {category_id: file.rename.get(name, name) for category_id, name in names.items()}


def _infer_numbered_classes(results: Sequence[_CocoResult], annotations: AnnotationSet) -> dict[str, str]:
    """Ultralytics counts categories from 1. YOLOv5 and older releases, which write no ``file_name``, may from 0.

    Returns:
        The classes by ID, or nothing if both numberings fit.
    """
    from_0, from_1 = _get_numbered_classes(annotations, 0), _get_numbered_classes(annotations, 1)
    used_ids = {result.category_id for result in results}
    if "0" in used_ids:
        return from_0
    return from_1 if any(result.file_name for result in results) or not used_ids <= from_0.keys() else {}


def _read_coco_results(path: Path, annotations: AnnotationSet, split: str) -> tuple[list[PredictedBox], dict[str, str]]:
    results, records = _parse_coco_results(path), annotations.get_split(split)
    file = find_main_file([record.coco_entries for record in records])
    if file and _uses_ids_of(file, results):
        if unlisted := [record for record in records if all(entry.file is not file for entry in record.coco_entries)]:
            raise InputError(f"{path}: has the IDs of {file.path}, which does not list {unlisted[0].path} of {split}")
        return _pair_by_coco_id(results, file, annotations)
    finder, boxes = _ImageFinder(annotations, split), []
    for result in results:
        record = finder.find_image(result.file_name or result.image_id, result.source)
        boxes.append(PredictedBox(record.path, result.category_id, result.xyxy, result.score, result.source))
    return boxes, _infer_numbered_classes(results, annotations)


def describe_score_cutoff(min_score: float) -> str:
    """Return a sentence if the predictions seem to have been cut at a score that lowers their AP, and else ''."""
    if min_score <= MAX_SCORE_CUTOFF:
        return ""
    return f"Its lowest score is {min_score:.3g}, so its AP may be too low: a checkpoint is scored down to 0.001."


def _build_detections(boxes: Iterable[PredictedBox], labels_by_id: Mapping[str, int]) -> Detections:
    boxes = list(boxes)
    labels = np.array([labels_by_id[box.class_id] for box in boxes], int)
    return Detections(np.reshape([box.xyxy for box in boxes], (-1, 4)), np.array([box.score for box in boxes]), labels)


def read_predictions(
    path: Path, annotations: AnnotationSet, split: str, class_names: Mapping[str, str] | None = None
) -> FilePredictions:
    """Read the boxes of the images of ``split``. Those of the data's other images are skipped.

    Args:
        path: A COCO results file, or a directory of YOLO text with confidences.
        annotations: The data. Labels are indices into its classes.
        split: The name of a split, or ``all``.
        class_names: The class of each ID in the file. By default, the IDs are the data's.

    Raises:
        InputError: If the file is malformed, names an unknown image or class, or has no box in ``split``.
    """
    if path.is_dir():
        boxes = _read_yolo_directory(path, _ImageFinder(annotations, split))
        classes_by_id = _get_numbered_classes(annotations, 0)
    elif path.is_file():
        boxes, classes_by_id = _read_coco_results(path, annotations, split)
    else:
        raise InputError(f"{path}: no such file or directory of predictions")
    if class_names:
        classes_by_id = {class_id: normalize_class_name(name) for class_id, name in class_names.items()}
    boxes_by_image: dict[Path, list[PredictedBox]] = {record.path: [] for record in annotations.get_split(split)}
    if not (boxes := [box for box in boxes if box.image_path in boxes_by_image]):
        raise InputError(f"{path}: has no box in any image of the {split} split of {annotations.root}; check --split")
    if not classes_by_id:
        raise InputError(f"{path}: its category IDs could count from 0 or from 1; name them with {_CLASS_OPTION}")
    labels_by_id = {key: annotations.classes.index(n) for key, n in classes_by_id.items() if n in annotations.classes}
    for box in boxes:
        if box.class_id not in labels_by_id:
            known = ", ".join(f"{key}={name}" for key, name in classes_by_id.items())
            raise InputError(
                f"{box.source}: class ID {box.class_id} is none of the data's classes {annotations.classes}, "
                f"with the IDs read as {known}; name each with {_CLASS_OPTION}"
            )
        if box.xyxy[2] < box.xyxy[0] or box.xyxy[3] < box.xyxy[1]:
            raise InputError(f"{box.source}: the box has a negative width or height")
        boxes_by_image[box.image_path].append(box)
    detections = [_build_detections(image_boxes, labels_by_id) for image_boxes in boxes_by_image.values()]
    return FilePredictions(detections, {key: classes_by_id[key] for key in labels_by_id})

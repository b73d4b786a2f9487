"""Parses every annotation file of a dataset, and selects the annotations of each image."""

import json
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import ParseError

from insulator_inspect.utils.errors import InputError

from .class_lists import NAMES_FILES
from .file_index import FileIndex
from .readers.coco import read_coco
from .readers.dialects import UnsupportedFormatError, reject_json_dialect
from .readers.labelme import read_labelme
from .readers.raw_annotation import PARSE_ERRORS, RawAnnotation, describe_parse_error
from .readers.voc import read_voc
from .readers.yolo import YoloReader
from .structures import ValidationIssue

_YOLO_ROW = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+[-\d.eE]+){4}")
_LEGACY_ENCODING = (
    "is in GBK or another legacy encoding; convert it with `iconv -f GBK -t UTF-8`, and make any XML declaration "
    'say encoding="UTF-8"'
)


def _parse_file(path: Path, file_index: FileIndex, yolo_reader: YoloReader) -> list[RawAnnotation] | None:
    if path.suffix.lower() == ".xml":
        return read_voc(path)
    if path.suffix.lower() == ".json":
        content = json.loads(path.read_bytes())
        if not (raw_annotations := read_coco(path, content) or read_labelme(path, content)):
            reject_json_dialect(content)
        return raw_annotations
    if not file_index.has_image(path.stem):
        return yolo_reader.read_file(path) if _YOLO_ROW.match(path.read_bytes()) else None
    if (raw_annotations := yolo_reader.read_file(path)) is None and path.name.lower() not in NAMES_FILES:
        raise ValueError("has no YOLO row: a class id and four or more numbers")
    return raw_annotations


def _pair_with_images(
    raw_annotations: list[RawAnnotation], file_index: FileIndex, issues: list[ValidationIssue]
) -> dict[Path, list[RawAnnotation]]:
    """Group the annotations of one format by image. Those without an image are reported in ``issues``."""
    by_image: dict[Path, list[RawAnnotation]] = defaultdict(list)
    unmatched_annotations: list[RawAnnotation] = []
    for raw_annotation in raw_annotations:
        try:
            image = file_index.find_image(raw_annotation.image_name, raw_annotation.source)
        except InputError as error:
            detail = str(error).removeprefix(f"{raw_annotation.source}: ")
            issues.append(ValidationIssue("labels fit two images", str(raw_annotation.source), detail, is_fatal=True))
        else:
            (by_image[image] if image else unmatched_annotations).append(raw_annotation)
    for image, paired in by_image.items():
        if len(paired) > 1 and paired[0].format != "coco":
            nearest = file_index.find_nearest_files(image, [raw_annotation.source for raw_annotation in paired])
            unmatched_annotations += [
                raw_annotation for raw_annotation in paired if raw_annotation.source not in nearest
            ]
            paired[:] = [raw_annotation for raw_annotation in paired if raw_annotation.source in nearest]
    for raw_annotation in unmatched_annotations:
        detail = f"{raw_annotation.image_name}, {len(raw_annotation.boxes)} boxes"
        issues += [
            *raw_annotation.issues,
            ValidationIssue("labels with no image left out", str(raw_annotation.source), detail),
        ]
    return dict(by_image)


def _report_failure(path: Path, error: Exception, is_fatal: bool) -> ValidationIssue:
    if isinstance(error, UnsupportedFormatError):
        return ValidationIssue("unsupported label format", str(path), str(error), is_fatal)
    detail = _LEGACY_ENCODING if isinstance(error, UnicodeError) else describe_parse_error(error)
    return ValidationIssue("unreadable label file", str(path), detail.removeprefix(f"{path}: "), is_fatal)


def _report_failures(
    failures: dict[Path, Exception],
    by_image: dict[Path, list[RawAnnotation]],
    file_index: FileIndex,
    primary_format: str,
) -> list[ValidationIssue]:
    """A file that cannot be parsed is fatal if it may hold annotations that no other file supplies."""
    used_suffixes = {
        raw_annotation.source.suffix.lower()
        for raw_annotations in by_image.values()
        for raw_annotation in raw_annotations
    }
    directories = {image.parent for image in by_image}
    unlabeled = [image for image in file_index.images if image not in by_image]
    unlabeled_stems = {image.stem for image in unlabeled if image.parent in directories}
    labeled_stems = {image.stem for image in by_image}
    issues = []
    for path, error in failures.items():
        if isinstance(error, UnsupportedFormatError):
            is_fatal = bool(unlabeled) and (path.stem in unlabeled_stems or path.stem not in labeled_stems)
        else:
            # COCO lists its images, so a stray file cannot turn an unlisted one into a negative.
            is_missed = primary_format != "coco" and path.stem in unlabeled_stems
            is_fatal = is_missed or path.suffix.lower() in used_suffixes
        issues.append(_report_failure(path, error, is_fatal))
    return issues


def parse_annotation_files(
    file_index: FileIndex, keypoint_value_count: int | None, issues: list[ValidationIssue]
) -> tuple[str, dict[Path, list[RawAnnotation]]]:
    """Return the format that covers the most images, and each annotated image's annotations.

    An image that is annotated in several formats takes the one that covers the most images: merging would double
    its boxes. Problems with single files are appended to ``issues``.
    """
    by_format: dict[str, list[RawAnnotation]] = defaultdict(list)
    failures: dict[Path, Exception] = {}
    yolo_reader = YoloReader(keypoint_value_count)
    for path in file_index.filter_by_suffix(".json", ".xml", ".txt"):
        try:
            for raw_annotation in _parse_file(path, file_index, yolo_reader) or ():
                by_format[raw_annotation.format].append(raw_annotation)
        except (OSError, ParseError, RecursionError, *PARSE_ERRORS) as error:
            failures[path] = error.with_traceback(None)  # the traceback would keep the file's content in memory
    yolo_reader.reject_undeclared_poses()

    pairing_issues: dict[str, list[ValidationIssue]] = {name: [] for name in by_format}
    paired = {
        name: _pair_with_images(raw_annotations, file_index, pairing_issues[name])
        for name, raw_annotations in by_format.items()
    }
    formats = sorted(paired, key=lambda name: (-len(paired[name]), name))
    by_image: dict[Path, list[RawAnnotation]] = {}
    for name in formats:
        if not by_image or paired[name].keys() - by_image.keys():
            issues += pairing_issues[name]
        for image, raw_annotations in paired[name].items():
            if (selected := by_image.setdefault(image, raw_annotations)) is not raw_annotations:
                selected[0].ignored_annotations += raw_annotations
                kind = f"{name} labels ignored in favor of {selected[0].format} labels"
                issues += [ValidationIssue(kind, str(raw_annotation.source)) for raw_annotation in raw_annotations]
    if by_image:
        issues[:0] = _report_failures(failures, by_image, file_index, formats[0])
        return formats[0], by_image
    if failures:
        path = max(failures, key=lambda path: isinstance(failures[path], UnsupportedFormatError))
        raise InputError(str(_report_failure(path, failures[path], is_fatal=True)))
    if formats:
        raise InputError(f"{file_index.root}: no label could be paired with an image; {issues[-1]}")
    raise InputError(f"{file_index.root}: holds no YOLO, VOC, COCO or LabelMe labels")

"""Reads a dataset in any annotation format into an ``AnnotationSet``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Lock

from cachetools import LRUCache, cached

from insulator_inspect.io.images import UnreadableImageError, read_image_header
from insulator_inspect.store.opening import is_report_directory
from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import get_file_state

from ..archive import unpack_if_zip
from . import layout
from .box_validation import add_valid_boxes
from .class_lists import ClassList, LabelLocation, assign_class_lists, read_declared_list
from .coordinate_frames import FrameResolver, PairedAnnotation
from .disc_file import add_disc_labels
from .file_index import FileIndex
from .parsing import parse_annotation_files
from .readers.raw_annotation import RawAnnotation, check_rename
from .readers.report import read_report
from .split_file import AnnotationSource, apply_splits, is_split_directory, read_annotation_source
from .structures import AnnotationSet, ImageAnnotation, ReadPolicy, ValidationIssue
from .unlabeled import select_negatives


def _apply_class_list(raw_annotation: RawAnnotation, class_list: ClassList) -> None:
    """Replace YOLO's class ids by their names."""
    names = class_list.names
    for box in raw_annotation.boxes:
        if box.label not in names:
            error = ValueError(f"class id {box.label}, but the names are {list(names.values())}")
            raw_annotation.add_parse_error(box.source, error)
    raw_annotation.boxes = [box._replace(label=names[box.label]) for box in raw_annotation.boxes if box.label in names]


def _name_yolo_classes(
    by_image: Mapping[Path, list[RawAnnotation]],
    file_index: FileIndex,
    declared_list: ClassList | None,
    issues: list[ValidationIssue],
) -> list[ClassList]:
    """Apply the class list of each YOLO file, and return all the lists, in order."""
    located = [
        (raw_annotation, LabelLocation(raw_annotation.source.parent, image.parent))
        for image, paired in by_image.items()
        for raw_annotation in paired
        if raw_annotation.format == "yolo"
    ]
    label_files = {raw_annotation.source for raw_annotation, _ in located}
    located = [item for item in located if item[0].boxes] or located  # a directory of negatives needs no list
    locations = sorted({location for _, location in located})
    class_lists = assign_class_lists(file_index, locations, label_files, declared_list, issues)
    for raw_annotation, location in located:
        _apply_class_list(raw_annotation, class_lists[location])
    return [declared_list, *class_lists.values()] if declared_list else list(class_lists.values())


def _index_dataset(path: Path) -> tuple[FileIndex, Path | None]:
    """Return the files of a dataset directory or a data.yaml, and the path of its data.yaml if it has one."""
    if path.is_dir():
        file_index = FileIndex(path)
        return file_index, layout.find_data_yaml(file_index)
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file():
        raise InputError(f"{path}: is not a directory, a zip or a data.yaml" if path.exists() else f"{path}: not found")
    file_index = FileIndex(path.parent)
    if not file_index.images and (declared_root := path.parent / layout.read_data_root(path)).is_dir():
        file_index = FileIndex(declared_root.resolve())
    return file_index, path


def _infer_splits(image: Path, raw_annotations: Sequence[RawAnnotation], root: Path) -> set[str]:
    """Take the split from the path of the annotation file, or else from that of the image."""
    paths = [
        raw_annotation.source if raw_annotation.format == "coco" else raw_annotation.source.parent
        for raw_annotation in raw_annotations
    ]
    names = {layout.infer_split_from_path(path, root) for path in paths} - {None}
    return {name for name in names or {layout.infer_split_from_path(image.parent, root)} if name}


def _add_coco_entries(
    records: Mapping[Path, ImageAnnotation],
    pairs: Sequence[PairedAnnotation],
    rename: Mapping[str, str],
    size_mismatch: str | None,
) -> None:
    """Give each record its entries, also those of a COCO file whose boxes are ignored in favor of another format."""
    ignored_pairs = [
        replace(pair, raw_annotation=raw) for pair in pairs for raw in pair.raw_annotation.ignored_annotations
    ]
    for group in (pairs, ignored_pairs):
        resolver = FrameResolver(group, size_mismatch)
        for pair in group:
            for entry in resolver.list_coco_entries(pair):
                entry.file.rename = rename
                records[pair.image].coco_entries.append(entry)


def read_annotations(
    path: Path, classes: Sequence[str] = (), rename: Mapping[str, str] | None = None, policy: ReadPolicy | None = None
) -> AnnotationSet:
    """Read a dataset. Problems with single files are returned in ``issues``.

    Args:
        path: A dataset directory, its data.yaml, a zip, a reviewed report, or a directory written by ``dataset split``.
        classes: Names of YOLO's class ids.
        rename: New class names, by old name.
        policy: How ambiguous annotations are read.
    """
    source = AnnotationSource(path, classes, rename or {}, policy or {})
    if is_split_directory(path):
        return apply_splits(_read_source(read_annotation_source(source), uses_own_splits=False), path)
    return _read_source(source, uses_own_splits=True)


def _read_source(source: AnnotationSource, uses_own_splits: bool) -> AnnotationSet:
    path = unpack_if_zip(source.path.resolve())
    if is_report_directory(path):
        if source.classes:
            raise InputError(f"{path}: is a report, which names its own classes; use --rename instead of --classes")
        return read_report(path, source.rename)
    file_index, data_yaml = _index_dataset(path)
    if not file_index.images:
        raise InputError(f"{file_index.root}: holds no images")
    return _parse_dataset(file_index, data_yaml, source, uses_own_splits).copy()


def _compute_cache_key(
    file_index: FileIndex, data_yaml: Path | None, source: AnnotationSource, uses_own_splits: bool
) -> tuple:
    paths = [*file_index.files, data_yaml] if data_yaml else file_index.files
    file_states = hash(tuple((str(path), get_file_state(path)) for path in paths if path.exists()))
    options = tuple(source.classes), frozenset(source.rename.items()), frozenset(source.policy.items())
    return file_index.root, data_yaml, file_states, options, uses_own_splits


# Planning, and each dataset of a run, share one parse. Adding, removing or changing any file invalidates it.
@cached(LRUCache(16), key=_compute_cache_key, lock=Lock())
def _parse_dataset(
    file_index: FileIndex, data_yaml: Path | None, source: AnnotationSource, uses_own_splits: bool
) -> AnnotationSet:
    issues: list[ValidationIssue] = []
    label_format, by_image = parse_annotation_files(file_index, layout.count_keypoint_values(data_yaml), issues)
    raw_annotations = [raw_annotation for paired in by_image.values() for raw_annotation in paired]

    class_lists = []
    if label_format == "yolo" or any(raw.format == "yolo" and raw.boxes for raw in raw_annotations):
        declared_list = read_declared_list(source.classes, data_yaml)
        class_lists = _name_yolo_classes(by_image, file_index, declared_list, issues)
    declared_classes = [name for class_list in class_lists for name in class_list.normalized_names]
    issues += [issue for raw_annotation in raw_annotations for issue in raw_annotation.issues]
    raw_boxes = [box for raw in raw_annotations for box in raw.boxes + raw.crowds]
    rename = check_rename(
        source.rename, {normalize_class_name(box.label) for box in raw_boxes} | {*declared_classes}, file_index.root
    )

    negatives = select_negatives(file_index, by_image, source.policy.get("unlabeled"), issues)
    declared_splits = layout.read_declared_splits(file_index, data_yaml, issues if uses_own_splits else [])
    records, pairs = {}, []
    for image in file_index.images:
        if image not in by_image and image not in negatives:
            continue
        try:
            header = read_image_header(image)
        except UnreadableImageError as error:
            issues.append(ValidationIssue("unreadable image", str(image), error.reason, is_fatal=True))
            continue
        paired = by_image.get(image, [])
        splits = declared_splits.get(image, set()) if declared_splits else _infer_splits(image, paired, file_index.root)
        records[image] = ImageAnnotation(image, header.size_wh, splits=splits)
        pairs += [PairedAnnotation(raw_annotation, image, header) for raw_annotation in paired]
    _add_coco_entries(records, pairs, rename, source.policy.get("size_mismatch"))
    resolver = FrameResolver(pairs, source.policy.get("size_mismatch"))
    for pair in pairs:
        xyxy = resolver.map_to_image(pair, issues)
        issues += add_valid_boxes(pair.raw_annotation, xyxy, records[pair.image], rename)
    issues += add_disc_labels(file_index, records)

    if uses_own_splits and any(record.splits for record in records.values()):
        issues += [
            ValidationIssue("image in no split", str(record.path)) for record in records.values() if not record.splits
        ]
    used_classes = sorted({box.label for record in records.values() for box in record.boxes})
    classes = list(dict.fromkeys([*(rename.get(name, name) for name in declared_classes), *used_classes]))
    names_by_id = zip(class_lists[0].names, class_lists[0].normalized_names, strict=True) if class_lists else ()
    yolo_classes = {int(class_id): rename.get(name, name) for class_id, name in names_by_id}
    return AnnotationSet(file_index.root, label_format, classes, list(records.values()), issues, {}, yolo_classes)

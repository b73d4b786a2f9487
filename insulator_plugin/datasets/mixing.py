"""Several datasets as one: the options that each is read with, and the union of their annotations."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict

from insulator_inspect.store.opening import is_report_directory

from .annotations.reading import read_annotations
from .annotations.split_file import AnnotationSource, is_split_directory, read_annotation_source
from .annotations.structures import AnnotationSet, BoxAnnotation, ReadPolicy
from .sources import is_synthetic


class DatasetOptions(TypedDict):
    """The arguments of ``InsulatorDataset`` that select and read one dataset, as plain values."""

    data_root: str
    yolo_names: list[str]
    rename: dict[str, str]
    policy: ReadPolicy
    unlabeled_classes: list[str]
    default_split: NotRequired[str | None]


def resolve_annotation_source(options: DatasetOptions) -> AnnotationSource:
    """Return the annotation files of a dataset, which a split directory only refers to."""
    source = AnnotationSource(Path(options["data_root"]), options["yolo_names"], options["rename"], options["policy"])
    return read_annotation_source(source) if is_split_directory(source.path) else source


def has_report(datasets: Sequence[DatasetOptions]) -> bool:
    """Return whether one of ``datasets`` is a reviewed report, or a split of one."""
    return any(is_report_directory(resolve_annotation_source(options).path) for options in datasets)


def list_union_classes(class_lists: Iterable[Sequence[str]]) -> list[str]:
    """Return the union of class names, in order of first appearance."""
    return list(dict.fromkeys(name for names in class_lists for name in names))


def apply_dataset_options(annotations: AnnotationSet, options: DatasetOptions) -> AnnotationSet:
    """Return a copy with ``default_split`` applied, and each unlabeled class as a crowd region over every image."""
    default_split = None if annotations.splits else options.get("default_split")
    records = []
    for record in annotations.records:
        regions = [BoxAnnotation(name, (0, 0, *record.size_wh), "") for name in options["unlabeled_classes"]]
        splits = {default_split} if default_split else record.splits
        records.append(replace(record, crowds=record.crowds + regions, splits=splits))
    return replace(annotations, records=records)


def merge_annotation_sets(annotation_sets: Sequence[AnnotationSet]) -> AnnotationSet:
    """Return the union, with the root and format of the first set. ``dataset_index`` is each record's set."""
    records = []
    for index, annotations in enumerate(annotation_sets):
        is_rendered = len(annotation_sets) > 1 and annotations.splits == ["train"] and is_synthetic(annotations.root)
        records += [replace(record, dataset_index=index, is_rendered=is_rendered) for record in annotations.records]
    return replace(
        annotation_sets[0],
        classes=list_union_classes(annotations.classes for annotations in annotation_sets),
        records=records,
        roles={name: role for annotations in annotation_sets for name, role in annotations.roles.items()},
        issues=[issue for annotations in annotation_sets for issue in annotations.issues],
    )


def read_datasets(datasets: Sequence[DatasetOptions]) -> AnnotationSet:
    """Read each dataset with its own options, and return their union."""
    annotation_sets = []
    for options in datasets:
        path = Path(options["data_root"])
        annotations = read_annotations(path, options["yolo_names"], options["rename"], options["policy"])
        annotation_sets.append(apply_dataset_options(annotations, options))
    return merge_annotation_sets(annotation_sets)

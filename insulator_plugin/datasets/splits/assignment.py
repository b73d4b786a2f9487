"""Assigns whole groups to splits, stratified by class."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from insulator_inspect.utils.errors import InputError

from ..annotations.split_file import AnnotationSource, write_splits
from ..annotations.structures import REPORT_FORMAT, AnnotationSet, ImageAnnotation, ValidationIssue
from .grouping import ImageGroups

DEFAULT_SPLIT_RATIOS = {"train": 0.7, "val": 0.15, "test": 0.15}


def assign_groups_stratified(counts: np.ndarray, split_ratios: np.ndarray, seed: int) -> np.ndarray:
    """Assign groups greedily, largest first, each to the split where it adds least to Σ load² / ratio.

    That sum is minimal when each split's load is proportional to its ratio.

    Args:
        counts: (G, K) number of images, and of each class's boxes, in each group.
        split_ratios: (S,) relative size of each split. Split 0 is train.
        seed: Perturbs the order of the groups.

    Returns:
        (G,) split indices.
    """
    loads = counts / np.maximum(counts.sum(0), 1)
    split_loads, split_indices = np.zeros((len(split_ratios), counts.shape[1])), np.zeros(len(counts), int)
    order = np.argsort(-loads.max(1) * np.random.default_rng(seed).uniform(0.5, 1, len(counts)))
    for position, group in enumerate(order):
        cost = (split_loads + loads[group] / 2) @ loads[group] / split_ratios
        is_empty = split_loads[:, 0] == 0
        if is_empty.sum() >= len(order) - position:  # the groups that are left are needed to start them
            split_indices[group] = is_empty.argmax()
        elif not (loads[group] > 0)[split_loads[0] == 0].any():  # train is first to get each class
            split_indices[group] = cost.argmin()
        split_loads[split_indices[group]] += loads[group]
    return split_indices


def assign_splits(
    annotations: AnnotationSet,
    records: Sequence[ImageAnnotation],
    groups: ImageGroups,
    split_ratios: Mapping[str, float],
    seed: int,
) -> None:
    """Replace the splits of ``records``, keeping each group whole."""
    group_ids, group_indices = np.unique(
        [groups.group_ids[annotations.get_image_name(record)] for record in records], return_inverse=True
    )
    if len(group_ids) < len(split_ratios):
        raise InputError(
            f"{annotations.root}: its {len(records)} images form only {len(group_ids)} independent groups, too few for "
            f"{', '.join(split_ratios)}; `insulator dataset split` can use fewer splits or a smaller --spot-radius"
        )
    counts = np.zeros((len(group_ids), 1 + len(annotations.classes)))
    for record, group in zip(records, group_indices, strict=True):
        np.add.at(counts[group], [0, *(1 + annotations.classes.index(box.label) for box in record.boxes)], 1)
    split_indices = assign_groups_stratified(counts, np.array(list(split_ratios.values())), seed)
    for record, group in zip(records, group_indices, strict=True):
        record.splits = {list(split_ratios)[split_indices[group]]}


def save_splits(
    annotations: AnnotationSet, groups: ImageGroups, annotation_source: AnnotationSource, output_directory: Path
) -> None:
    """Write the splits and groups of ``annotations`` as a split directory."""
    rows = [
        (annotations.get_image_name(record), split) for record in annotations.records for split in sorted(record.splits)
    ]
    write_splits(
        output_directory, annotation_source, [(name, f"g{groups.group_ids[name]}", split) for name, split in rows]
    )


def get_missing_split_ratios(existing_splits: Sequence[str]) -> dict[str, float]:
    """Return the splits to create, with their ratios. A missing val is taken from train; other splits are kept."""
    if "train" in existing_splits:
        return {} if "val" in existing_splits else {"train": 0.85, "val": 0.15}
    return {name: ratio for name, ratio in DEFAULT_SPLIT_RATIOS.items() if name not in existing_splits}


def _move_smallest_group_to_val(annotations: AnnotationSet, groups: ImageGroups) -> None:
    """Give val boxes when every labeled group exceeds its ratio. Train keeps a box of each class."""
    members_by_group, train_counts = defaultdict(list), Counter[str]()
    for record in annotations.get_split("train"):
        members_by_group[groups.group_ids[annotations.get_image_name(record)]].append(record)
        train_counts.update(box.label for box in record.boxes)
    for members in sorted(members_by_group.values(), key=len):
        counts = Counter(box.label for record in members for box in record.boxes)
        if counts and all(count < train_counts[name] for name, count in counts.items()):
            for record in members:
                record.splits = {"val"}
            return


def assign_missing_splits(annotations: AnnotationSet, groups: ImageGroups) -> None:
    """Create the splits of ``get_missing_split_ratios`` in place."""
    existing_splits = annotations.splits
    if not (split_ratios := get_missing_split_ratios(existing_splits)):
        return
    records = (
        annotations.get_split("train")
        if "train" in existing_splits
        else [record for record in annotations.records if not record.splits]
    )
    if not records:
        raise InputError(
            f"{annotations.root}: has no train split, only {existing_splits}; `insulator dataset split` makes one"
        )
    if annotations.format == REPORT_FORMAT and groups.count == 1:  # one tower: leakage is reported, but unavoidable
        groups = replace(groups, group_ids=groups.duplicate_ids)
    assign_splits(annotations, records, groups, split_ratios, seed=0)
    if "val" in split_ratios and not any(record.boxes for record in annotations.get_split("val")):
        _move_smallest_group_to_val(annotations, groups)


def complete_splits(
    annotations: AnnotationSet, groups: ImageGroups, annotation_source: AnnotationSource, output_directory: Path
) -> None:
    """Create any missing train or val, and write the result as a split directory."""
    assign_missing_splits(annotations, groups)
    save_splits(annotations, groups, annotation_source, output_directory)


def check_training_splits(annotations: AnnotationSet) -> None:
    """Raise ``InputError`` unless val has boxes and train has every class. Both splits must exist."""
    if not any(record.boxes for record in annotations.get_split("val")):
        raise InputError(f"{annotations.root}: the val split has no boxes, so nothing could be chosen on it")
    train_classes = {box.label for record in annotations.get_split("train") for box in record.boxes}
    if not train_classes:
        raise InputError(f"{annotations.root}: the train split has no boxes")
    if missing_classes := sorted({box.label for record in annotations.records for box in record.boxes} - train_classes):
        raise InputError(
            f"{annotations.root}: train has the classes {sorted(train_classes)}, but other splits "
            f"also have {missing_classes}; --rename OLD=NEW maps one name to another"
        )


def find_split_errors(annotations: AnnotationSet, groups: ImageGroups) -> list[ValidationIssue]:
    """Return a fatal issue if training would refuse the given or generated splits. ``annotations`` is not changed."""
    candidate = replace(annotations, records=[replace(record) for record in annotations.records])
    try:
        assign_missing_splits(candidate, groups)
        check_training_splits(candidate)
    except InputError as error:
        detail = str(error).removeprefix(f"{annotations.root}: ")
        return [ValidationIssue("cannot be trained on", str(annotations.root), detail, is_fatal=True)]
    return []

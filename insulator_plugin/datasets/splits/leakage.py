"""Finds the images of a split whose group also occurs in a split that the model was trained or selected on."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from ...model_zoo import ALL_TRAINING_DATASETS
from ..annotations.structures import AnnotationSet, ImageAnnotation
from .grouping import ImageGroups
from .seen_images import find_seen_images

MIN_GROUP_COUNT = 10  # with fewer independent samples, one group moves a score by over 10 points


def get_upstream_splits(split: str) -> set[str]:
    """Return the splits that a model is trained or selected on before it is evaluated on ``split``."""
    return {"train": set(), "all": set(), "val": {"train"}}.get(split, {"train", "val"})


def find_leaked_images(
    annotations: AnnotationSet, group_ids: dict[str, int], split: str, seen_datasets: Collection[str] = ()
) -> set[Path]:
    """Return the images of ``split`` whose group has an image in an upstream split, or in one of ``seen_datasets``.

    ``seen_datasets`` are the shipped models' training sets that the model under test has learned from.
    """

    def get_group_id(record: ImageAnnotation) -> int:
        return group_ids[annotations.get_image_name(record)]

    upstream_splits = get_upstream_splits(split)
    upstream_groups = {get_group_id(record) for record in annotations.records if record.splits & upstream_splits}
    records = annotations.get_split(split)
    other_groups = set(map(get_group_id, records)) - upstream_groups
    candidates = [record for record in annotations.records if get_group_id(record) in other_groups]
    seen_paths = find_seen_images(candidates, seen_datasets)
    leaked_groups = upstream_groups | {get_group_id(record) for record in candidates if record.path in seen_paths}
    return {record.path for record in records if get_group_id(record) in leaked_groups}


def describe_leaks(annotations: AnnotationSet, groups: ImageGroups) -> list[str]:
    """Return one line for each split that has leaked images."""
    lines = []
    for split in annotations.splits:
        if leaked_count := len(find_leaked_images(annotations, groups.group_ids, split)):
            duplicate_count = len(find_leaked_images(annotations, groups.duplicate_ids, split))
            lines.append(
                f"Leakage: {leaked_count} of the {len(annotations.get_split(split))} images in {split} share a group "
                f"with {' or '.join(sorted(get_upstream_splits(split)))}: {duplicate_count} are near-duplicates, and "
                f"{leaked_count - duplicate_count} have the same view, defect, GPS cluster or given group"
            )
    return lines


def describe_seen_images(annotations: AnnotationSet) -> list[str]:
    """Return one line for each held-out split that has images on which the shipped models were trained."""
    lines = []
    for split in filter(get_upstream_splits, annotations.splits):
        records = annotations.get_split(split)
        if seen_count := len(find_seen_images(records, ALL_TRAINING_DATASETS)):
            lines.append(
                f"Leakage: the shipped models were trained on {seen_count} of the {len(records)} images in {split}. "
                "They count as leaked for those models, and for any that is fine-tuned or distilled from one"
            )
    return lines


def describe_clean_splits(annotations: AnnotationSet, groups: ImageGroups) -> list[str]:
    """Return one line for each split that has an upstream split and no leaked image."""
    splits, lines = annotations.splits, []
    for split in splits:
        upstream_splits = sorted(get_upstream_splits(split) & set(splits))
        if upstream_splits and not find_leaked_images(annotations, groups.group_ids, split, ALL_TRAINING_DATASETS):
            lines.append(f"No leakage found in {split}: no image shares a group with {' or '.join(upstream_splits)}")
    return lines if splits else ["The data has no splits."]


def describe_small_splits(annotations: AnnotationSet, groups: ImageGroups) -> list[str]:
    """Return a warning for val and for test if it has too few groups, or lacks a class that the data has."""
    lines = []
    present_classes = {box.label for record in annotations.records for box in record.boxes}
    for split in (name for name in annotations.splits if name in ("val", "test")):
        records = annotations.get_split(split)
        group_count = len({groups.group_ids[annotations.get_image_name(record)] for record in records})
        if group_count < MIN_GROUP_COUNT:
            largest_size = max(Counter(groups.group_ids.values()).values())
            lines.append(
                f"Warning: {split} is too small for a meaningful score: {len(records)} images in {group_count} "
                f"independent groups, where {MIN_GROUP_COUNT} groups is the minimum. The largest group has "
                f"{largest_size} of all {len(annotations.records)} images. Add other scenes, "
                f"or raise the ratio of {split} with `insulator dataset split --shares`"
            )
        if missing := sorted(present_classes - {box.label for record in records for box in record.boxes}):
            lines.append(f"Warning: {split} has no box of {', '.join(missing)}, so its score omits that class")
    return lines

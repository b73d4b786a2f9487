"""Decides whether an image without an annotation file is a negative, or has not been annotated yet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from .file_index import FileIndex
from .readers.raw_annotation import RawAnnotation
from .structures import ValidationIssue

MAX_NEGATIVE_FRACTION = 0.1  # Ultralytics recommends up to 10% background images


def _find_partly_labeled(groups: Mapping[Path, Sequence[Path]], candidates: set[Path]) -> list[ValidationIssue]:
    issues = []
    for directory, images in groups.items():
        missing = [image for image in images if image in candidates]
        if len(missing) > max(MAX_NEGATIVE_FRACTION * len(images), 1):
            detail = (
                f"{len(missing)} of {len(images)} images have no label file, such as {missing[0].name}; pass "
                "--unlabeled skip if they are not annotated yet, or --unlabeled negative if they show no objects"
            )
            issues.append(ValidationIssue("partly labeled directory", str(directory), detail, is_fatal=True))
    return issues


def select_negatives(
    file_index: FileIndex,
    by_image: Mapping[Path, Sequence[RawAnnotation]],
    policy: str | None,
    issues: list[ValidationIssue],
) -> set[Path]:
    """Return the images without annotations that count as having no objects. The others are left out.

    Only a directory with per-image annotation files can have such images: a COCO file lists its negatives.

    Args:
        file_index: The dataset's files.
        by_image: The annotations of each image that has any.
        policy: ``negative``, ``skip``, or None to add a fatal issue if too many files are missing to assume either.
        issues: Gets an entry for each image without annotations.
    """
    directories = {image.parent for image, raw_annotations in by_image.items() if raw_annotations[0].format != "coco"}
    labeled_stems = {image.with_suffix("") for image in by_image}  # a.png beside a labeled a.jpg is a mask or a copy
    by_directory = defaultdict(list)
    for image in file_index.images:
        if image.parent in directories and (image in by_image or image.with_suffix("") not in labeled_stems):
            by_directory[image.parent].append(image)
    images = [image for members in by_directory.values() for image in members]
    negatives = set() if policy == "skip" else set(images) - by_image.keys()
    if policy is None:
        issues += _find_partly_labeled(by_directory, negatives) or _find_partly_labeled(
            {file_index.root: images}, negatives
        )
    for image in file_index.images:
        if image in negatives:
            issues.append(ValidationIssue("image with no label file, taken as having no objects", str(image)))
        elif image not in by_image:
            issues.append(ValidationIssue("unlabeled image left out", str(image)))
    return negatives

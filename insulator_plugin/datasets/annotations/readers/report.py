"""The reviewed images of an inspection report."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from cachetools import LRUCache

from insulator_inspect.review.labels import LabeledBox, ReviewedImage, read_reviewed_images
from insulator_inspect.store.opening import read_store
from insulator_inspect.structures.box_ops import compute_box_sizes, compute_iof
from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import get_cache_directory, get_file_state, write_atomically

from ..regions import compute_free_rectangles
from ..structures import REPORT_FORMAT, AnnotationSet, BoxAnnotation, ImageAnnotation, ValidationIssue
from .raw_annotation import check_rename

CHECKED_MARGIN = 0.25  # of a decided box's size: the context that the reviewer saw with it
MAX_UNREVIEWED_OVERLAP = 0.5  # a decided box that contains more of an unreviewed detection is not known background
FRAME_JPEG_QUALITY = 95

_reviewed_images: LRUCache[tuple, list[ReviewedImage]] = LRUCache(4)


def find_reviewed_images(directory: Path, source_directories: Sequence[Path] = ()) -> list[ReviewedImage]:
    """Return ``read_reviewed_images``, which is called again only if the report changed or a source file is missing.

    Source files that are found under ``source_directories`` are found without them from then on.
    """
    key = (
        directory,
        *map(get_file_state, sorted(directory.glob("*.sqlite"))),
    )  # the store, or an older report's decisions
    images = _reviewed_images.get(key)
    if (
        source_directories
        or not images
        or not all(image.source_path and image.source_path.exists() for image in images)
    ):
        images = _reviewed_images[key] = read_reviewed_images(directory, source_directories)
    return images


def _extract_frame(image: ReviewedImage, video_path: Path) -> Path:
    """Return a JPEG of a video frame in the cache."""
    digest = hashlib.sha256(ascii((video_path, get_file_state(video_path))).encode()).hexdigest()[:16]
    path = get_cache_directory() / "frames" / digest / f"{PurePosixPath(image.name).stem}_{image.frame:06}.jpg"
    if not path.is_file():
        encoded = cv2.imencode(".jpg", image.read_pixels(), [cv2.IMWRITE_JPEG_QUALITY, FRAME_JPEG_QUALITY])[1]
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(encoded.tobytes())
    return path


def _select_boxes(boxes: Sequence[LabeledBox], role: str) -> np.ndarray:
    return np.reshape([box.xyxy for box in boxes if box.role == role], (-1, 4)).astype(float)


def _find_unchecked_regions(image: ReviewedImage, role: str) -> np.ndarray:
    """Return (N, 4) pixel boxes that cover all of the image where an object of ``role`` may be unlabeled."""
    unreviewed = _select_boxes(image.unreviewed, role)
    if image.is_fully_checked:
        return unreviewed
    decided = _select_boxes(image.confirmed + image.dismissed, role)
    margins = CHECKED_MARGIN * compute_box_sizes(decided)
    checked = decided + np.hstack([-margins, margins])
    is_conclusive = (compute_iof(unreviewed, checked) <= MAX_UNREVIEWED_OVERLAP).all(0)
    return compute_free_rectangles(image.size_wh, checked[is_conclusive])


def _convert_image(
    image: ReviewedImage, path: Path, roles: Mapping[str, str], names: Mapping[str, str]
) -> ImageAnnotation:
    """``roles`` are by final class name, and ``names`` maps the report's class names to those."""
    name = image.name if image.frame is None else f"{image.name}@{image.frame}"

    def convert_boxes(boxes: Sequence[LabeledBox], state: str) -> list[BoxAnnotation]:
        return [
            BoxAnnotation(names[box.label], box.xyxy, f"{name}, {state} box {number}")
            for number, box in enumerate(boxes, 1)
        ]

    regions = {role: _find_unchecked_regions(image, role).tolist() for role in set(roles.values())}
    return ImageAnnotation(
        path if image.frame is None else _extract_frame(image, path),
        image.size_wh,
        convert_boxes(image.confirmed, "confirmed"),
        splits={"train"},  # training then takes a val split from it, but spends no reviewed image on a test split
        group=image.tower or ("" if image.frame is None else image.name),
        crowds=[BoxAnnotation(label, tuple(xyxy), name) for label, role in roles.items() for xyxy in regions[role]],
        hard_negatives=convert_boxes(image.dismissed, "dismissed"),
        name=name,
        is_partly_checked=not image.is_fully_checked or bool(image.unreviewed),
    )


def read_report(directory: Path, rename: Mapping[str, str]) -> AnnotationSet:
    """Read confirmed and drawn boxes as labels, dismissed ones as hard negatives, and unchecked regions as crowds.

    The classes are all of the inspecting model's, and then those that the reviewer added.
    """
    images = find_reviewed_images(directory)
    if not images:
        raise InputError(f"{directory}: no image has been reviewed; run `insulator-review {directory}` first")
    if not any(image.source_path for image in images):
        raise InputError(f"{directory}: its source files, such as {images[0].name}, were not found; give --photos DIR")
    with read_store(directory) as store:
        report_roles = dict(store.read_flight().run["model"]["roles"])
    for image in images:
        for box in image.confirmed + image.dismissed:
            report_roles.setdefault(box.label, box.role)
    rename = check_rename(rename, set(map(normalize_class_name, report_roles)), directory)
    names = {label: rename.get(normalize_class_name(label), normalize_class_name(label)) for label in report_roles}
    roles = {names[label]: role for label, role in report_roles.items()}

    records, issues = [], []
    for image in images:
        if image.source_path is None:
            issues.append(ValidationIssue("reviewed image not found, left out; see --photos", image.name))
            continue
        records.append(_convert_image(image, image.source_path, roles, names))
        if records[-1].is_partly_checked:
            issues.append(ValidationIssue("image not fully checked, so only its decided boxes count", image.name))
    return AnnotationSet(directory, REPORT_FORMAT, list(roles), records, issues, roles)

"""The offline HTML page of ``dataset check``: counts, sizes, suspect boxes, leakage and samples."""

import base64
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import jinja2
import numpy as np

from insulator_inspect.io.images import decode_image, read_image
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_atomically
from insulator_inspect.utils.parallel import map_with_progress
from insulator_inspect.utils.portability import format_file_url, get_relative_path

from ..datasets.annotations.structures import AnnotationSet, ImageAnnotation, ValidationIssue
from ..datasets.splits.grouping import ImageGroups
from ..datasets.splits.leakage import (
    describe_clean_splits,
    describe_leaks,
    describe_seen_images,
    describe_small_splits,
    find_leaked_images,
    get_upstream_splits,
)
from ..datasets.statistics import get_statistics_headers, summarize_boxes
from ..model_zoo import ALL_TRAINING_DATASETS
from .drawing import draw_boxes

TEMPLATE_PATH = Path(__file__).with_name("dataset_report.html")
MAX_PAIR_PREVIEWS, MAX_ISSUES_PER_KIND, SAMPLES_PER_SPLIT = 24, 500, 6
PREVIEW_SIDE_PX, CROP_SIDE_PX = 360, 144
MIN_CROP_CONTEXT_PX = 48
SUSPECT_COLOR_BGR = (40, 40, 255)


class _ImageLink(NamedTuple):
    name: str
    splits: str
    url: str  # relative to the page


class _Leak(NamedTuple):
    name: str
    reason: str
    upstream_name: str | None  # an image of its group that a model is trained or selected on first


def _encode_jpeg(image: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()).decode()


def _render_preview(record: ImageAnnotation, classes: Sequence[str]) -> str:
    image = read_image(record.path, PREVIEW_SIDE_PX)[0]
    xyxy = np.array([box.xyxy for box in record.boxes]).reshape(-1, 4) * image.shape[1] / record.size_wh[0]
    return _encode_jpeg(draw_boxes(image, xyxy, [classes.index(box.label) for box in record.boxes], classes))


def _render_box_crop(image: np.ndarray, xyxy: Sequence[float]) -> str:
    """Return a square around the box, with an outline that leaves the box's own pixels visible."""
    corners = np.reshape(xyxy, (2, 2))
    side = max(1.3 * np.ptp(corners, axis=0).max(), MIN_CROP_CONTEXT_PX)
    origin_xy, scale = corners.mean(0) - side / 2, CROP_SIDE_PX / side
    matrix = np.column_stack([np.eye(2) * scale, (0.5 - origin_xy) * scale - 0.5])
    crop = cv2.warpAffine(image, matrix, (CROP_SIDE_PX, CROP_SIDE_PX), borderValue=(255, 255, 255))
    top_left, bottom_right = ((corners - origin_xy) * scale + [[-2], [1]]).round().astype(int).tolist()
    return _encode_jpeg(cv2.rectangle(crop, top_left, bottom_right, SUSPECT_COLOR_BGR, 2))


def _render_box_crops(issues: Iterable[ValidationIssue], annotations: AnnotationSet) -> dict[ValidationIssue, str]:
    """Return a crop for each issue that is about a box, decoding each image once."""
    readable_paths, issues_by_image = {record.path for record in annotations.records}, defaultdict(list)
    for issue in issues:
        if issue.image_path in readable_paths:
            issues_by_image[issue.image_path].append(issue)

    def render_crops(path: Path) -> dict[ValidationIssue, str]:
        image = decode_image(path)[0]
        return {issue: _render_box_crop(image, issue.xyxy) for issue in issues_by_image[path]}

    crops_by_image = map_with_progress(render_crops, list(issues_by_image), "Cropping suspect boxes")
    return {issue: crop for crops in crops_by_image for issue, crop in crops.items()}


def _sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]


def _list_leaks(annotations: AnnotationSet, groups: ImageGroups, split: str) -> list[_Leak]:
    """Return every leaked image of ``split``. ``groups.links`` would miss those that are linked within the split."""
    upstream_splits = get_upstream_splits(split)
    upstream_names = [annotations.get_image_name(r) for r in annotations.records if r.splits & upstream_splits]
    names_by_duplicate_id = {groups.duplicate_ids[name]: name for name in upstream_names}
    names_by_group_id = {groups.group_ids[name]: name for name in upstream_names}
    leaked_paths = find_leaked_images(annotations, groups.group_ids, split, ALL_TRAINING_DATASETS)
    leaks = []
    for name in (annotations.get_image_name(r) for r in annotations.get_split(split) if r.path in leaked_paths):
        if upstream_name := names_by_duplicate_id.get(groups.duplicate_ids[name]):
            leaks.append(_Leak(name, "is a near-duplicate of", upstream_name))
        elif upstream_name := names_by_group_id.get(groups.group_ids[name]):
            leaks.append(_Leak(name, "shares a group with", upstream_name))
        else:
            leaks.append(_Leak(name, "or an image of its group was in the shipped models' training set", None))
    return leaks


def check_output_paths(page_path: Path, issues_path: Path) -> None:
    """Refuse to overwrite any file except an earlier page, recognized by its header, and its list of issues."""
    header = TEMPLATE_PATH.read_text(encoding="utf-8").partition("{{")[0]
    if page_path.is_file():
        with page_path.open(encoding="utf-8", errors="replace") as file:
            if file.read(len(header)) == header:
                return
    for path in (page_path, issues_path):
        if path.exists():
            raise InputError(f"{path}: exists, and is not part of an earlier check; give another --out")


def write_dataset_report(
    annotations: AnnotationSet, groups: ImageGroups, image_size: int, page_path: Path, issues_path: Path
) -> None:
    """Write the page, and every issue to ``issues_path`` beside it. Box sizes are given at ``image_size``."""
    records = {annotations.get_image_name(record): record for record in annotations.records}
    leaking_pairs = [
        (first, second, reason)
        for first, second, reason in groups.links
        if records[first].splits != records[second].splits
        and (records[first].splits | records[second].splits) & {"train", "val"}
    ]
    held_out_splits = filter(get_upstream_splits, annotations.splits)
    previewed_pairs = _sample_evenly(leaking_pairs, MAX_PAIR_PREVIEWS)
    samples = {
        split: [annotations.get_image_name(r) for r in _sample_evenly(annotations.get_split(split), SAMPLES_PER_SPLIT)]
        for split in annotations.splits or ["all"]
    }
    names = list({name for group in (*samples.values(), *(pair[:2] for pair in previewed_pairs)) for name in group})
    previews = map_with_progress(lambda name: _render_preview(records[name], annotations.classes), names, "Drawing")
    issues_by_kind = defaultdict(list)
    for issue in sorted(annotations.issues, key=lambda issue: not issue.is_fatal):
        issues_by_kind[issue.kind].append(
            issue._replace(source=issue.source.removeprefix(f"{annotations.root}{os.sep}"))
        )
    shown_issues = (issue for issues in issues_by_kind.values() for issue in issues[:MAX_ISSUES_PER_KIND])

    def get_link(name: str) -> _ImageLink:
        url = format_file_url(get_relative_path(records[name].path.resolve(), page_path.resolve().parent))
        return _ImageLink(name, ", ".join(sorted(records[name].splits)), url)

    page = jinja2.Template(TEMPLATE_PATH.read_text(encoding="utf-8"), autoescape=True).render(
        annotations=annotations,
        group_count=groups.count,
        headers=get_statistics_headers(image_size),
        statistics=summarize_boxes(annotations, image_size),
        issues_by_kind=issues_by_kind,
        max_issues=MAX_ISSUES_PER_KIND,
        issues_url=format_file_url(Path(issues_path.name)),
        box_crops=_render_box_crops(shown_issues, annotations),
        clean_splits=describe_clean_splits(annotations, groups),
        warnings=describe_leaks(annotations, groups)
        + describe_seen_images(annotations)
        + describe_small_splits(annotations, groups),
        leaks_by_split={split: _list_leaks(annotations, groups, split) for split in held_out_splits},
        leaking_pairs=leaking_pairs,
        previewed_pairs=previewed_pairs,
        samples=samples,
        previews=dict(zip(names, previews, strict=True)),
        get_link=get_link,
    )
    with write_atomically(page_path) as temp_path:
        temp_path.write_text(page, encoding="utf-8", errors="replace")
    annotations.write_issues(issues_path)

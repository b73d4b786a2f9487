"""The metrics and the error analysis of any detector's boxes on one split."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_json
from insulator_inspect.utils.manifest import write_outputs

from ..datasets.annotations.structures import AnnotationSet, ImageAnnotation
from ..datasets.sources import is_synthetic
from ..datasets.splits.grouping import find_groups
from ..datasets.splits.leakage import find_leaked_images
from ..datasets.splits.sufficiency import describe_score_limits
from ..evaluation.bootstrap import bootstrap_map, compute_confidence_interval
from ..evaluation.matching import (
    NUM_COCO_IOUS,
    EvaluationSample,
    compute_map_by_size,
    match_detections,
    summarize_metrics,
)
from ..evaluation.structures import CheckpointMetrics
from ..visualization.error_analysis import plot_precision_recall, save_error_analysis
from .score_files import SCORE_FILES, is_score_file


class EvaluationResult(NamedTuple):
    """The outcome of a test.

    Attributes:
        metrics: The content of metrics.json.
        output_directory: The directory that contains metrics.json and the plots.
        resampled_map50: (1000,) mAP50 on each bootstrap resample.
        resampled_map50_95: (1000,) mAP50-95 on the same resamples.
        images_sha256: A hash of the images' names and clusters. Results with equal hashes have paired resamples.
    """

    metrics: CheckpointMetrics
    output_directory: Path
    resampled_map50: np.ndarray
    resampled_map50_95: np.ndarray
    images_sha256: str


class DetectorDescription(NamedTuple):
    """What scoring needs to know about the source of the boxes.

    Attributes:
        name: The detector's name.
        classes: Its class names, in label order.
        thresholds: Each class's score threshold for precision and recall.
        roles: The role of each class, for grouping the images.
        seen_datasets: The shipped models' training sets that it has learned from.
        metrics: Its other entries of metrics.json, such as its cost.
    """

    name: str
    classes: Sequence[str]
    thresholds: Sequence[float]
    roles: Mapping[str, str | None]
    seen_datasets: Collection[str]
    metrics: Mapping[str, Any]


def get_scored_records(annotations: AnnotationSet, split: str) -> list[ImageAnnotation]:
    """Return the images of ``split``, which must have ground truth."""
    records = annotations.get_split(split)
    if not any(record.boxes for record in records):
        raise InputError(f"{annotations.root}: the {split} split has no ground-truth boxes")
    return records


def score_split(
    samples: Sequence[EvaluationSample],
    detector: DetectorDescription,
    annotations: AnnotationSet,
    split: str,
    output_directory: Path,
) -> EvaluationResult:
    """Compute the metrics of ``samples``, one for each image of ``split``, and write ``SCORE_FILES``."""
    classes, thresholds, records = detector.classes, detector.thresholds, annotations.get_split(split)
    groups = find_groups(annotations, detector.roles)
    leaked_paths = find_leaked_images(annotations, groups.group_ids, split, detector.seen_datasets)
    unleaked = [sample for sample, record in zip(samples, records, strict=True) if record.path not in leaked_paths]
    matches, duplicate_ids = match_detections(samples, len(classes)), groups.get_duplicate_ids(annotations, records)
    resampled_map50 = bootstrap_map(matches, duplicate_ids)
    resampled_map50_95 = bootstrap_map(matches, duplicate_ids, NUM_COCO_IOUS)
    issues = [issue.replace(f"{annotations.root}{os.sep}", "") for issue in annotations.summarize_issues()]
    metrics = {
        "name": detector.name,
        "data": annotations.root.name,
        "synthetic": is_synthetic(annotations.root),
        "split": split,
        **summarize_metrics(samples, classes, thresholds),
        **compute_map_by_size(samples, len(classes)),
        "mAP50_interval": compute_confidence_interval(resampled_map50),
        "mAP50-95_interval": compute_confidence_interval(resampled_map50_95),
        "leaked_photos": len(leaked_paths),
        "without_leaks": summarize_metrics(unleaked, classes, thresholds) if leaked_paths and unleaked else None,
        "data_notes": [*issues, *describe_score_limits(annotations, split, detector.roles)],
        **detector.metrics,
    }
    with write_outputs(output_directory, SCORE_FILES, is_score_file, blocking=True):
        plot_precision_recall(matches, classes, output_directory / "pr_curves.png")
        save_error_analysis([sample.apply_thresholds(thresholds) for sample in samples], classes, output_directory)
        write_json(output_directory / "metrics.json", metrics)
    image_names = [annotations.get_image_name(record) for record in records]
    images_sha256 = hashlib.sha256(ascii((image_names, duplicate_ids)).encode()).hexdigest()
    return EvaluationResult(
        cast(CheckpointMetrics, metrics), output_directory, resampled_map50, resampled_map50_95, images_sha256
    )

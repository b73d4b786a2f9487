"""Matching of detections to ground truth by pycocotools, and the metrics that follow. Metrics are percentages."""

import contextlib
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from insulator_inspect.structures.box_ops import select_top_class_indices
from insulator_inspect.structures.detections import Detections

from .structures import ClassMetrics, MetricsSummary

RECALL_POINTS = np.linspace(0, 1, 101)
NUM_COCO_IOUS = 10  # 0.5, 0.55, ... 0.95
IOU_75_INDEX = 5
AREA_RANGES = dict(mAP_small=(0, 32**2), mAP_medium=(32**2, 96**2), mAP_large=(96**2, math.inf))  # COCO's, in pixels
DEFAULT_THRESHOLD = 0.25  # for a class that has no true positive on val


class EvaluationSample(NamedTuple):
    """The ground truth and the detections of one image. Boxes are (N, 4) xyxy in pixels of the full-size image."""

    path: str
    gt_xyxy: np.ndarray
    gt_labels: np.ndarray
    xyxy: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    crowd_xyxy: np.ndarray = np.zeros((0, 4))  # a detection in a crowd region of its class is ignored
    crowd_labels: np.ndarray = np.zeros(0, int)
    multi_labels: Sequence[int] = ()  # the classes that share their box with another class

    @property
    def detections(self) -> Detections:
        """The detections, without the ground truth."""
        return Detections(self.xyxy, self.scores, self.labels)

    def select_detections(self, index: np.ndarray) -> EvaluationSample:
        """Keep the detections that an index array or a boolean mask selects."""
        return self._replace(xyxy=self.xyxy[index], labels=self.labels[index], scores=self.scores[index])

    def select_top_class(self) -> EvaluationSample:
        """Reduce multi-label detections to the highest-scoring class of each box."""
        return self.select_detections(select_top_class_indices(self.detections, self.multi_labels))

    def apply_thresholds(self, thresholds: Sequence[float]) -> EvaluationSample:
        """Keep each box under its top class, if its score is at least ``thresholds[label]``."""
        sample = self.select_top_class()
        return sample.select_detections(sample.scores >= np.asarray(thresholds)[sample.labels])


class ClassMatches(NamedTuple):
    """The detections of one class over all images, in descending score order.

    Attributes:
        scores: (N,) confidence scores.
        image_indices: (N,) the image of each detection.
        is_true_positive: (10, N) at IoU 0.5, 0.55, ... 0.95.
        gt_counts: (num_images,) ground-truth boxes in each image.
        ignored: (10, N) whether the detection matches a crowd region, at the same IoUs.
    """

    scores: np.ndarray
    image_indices: np.ndarray
    is_true_positive: np.ndarray
    gt_counts: np.ndarray
    ignored: np.ndarray

    def drop_ignored(self) -> ClassMatches:
        """Keep the detections that are not ignored at IoU 0.5."""
        keep = ~self.ignored[0]
        scores, image_indices = self.scores[keep], self.image_indices[keep]
        return ClassMatches(
            scores, image_indices, self.is_true_positive[:, keep], self.gt_counts, self.ignored[:, keep]
        )


def _build_coco(samples: Sequence[EvaluationSample], num_classes: int, is_detections: bool) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(samples):
        if is_detections:
            xyxy, labels = sample.xyxy, sample.labels
            extras = [dict(score=score) for score in sample.scores.tolist()]
        else:
            xyxy = np.vstack([sample.gt_xyxy, sample.crowd_xyxy])
            labels = np.hstack([sample.gt_labels, sample.crowd_labels])
            extras = [dict(iscrowd=int(index >= len(sample.gt_labels))) for index in range(len(labels))]
        for (x, y, right, bottom), label, extra in zip(xyxy.tolist(), labels.tolist(), extras, strict=True):
            box = dict(bbox=[x, y, right - x, bottom - y], area=abs((right - x) * (bottom - y)), **extra)
            annotations.append(dict(id=len(annotations) + 1, image_id=image_id, category_id=label, **box))
    coco = COCO()
    images = [dict(id=index) for index in range(len(samples))]
    categories = [dict(id=label) for label in range(num_classes)]
    coco.dataset = dict(images=images, categories=categories, annotations=annotations)
    coco.createIndex()
    return coco


def match_detections(
    samples: Sequence[EvaluationSample],
    num_classes: int,
    min_iou: float = 0.5,
    area_range: Sequence[float] = (0, math.inf),
) -> list[ClassMatches]:
    """Match each class greedily by COCO's rules, with its limit of 100 detections per class and image.

    ``min_iou`` replaces the first of COCO's IoU thresholds. Boxes with an area outside ``area_range`` are ignored.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = _build_coco(samples, num_classes, is_detections=False)
        evaluator = COCOeval(ground_truth, _build_coco(samples, num_classes, is_detections=True), "bbox")
        evaluator.params.areaRng, evaluator.params.maxDets = [list(area_range)], [100]
        evaluator.params.iouThrs[0] = min_iou
        evaluator.evaluate()
    no_columns = np.zeros((NUM_COCO_IOUS, 0))
    empty_entry: dict[str, Any] = dict(dtScores=[], dtMatches=no_columns, dtIgnore=no_columns, gtIgnore=[])
    matches = []
    for label in range(num_classes):
        entries = evaluator.evalImgs[label * len(samples) : (label + 1) * len(samples)]
        entries = [entry or empty_entry for entry in entries]
        scores = np.concatenate([entry["dtScores"] for entry in entries])
        order = np.argsort(-scores, kind="stable")
        image_indices = np.repeat(np.arange(len(entries)), [len(entry["dtScores"]) for entry in entries])
        ignored = np.hstack([entry["dtIgnore"] for entry in entries]) > 0
        is_true_positive = (np.hstack([entry["dtMatches"] for entry in entries]) > 0) & ~ignored
        gt_counts = np.array([len(entry["gtIgnore"]) - np.count_nonzero(entry["gtIgnore"]) for entry in entries])
        matches.append(
            ClassMatches(scores[order], image_indices[order], is_true_positive[:, order], gt_counts, ignored[:, order])
        )
    return matches


def compute_precision_curves(matches: ClassMatches, num_ious: int = 1, weights: np.ndarray | None = None) -> np.ndarray:
    """Compute COCO's interpolated precision, whose mean is AP.

    Args:
        matches: The matches of one class.
        num_ious: How many of the IoU thresholds 0.5, 0.55, ... 0.95 to use.
        weights: (num_images,) how many times each image counts, for resampling, which pycocotools lacks.

    Returns:
        (num_ious, 101) precision in percent at ``RECALL_POINTS``. NaN if there is no ground truth.
    """
    weights = np.ones(len(matches.gt_counts)) if weights is None else weights
    if not (gt_count := matches.gt_counts @ weights):
        return np.full((num_ious, len(RECALL_POINTS)), np.nan)
    detection_weights = weights[matches.image_indices]
    # Precision has its local maxima at true positives, which are few.
    peak_indices = np.flatnonzero(matches.is_true_positive[:num_ious].any(0))
    is_true_positive = matches.is_true_positive[:num_ious, peak_indices]
    true_positive_counts = np.cumsum(np.where(is_true_positive, detection_weights[peak_indices], 0), 1)
    detection_counts = np.cumsum(detection_weights)[peak_indices]
    if matches.ignored[:num_ious].any():  # rare, and ten times the work
        detection_counts = np.cumsum(np.where(matches.ignored[:num_ious], 0, detection_weights), 1)[:, peak_indices]
    precision = np.column_stack([true_positive_counts / np.maximum(detection_counts, 1), np.zeros(num_ious)])
    precision = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    recall_indices = np.array([recall.searchsorted(RECALL_POINTS) for recall in true_positive_counts / gt_count])
    return 100 * np.take_along_axis(precision, recall_indices, 1)


def compute_class_mean(values: Sequence[float | None]) -> float:
    """Average the values that are neither None nor NaN. Return 0 if there are none."""
    defined_values = [value for value in values if value is not None and not np.isnan(value)]
    return float(np.mean(defined_values)) if defined_values else 0.0


def compute_map(matches: Sequence[ClassMatches], num_ious: int = 1, weights: np.ndarray | None = None) -> float:
    """Compute mAP50, or mAP50-95 with ``num_ious=10``, over the classes that have ground truth."""
    curves = (compute_precision_curves(class_matches, num_ious, weights) for class_matches in matches)
    return compute_class_mean([curve.mean() for curve in curves])


def compute_map75(matches: Sequence[ClassMatches]) -> float:
    """Compute the mean AP at IoU 0.75, over the classes that have ground truth."""
    curves = (compute_precision_curves(class_matches, IOU_75_INDEX + 1) for class_matches in matches)
    return compute_class_mean([curve[IOU_75_INDEX].mean() for curve in curves])


def compute_map_by_size(samples: Sequence[EvaluationSample], num_classes: int) -> dict[str, float | None]:
    """Compute mAP50-95 for each of ``AREA_RANGES``. It is None for a size that has no ground truth."""
    values = {}
    for key, area_range in AREA_RANGES.items():
        matches = match_detections(samples, num_classes, area_range=area_range)
        has_ground_truth = any(class_matches.gt_counts.any() for class_matches in matches)
        values[key] = compute_map(matches, NUM_COCO_IOUS) if has_ground_truth else None
    return values


def find_best_threshold(matches: ClassMatches, beta: float = 1) -> float:
    """Return the score that maximizes F-beta at IoU 0.5, midway between the last box kept and the first dropped."""
    matches = matches.drop_ignored()
    if not matches.is_true_positive[0].any():
        return DEFAULT_THRESHOLD
    detection_counts = np.arange(1, len(matches.scores) + 1)
    scaled_f_beta = np.cumsum(matches.is_true_positive[0]) / (detection_counts + beta**2 * matches.gt_counts.sum())
    next_scores = np.append(matches.scores[1:], 0)
    last_index = np.where(next_scores < matches.scores, scaled_f_beta, 0).argmax()  # no threshold separates a tie
    return float(matches.scores[last_index] + next_scores[last_index]) / 2


def compute_thresholds_by_recall(matches: ClassMatches) -> list[float]:
    """Return the highest thresholds with a recall of at least 1%, 2% and so on, up to the maximum recall.

    Each is rounded down to four decimals, so that the rounding drops no box.
    """
    scores, gt_count = matches.scores[matches.is_true_positive[0]], int(matches.gt_counts.sum())
    required_counts = (math.ceil(percent * gt_count / 100) for percent in range(1, 101))
    return [math.floor(float(scores[count - 1]) * 1e4) / 1e4 for count in required_counts if 0 < count <= len(scores)]


def choose_thresholds(samples: Sequence[EvaluationSample], num_classes: int) -> list[float]:
    """Return the threshold of each class that maximizes its F1, with one class per box."""
    matches = match_detections([sample.select_top_class() for sample in samples], num_classes)
    return [find_best_threshold(class_matches) for class_matches in matches]


def _summarize_class(matches: ClassMatches, thresholded_matches: ClassMatches, threshold: float) -> ClassMetrics:
    gt_count = int(matches.gt_counts.sum())
    true_positive_count = int(thresholded_matches.is_true_positive[0].sum())
    detection_count = len(thresholded_matches.drop_ignored().scores)
    return {
        "boxes": gt_count,
        "AP50": compute_map([matches]) if gt_count else None,
        "AP75": compute_map75([matches]) if gt_count else None,
        "AP50-95": compute_map([matches], NUM_COCO_IOUS) if gt_count else None,
        "precision": 100 * true_positive_count / max(detection_count, 1) if gt_count else None,
        "recall": 100 * true_positive_count / gt_count if gt_count else None,
        "F1": 200 * true_positive_count / (detection_count + gt_count) if gt_count else None,
        "threshold": threshold,
    }


def summarize_metrics(
    samples: Sequence[EvaluationSample], classes: Sequence[str], thresholds: Sequence[float]
) -> MetricsSummary:
    """Compute AP from all detections, and precision, recall and F1 at ``thresholds``. Means are over classes."""
    matches = match_detections(samples, len(classes))
    thresholded_matches = match_detections([sample.apply_thresholds(thresholds) for sample in samples], len(classes))
    rows = list(map(_summarize_class, matches, thresholded_matches, thresholds, strict=True))
    return {
        "photos": len(samples),
        "mAP50": compute_class_mean([row["AP50"] for row in rows]),
        "mAP75": compute_class_mean([row["AP75"] for row in rows]),
        "mAP50-95": compute_class_mean([row["AP50-95"] for row in rows]),
        "precision": compute_class_mean([row["precision"] for row in rows]),
        "recall": compute_class_mean([row["recall"] for row in rows]),
        "F1": compute_class_mean([row["F1"] for row in rows]),
        "classes": dict(zip(classes, rows, strict=True)),
    }

"""Pairs detections and inspection results with their ground truth."""

from collections.abc import Sequence

import numpy as np

from insulator_inspect.structures.detections import Detections
from insulator_inspect.structures.results import InspectionResult

from ..datasets.annotations.structures import BoxAnnotation, ImageAnnotation
from .matching import EvaluationSample


def _convert_boxes(boxes: Sequence[BoxAnnotation], classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 4) xyxy and (N,) labels. Boxes of a class that the model lacks are omitted."""
    boxes = [box for box in boxes if box.label in classes]
    labels = np.array([classes.index(box.label) for box in boxes], int)
    return np.array([box.xyxy for box in boxes]).reshape(-1, 4), labels


def build_sample(
    record: ImageAnnotation, detections: Detections, classes: Sequence[str], multi_labels: Sequence[int] = ()
) -> EvaluationSample:
    """Pair ``detections``, in pixels of the full-size image, with the boxes of ``record``."""
    ground_truth, crowds = _convert_boxes(record.boxes, classes), _convert_boxes(record.crowds, classes)
    predictions = detections.xyxy, detections.labels, detections.scores
    return EvaluationSample(str(record.path), *ground_truth, *predictions, *crowds, multi_labels)


def convert_inspection_result(
    record: ImageAnnotation, result: InspectionResult, classes: Sequence[str]
) -> EvaluationSample:
    """Pair the boxes of ``result`` with those of ``record``. Labels are indices into ``classes``."""
    return build_sample(record, convert_result_boxes(result, classes), classes)


def convert_result_boxes(result: InspectionResult, classes: Sequence[str]) -> Detections:
    """Return the boxes of an inspection result, with labels that are indices into ``classes``."""
    boxes = result["boxes"]
    xyxy = np.reshape([box["xyxy"] for box in boxes], (-1, 4))
    labels = np.array([classes.index(box["label"]) for box in boxes], int)
    return Detections(xyxy, np.array([box["score"] for box in boxes]), labels)

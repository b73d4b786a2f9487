"""Detection and false-alarm rates at a model's thresholds."""

from collections.abc import Sequence

import numpy as np

from insulator_inspect.structures.flagging import FlagRule

from .matching import EvaluationSample, match_detections


def compute_alarm_rates(
    samples: Sequence[EvaluationSample], is_defective: np.ndarray, thresholds: Sequence[float], rule: FlagRule
) -> dict[str, float | None]:
    """Compute box-level and image-level rates of the defect classes, with boxes matched at IoU 0.5.

    Args:
        samples: The ground truth and the detections of each image.
        is_defective: (num_images,) whether an image has a defect, of any class including those that the model lacks.
        thresholds: (num_classes,) minimum scores.
        rule: The defect classes, and which of their detections flag an image.

    Returns:
        The rates, under the headings that ``insulator test`` prints. A rate is None if its denominator is 0.
    """
    samples = [sample.apply_thresholds(thresholds) for sample in samples]
    all_matches = match_detections(samples, len(thresholds))
    matches = [all_matches[label].drop_ignored() for label in rule.defect_labels]
    true_positive_count = sum(int(class_matches.is_true_positive[0].sum()) for class_matches in matches)
    gt_count = sum(int(class_matches.gt_counts.sum()) for class_matches in matches)
    image_indices = np.concatenate([class_matches.image_indices for class_matches in matches])
    box_counts = np.bincount(image_indices, minlength=len(samples))
    false_positive_count = int(box_counts.sum()) - true_positive_count
    is_flagged = np.array([rule.find_counted_defects(sample.detections).any() for sample in samples])
    is_healthy = ~is_defective
    return {
        "defects found %": 100 * true_positive_count / gt_count if gt_count else None,
        "defective photos flagged %": 100 * is_flagged[is_defective].mean() if is_defective.any() else None,
        "false boxes in 100 photos": 100 * false_positive_count / len(samples) if gt_count else None,
        "healthy photos flagged %": 100 * is_flagged[is_healthy].mean() if is_healthy.any() else None,
        "boxes in 100 healthy photos": 100 * box_counts[is_healthy].mean() if is_healthy.any() else None,
    }

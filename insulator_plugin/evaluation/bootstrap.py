"""Confidence intervals of AP, by a cluster bootstrap over images."""

from collections.abc import Sequence

import numpy as np

from .matching import (
    NUM_COCO_IOUS,
    ClassMatches,
    EvaluationSample,
    compute_map,
    compute_map75,
    compute_map_by_size,
    match_detections,
)

RESAMPLE_COUNT = 1000


def bootstrap_map(matches: Sequence[ClassMatches], duplicate_ids: Sequence[int], num_ious: int = 1) -> np.ndarray:
    """Compute mAP on resamples of the images.

    The resamples depend only on ``duplicate_ids``, so the results of two models on one split are paired.

    Args:
        matches: The matches of each class.
        duplicate_ids: (num_images,) cluster IDs. Images with one ID, such as the flips of an image, are drawn together.
        num_ious: 1 for mAP50, or 10 for mAP50-95.

    Returns:
        (RESAMPLE_COUNT,) mAP in percent.
    """
    cluster_ids, cluster_indices = np.unique(duplicate_ids, return_inverse=True)
    cluster_count, rng = len(cluster_ids), np.random.default_rng(0)
    values = []
    for _ in range(RESAMPLE_COUNT):
        draw_counts = np.bincount(rng.integers(cluster_count, size=cluster_count), minlength=cluster_count)
        values.append(compute_map(matches, num_ious, draw_counts[cluster_indices]))
    return np.array(values)


def compute_confidence_interval(resampled: np.ndarray) -> list[float]:
    """Return the 95% percentile interval of (N,) bootstrap values, as [low, high]."""
    return np.percentile(resampled, [2.5, 97.5]).tolist()


def compute_ap_with_intervals(
    samples: Sequence[EvaluationSample], classes: Sequence[str], duplicate_ids: Sequence[int]
) -> dict[str, float | list[float] | None]:
    """Return ``mAP50`` and each class's ``AP50 NAME`` as [value, low, high], and the other mAPs as values."""
    matches = match_detections(samples, len(classes))
    subsets = {"mAP50": matches}
    for name, class_matches in zip(classes, matches, strict=True):
        if class_matches.gt_counts.any():
            subsets[f"AP50 {name}"] = [class_matches]
    metrics = {
        key: [compute_map(subset), *compute_confidence_interval(bootstrap_map(subset, duplicate_ids))]
        for key, subset in subsets.items()
    }
    values = {"mAP75": compute_map75(matches), "mAP50-95": compute_map(matches, NUM_COCO_IOUS)}
    return {**metrics, **values, **compute_map_by_size(samples, len(classes))}

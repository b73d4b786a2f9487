"""Anchors fitted to a dataset's boxes."""

import numpy as np
from scipy.cluster.vq import kmeans


def fit_anchors(
    sizes_wh: np.ndarray,
    zoom_range: tuple[float, float],
    level_count: int,
    anchors_per_level: int,
    probabilities: np.ndarray | None = None,
) -> list:
    """Cluster log box sizes by k-means. Boxes are sampled at random zooms, so even one box gives a range of anchors.

    Args:
        sizes_wh: (N, 2) box sizes in input pixels.
        zoom_range: Minimum and maximum factor of zoom augmentation.
        level_count: Number of feature levels.
        anchors_per_level: Number of anchors on each.
        probabilities: (N,) sampling probability of each box. By default they are equal.

    Returns:
        [level][anchor][width, height] in pixels, in ascending order of area.
    """
    rng = np.random.default_rng(0)
    low, high = np.log(zoom_range)
    samples = np.log(rng.choice(sizes_wh.clip(min=2), 4000, p=probabilities)) + rng.uniform(low, high, (4000, 1))
    samples += rng.normal(0, 0.1, samples.shape)
    centers = np.exp(kmeans(samples, level_count * anchors_per_level, iter=5, seed=0)[0])
    centers = np.resize(centers, (level_count * anchors_per_level, 2))  # k-means may drop an empty cluster
    anchors = centers[centers.prod(1).argsort()].round().clip(min=1).astype(int)
    return anchors.reshape(level_count, anchors_per_level, 2).tolist()

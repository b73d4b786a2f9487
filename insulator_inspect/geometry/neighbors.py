"""Undoes the merges that may confuse neighboring defects, such as failed discs next to each other on one string.

Discs are about as far apart as the cameras are uncertain, and rays to two of them meet in front of the string or behind
it. So if one image shows discs 7 and 8 and another shows only disc 9, the rays alone find two defects.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from .intersection import Cluster, Sightings

MAX_NEIGHBOR_DISTANCE_RATIO = 2  # between the centers of two boxes, to their long sides
MIN_NEIGHBOR_VIEWS = 4  # with fewer, the rays may also meet if one image's boxes are shifted by one disc


def _count_neighbors(sightings: Sightings, labels: np.ndarray, clusters: Sequence[Cluster]) -> dict[int, int]:
    """Return, for each sighting, how many boxes its image has in its group of clusters with neighboring boxes."""
    indices = np.concatenate(clusters)
    cluster_indices = np.repeat(np.arange(len(clusters)), list(map(len, clusters)))
    cameras, points, sizes = sightings.camera_indices[indices], sightings.points[indices], sightings.sizes[indices]
    is_same_image = np.equal.outer(cameras, cameras)
    is_near = np.linalg.norm(points[:, None] - points, axis=2) < MAX_NEIGHBOR_DISTANCE_RATIO * sizes
    is_neighbor = is_same_image & is_near & np.equal.outer(labels[indices], labels[indices])
    groups = connected_components(is_neighbor | np.equal.outer(cluster_indices, cluster_indices), directed=False)[1]
    counts = (is_same_image & np.equal.outer(groups, groups)).sum(1)
    return dict(zip(indices.tolist(), counts.tolist(), strict=True))


def separate_neighbors(
    sightings: Sightings, labels: np.ndarray, clusters: Sequence[Cluster], known_defects: Sequence[Cluster]
) -> list[Cluster]:
    """Split ``clusters``, so that neighbors stay merged only between images that show equally many of them.

    Args:
        sightings: M boxes.
        labels: Their (M,) classes.
        clusters: The sightings whose rays meet.
        known_defects: The parts of ``clusters``, which are never split.
    """
    if not clusters:
        return []
    counts, separated = _count_neighbors(sightings, labels, clusters), []
    defects_by_first_index = {defect[0]: defect for defect in known_defects}
    for cluster in clusters:
        defects_by_count = defaultdict[int, list[Cluster]](list)
        for defect in filter(None, map(defects_by_first_index.get, cluster)):
            defects_by_count[max(counts[index] for index in defect)].append(defect)
        for count, defects in defects_by_count.items():
            merged = [index for defect in defects for index in defect]
            separated += [merged] if count == 1 or len(merged) >= MIN_NEIGHBOR_VIEWS else defects
    return separated

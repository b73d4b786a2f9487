"""Groups boxes into physical objects. A wrong merge hides a defect, so every doubtful box stays alone."""

from collections.abc import Callable, Sequence

import numpy as np

from .alignment import match_across_views
from .intersection import MAX_CHI_SQUARE, Cluster, Comparison, RayBundle, sample_cluster

MIN_RIVAL_MARGIN = 4  # in chi-square: odds of about 7 to 1 against another box of the same image
RAY_REWARD = MAX_CHI_SQUARE / 2  # what one more ray is worth, when two explanations of the same boxes are compared
MAX_RIVAL_HYPOTHESES = 12
MAX_SCORED_RAYS = 16
MAX_SEED_FAILURES = 3  # for one box, which keeps the number of attempts linear
MIN_LOOSE_VIEWS = 3  # for cameras that have only their tags
MAX_MISS_M = 4  # two single rays that pass further apart are not compared

type ClusterTest = Callable[[Cluster], bool]


def compute_cluster_conflicts(clusters: Sequence[Cluster], conflicts: np.ndarray) -> np.ndarray:
    """Reduce the (M, M) mask of the sightings that cannot be one object to a (C, C) mask of ``clusters``."""
    order, starts = np.concatenate(clusters), np.cumsum([0, *map(len, clusters[:-1])])
    rows = np.logical_or.reduceat(conflicts[np.ix_(order, order)], starts, axis=0)
    return np.logical_or.reduceat(rows, starts, axis=1)


def _list_near_pairs(bundle: RayBundle, clusters: Sequence[Cluster], is_allowed: np.ndarray) -> np.ndarray:
    pairs = np.argwhere(np.triu(is_allowed, 1))
    first, second = np.array([cluster[0] for cluster in clusters])[pairs.T]
    normals = np.cross(bundle.rays[first], bundle.rays[second])
    products = np.abs((normals * (bundle.origins[first] - bundle.origins[second])).sum(1))
    return pairs[products <= MAX_MISS_M * np.linalg.norm(normals, axis=1)]


class _Clustering:
    """Grows one cluster at a time from the pair that most other boxes agree with."""

    def __init__(self, bundle: RayBundle, clusters: Sequence[Cluster], conflicts: np.ndarray, is_loose: bool) -> None:
        self._bundle, self._clusters, self._is_loose = bundle, clusters, is_loose
        self._conflicts = compute_cluster_conflicts(clusters, conflicts)
        self._is_free, self._failure_counts = np.ones(len(clusters), bool), np.zeros(len(clusters), int)
        pairs = _list_near_pairs(bundle, clusters, ~self._conflicts)
        self._costs = np.full(self._conflicts.shape, np.inf)
        self._costs[*pairs.T] = self._costs[*pairs.T[::-1]] = self._get_costs(bundle.compare_clusters(clusters, pairs))

    def _get_costs(self, comparison: Comparison) -> np.ndarray:
        return np.where(comparison.is_tight | self._is_loose, comparison.chi_squares, np.inf)

    def _join_clusters(self, members: Sequence[int]) -> Cluster:
        return [index for member in members for index in self._clusters[member]]

    def _compute_costs(self, members: list[int], others: np.ndarray) -> np.ndarray:
        clusters = [self._join_clusters(members), *(self._clusters[other] for other in others)]
        pairs = np.column_stack([np.zeros(len(others), int), np.arange(1, len(clusters))])
        return self._get_costs(self._bundle.compare_clusters(clusters, pairs))

    def _has_rival(self, index: int, cost: float, others: np.ndarray, costs: np.ndarray) -> bool:
        """Return whether one of ``others``, which cannot be the same object as ``index``, fits about as well."""
        limit = MAX_CHI_SQUARE if self._is_loose else cost + MIN_RIVAL_MARGIN
        return bool((self._conflicts[index, others] & (others != index) & (costs < limit)).any())

    def _grow_members(self, members: list[int]) -> list[int]:
        is_near = (self._costs[members] < 2 * MAX_CHI_SQUARE).any(0)
        while True:
            others = np.flatnonzero(self._is_free & is_near & ~self._conflicts[members].any(0))
            costs, count = self._compute_costs(members, others), len(members)
            for order in costs.argsort():
                if costs[order] > MAX_CHI_SQUARE or len(members) >= max(2 * count - 2, 3, count + 1):
                    break
                index = others[order]
                if not self._conflicts[index, members].any() and not self._has_rival(
                    index, costs[order], others, costs
                ):
                    members.append(index)
            if len(members) == count:
                return members
            is_near |= (self._costs[members] < 2 * MAX_CHI_SQUARE).any(0)

    def _is_ambiguous(self, members: list[int], index: int) -> bool:
        """Return whether another box could take the place of the member ``index``."""
        rest = [member for member in members if member != index]
        others = np.flatnonzero(self._is_free & self._conflicts[index] & ~self._conflicts[rest].any(0))
        costs = self._compute_costs(rest, others)
        return self._has_rival(index, costs[others == index][0], others, costs)

    def _select_uncontested_members(self, seed: list[int], seeds: np.ndarray) -> list[int]:
        """Return the best cluster near ``seed``, less the members that a nearly as good one explains otherwise.

        Rays to different discs of one string meet in front of it or behind it, if the cameras are in a plane with it.
        """
        hypotheses = [self._grow_members(list(seed))]
        is_contest = self._is_free[seeds].all(1) & (np.isin(seeds, hypotheses[0]).sum(1) == 1)
        for other in seeds[is_contest][:MAX_RIVAL_HYPOTHESES].tolist():
            if not any(set(other) <= set(members) for members in hypotheses):
                hypotheses.append(self._grow_members(other))
        if len(hypotheses) == 1:
            return hypotheses[0]
        clusters = list(map(self._join_clusters, hypotheses))
        chi_squares = self._bundle.fit_points([sample_cluster(item, MAX_SCORED_RAYS) for item in clusters]).chi_squares
        scores = RAY_REWARD * np.array(list(map(len, clusters))) - chi_squares
        best = hypotheses[scores.argmax()]
        contested = set[int]()
        for members, score in zip(hypotheses, scores, strict=True):
            common = set(members) & set(best)  # with two common rays, both are the same point
            if score > scores.max() - MIN_RIVAL_MARGIN and len(common) == 1:
                contested |= common
        self._failure_counts[list(contested)] = MAX_SEED_FAILURES
        return [index for index in best if index not in contested]

    def merge_clusters(self, is_valid: ClusterTest) -> list[Cluster]:
        """Return the merged clusters, and then the others."""
        is_compatible = self._costs < MAX_CHI_SQUARE
        pairs, sizes = np.argwhere(np.triu(is_compatible)), np.array(list(map(len, self._clusters)), np.float32)
        supports = ((is_compatible * sizes) @ is_compatible)[*pairs.T] + sizes[pairs].sum(1)
        seeds, merged = pairs[np.lexsort((self._costs[*pairs.T], -supports))], []
        for seed in seeds.tolist():
            if not self._is_free[seed].all() or self._failure_counts[seed].max() >= MAX_SEED_FAILURES:
                continue
            members = self._select_uncontested_members(seed, seeds)
            for index in members[:2]:  # a seed is chosen without regard to its rivals
                if len(members) > 1 and self._is_ambiguous(members, index):
                    members.remove(index)
            if len(members) > 1 and is_valid(cluster := self._join_clusters(members)):
                self._is_free[members] = False
                merged.append(cluster)
            else:
                self._failure_counts[seed] += 1
        return merged + [self._clusters[index] for index in np.flatnonzero(self._is_free).tolist()]


def merge_tight_clusters(
    bundle: RayBundle, clusters: Sequence[Cluster], conflicts: np.ndarray, is_valid: ClusterTest
) -> list[Cluster]:
    """Merge the ``clusters`` whose rays meet, where the cameras are known about as well as the boxes.

    Args:
        bundle: M sightings.
        clusters: The sightings that are known to be one object each. The others are ignored.
        conflicts: The (M, M) mask of the sightings that cannot be one object. Its diagonal is true.
        is_valid: A further test of each merged cluster.
    """
    return _Clustering(bundle, clusters, conflicts, is_loose=False).merge_clusters(is_valid) if clusters else []


def merge_loose_clusters(bundle: RayBundle, clusters: Sequence[Cluster], conflicts: np.ndarray) -> list[Cluster]:
    """Merge ``clusters`` of cameras that have only their tags: three or more views, of which none has a rival box."""
    if not clusters:
        return []
    clustering = _Clustering(bundle, clusters, conflicts, is_loose=True)
    return clustering.merge_clusters(lambda cluster: len(cluster) >= MIN_LOOSE_VIEWS)


def merge_aligned_clusters(bundle: RayBundle, clusters: Sequence[Cluster], conflicts: np.ndarray) -> list[Cluster]:
    """Merge the ``clusters`` that ``match_across_views`` finds to be one object."""
    merged = [list(cluster) for cluster in clusters]
    pairs = match_across_views(bundle, clusters, compute_cluster_conflicts(clusters, conflicts)) if clusters else []
    for first, second in pairs:
        if merged[first] and not conflicts[np.ix_(merged[first], merged[second])].any():
            merged[first], merged[second] = merged[first] + merged[second], []
    return [cluster for cluster in merged if cluster]

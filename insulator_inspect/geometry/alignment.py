"""Matches objects between images that no tie point connects, such as opposite sides of a tower or two visits.

One such match proves little, since the poses differ by meters. All of them share the same pose error, though, so a set
of matches is scored jointly, and a match is accepted only if every explanation without it is much less likely.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .cameras import CENTER, MIN_PARALLAX, compute_jacobians, compute_parallax, project_points
from .intersection import MAX_CHI_SQUARE, MAX_SIZE_RATIO, MIN_OBJECT_DEPTH_M, Cluster, RayBundle

CLUTTER_PER_M2 = 0.03  # the density of unrelated boxes of one class, across the line of sight
MIN_LOG_ODDS = 3  # 95%
MAX_CANDIDATES = 400
MAX_HYPOTHESES = 80


class _Candidates(NamedTuple):
    """Q matches of a located cluster with a ray: (Q, 2) cluster indices, (Q, 2) offsets, and their joint covariance."""

    pairs: np.ndarray
    offsets_m: np.ndarray
    covariance: np.ndarray  # (Q, 2, Q, 2)


def _compute_log_odds(offsets_m: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log odds of (Q, 2) offsets against clutter, and their chi-squares."""
    chi_squares = (offsets_m[:, None] @ np.linalg.solve(covariances, offsets_m[..., None]))[:, 0, 0]
    return -(chi_squares + np.linalg.slogdet(covariances)[1]) / 2 - np.log(2 * np.pi * CLUTTER_PER_M2), chi_squares


def _list_candidates(bundle: RayBundle, clusters: Sequence[Cluster], conflicts: np.ndarray) -> _Candidates | None:
    sightings, covariance = bundle.sightings, bundle.covariance.reshape(bundle.cameras.size, -1)
    is_located = np.array([compute_parallax(bundle.rays[cluster]) > MIN_PARALLAX for cluster in clusters])
    ranks = np.lexsort(np.array([list(map(len, clusters)), is_located])).argsort()
    ray_indices = np.array([max(cluster, key=lambda index: sightings.sizes[index]) for cluster in clusters])
    rows = []
    for index in np.flatnonzero(is_located).tolist():
        others = np.flatnonzero(~conflicts[index] & (ranks < ranks[index]))
        point, point_by_camera, point_covariance = bundle.linearize_point(clusters[index])
        rays, own_ray = ray_indices[others], ray_indices[index]
        camera_indices = sightings.camera_indices[rays]
        projected, depths = project_points(bundle.cameras, camera_indices, point)
        scales = depths / bundle.focal_lengths[rays]  # meters for each unit of image points
        own_scale = np.linalg.norm(point - bundle.origins[own_ray]) / bundle.focal_lengths[own_ray]
        size_ratios = sightings.sizes[rays] * scales / (sightings.sizes[own_ray] * own_scale)
        jacobians = compute_jacobians(bundle.cameras, camera_indices, point) * scales[:, None, None]
        by_camera = -np.tensordot(jacobians[..., CENTER], point_by_camera, 1)
        by_camera[np.arange(len(rays)), :, camera_indices] += jacobians
        by_camera = by_camera.reshape(len(rays), 2, len(covariance))
        noises = jacobians[..., CENTER] @ point_covariance @ jacobians[..., CENTER].mT
        noises += (sightings.sigmas[rays] * scales)[:, None, None] ** 2 * np.eye(2)
        offsets_m = (sightings.points[rays] - projected) * scales[:, None]
        log_odds, chi_squares = _compute_log_odds(offsets_m, by_camera @ covariance @ by_camera.mT + noises)
        is_plausible = (depths > MIN_OBJECT_DEPTH_M) & (np.abs(np.log(size_ratios.clip(1e-9))) < np.log(MAX_SIZE_RATIO))
        for row in np.flatnonzero(is_plausible & (chi_squares < MAX_CHI_SQUARE)):
            rows.append((log_odds[row], (index, others[row]), offsets_m[row], by_camera[row], noises[row]))
    if not rows:
        return None
    rows.sort(key=lambda row: -row[0])
    _, pairs, offsets_m, by_camera, noises = map(np.array, zip(*rows[:MAX_CANDIDATES], strict=True))
    by_camera, diagonal = by_camera.reshape(2 * len(pairs), -1), np.arange(len(pairs))
    joint_covariance = (by_camera @ covariance @ by_camera.T).reshape(len(pairs), 2, len(pairs), 2)
    joint_covariance[diagonal, :, diagonal] += noises
    return _Candidates(pairs, offsets_m, joint_covariance)


def _grow_hypothesis(
    candidates: _Candidates, exclusions: np.ndarray, seeds: Sequence[int], excluded_index: int | None = None
) -> tuple[float, set[int]]:
    """Take ``seeds``, and then each best match given those taken. Return the total log odds, and the matches."""
    count, offsets_m = len(candidates.pairs), candidates.offsets_m.copy()
    variances = candidates.covariance[np.arange(count), :, np.arange(count)]
    factors, is_available, total, taken = np.empty((count, 2, 0)), np.arange(count) != excluded_index, 0.0, list[int]()
    while True:
        log_odds = np.where(is_available, _compute_log_odds(offsets_m, variances)[0], -np.inf)
        index = seeds[len(taken)] if len(taken) < len(seeds) else int(log_odds.argmax())
        if len(taken) >= len(seeds) and log_odds[index] <= 0:
            return total, set(taken)
        total, is_available = total + log_odds[index], is_available & ~exclusions[index]
        taken.append(index)
        whitening = np.linalg.inv(np.linalg.cholesky(variances[index]))
        factor = (candidates.covariance[:, :, index] - factors @ factors[index].T) @ whitening.T
        offsets_m = offsets_m - factor @ (whitening @ offsets_m[index])
        variances, factors = variances - factor @ factor.mT, np.concatenate([factors, factor], 2)
        variances[index] = np.eye(2)


def match_across_views(bundle: RayBundle, clusters: Sequence[Cluster], conflicts: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of indices of ``clusters`` that are one object, given the (C, C) mask of ``conflicts``."""
    if not (candidates := _list_candidates(bundle, clusters, conflicts)):
        return []
    located, others = candidates.pairs.T
    exclusions = (others[:, None] == others) | ((located[:, None] == located) & conflicts[np.ix_(others, others)])
    seeds = [[], *([index] for index in range(min(len(others), MAX_HYPOTHESES)))]
    hypotheses = [_grow_hypothesis(candidates, exclusions, seed) for seed in seeds]
    best_total, best = max(hypotheses, key=lambda hypothesis: hypothesis[0])
    pairs = []
    for index in sorted(best):
        without = _grow_hypothesis(candidates, exclusions, sorted(best - {index}), index)[0]
        rival_total = max(0, without, *(total for total, taken in hypotheses if index not in taken))
        if best_total - rival_total > MIN_LOG_ODDS:
            pairs.append((int(located[index]), int(others[index])))
    return pairs

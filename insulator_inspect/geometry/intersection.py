"""Tests whether rays meet, given the uncertainty of their boxes and the joint uncertainty of their cameras."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from .cameras import (
    CENTER,
    LOG_FOCAL,
    PARAMETER_COUNT,
    compute_jacobians,
    compute_ray_projectors,
    compute_rays,
    project_points,
)

MAX_CHI_SQUARE = 14  # passes 99.9% of true matches with 2 degrees of freedom
# A test is tight if the cameras' uncertainty widens it by at most this factor, or to under the pitch of discs.
MAX_TIGHT_INFLATION, MAX_TIGHT_SIGMA_M = 1.7, 0.1
MIN_OBJECT_DEPTH_M = 1
MAX_SIZE_RATIO = 2.5  # between the sizes in meters that two boxes of one object have
MAX_UNUSUAL_SIZE_RATIO = 5  # which rules out nearly parallel rays that meet far behind the tower
CENTER_SIGMA_RATIO = 0.08  # of a box's center, to its long side
MAX_HOVER_ANGLE = np.radians(1.5)  # of the cameras' spread, seen from the object
MAX_SAMPLED_RAYS = 5  # of a cluster, in one test
LOG_SIZE_SIGMA = 0.8  # of an object's size, around the usual one
_SETS_PER_BATCH = 2000

type Cluster = list[int]  # indices of sightings


class Sightings(NamedTuple):
    """M boxes, in the units of image points.

    Attributes:
        camera_indices: (M,) indices of their cameras.
        points: (M, 2) centers.
        sigmas: (M,) standard deviations of the centers.
        sizes: (M,) long sides.
        usual_sizes_m: (M,) typical sizes of such objects, which give a depth where the rays are parallel.
    """

    camera_indices: np.ndarray
    points: np.ndarray
    sigmas: np.ndarray
    sizes: np.ndarray
    usual_sizes_m: np.ndarray


class Fits(NamedTuple):
    """The points of B sets of up to K rays.

    Attributes:
        points: (B, 3) positions.
        chi_squares: (B,) squared Mahalanobis norms of the residuals.
        log_inflations: (B,) logarithms of the factor by which the cameras' uncertainty enlarges the gate.
        is_plausible: (B,) whether the point is in front of each camera, and has about one size in all.
        gains: (B, 3, 2K) derivatives of the point by the image points.
        jacobians: (B, K, 2, 8) derivatives of the projections by their cameras.
    """

    points: np.ndarray
    chi_squares: np.ndarray
    log_inflations: np.ndarray
    is_plausible: np.ndarray
    gains: np.ndarray
    jacobians: np.ndarray


class Comparison(NamedTuple):
    """For B pairs of clusters: the cost of merging, which is infinite if that is implausible, and the gate's kind."""

    chi_squares: np.ndarray
    is_tight: np.ndarray  # whether the cameras are known well enough to tell neighboring objects apart


def sample_cluster(cluster: Cluster, count: int = MAX_SAMPLED_RAYS) -> Cluster:
    """Return at most ``count`` evenly spaced members."""
    return cluster[:: -(-len(cluster) // count)]


class RayBundle:
    """The ``sightings`` in (N, 8) ``cameras`` with an (N, 8, N, 8) ``covariance``."""

    def __init__(self, cameras: np.ndarray, covariance: np.ndarray, sightings: Sightings) -> None:
        self.cameras, self.covariance, self.sightings = cameras, covariance, sightings
        observers = cameras[sightings.camera_indices]
        self.origins, self.rays = observers[:, CENTER], compute_rays(observers, sightings.points)
        self.focal_lengths = np.exp(observers[:, LOG_FOCAL])
        self._usual_distances_m = sightings.usual_sizes_m * self.focal_lengths / sightings.sizes

    def _triangulate_sets(self, indices: np.ndarray, is_used: np.ndarray) -> np.ndarray:
        distances_m, rays = self._usual_distances_m[indices], self.rays[indices]
        weights = is_used * (self.focal_lengths[indices] / (self.sightings.sigmas[indices] * distances_m)) ** 2
        matrices = weights[..., None, None] * compute_ray_projectors(rays)
        # The rays of a hovering camera meet at the camera, unless the usual distance has as much weight as a ray.
        is_hovering = np.ptp(self.origins[indices], axis=1).max(1) < MAX_HOVER_ANGLE * distances_m[:, 0]
        pulls = np.where(is_hovering, weights[:, 0], (LOG_SIZE_SIGMA * distances_m[:, 0]) ** -2)
        matrices[:, 0] += pulls[:, None, None] * rays[:, 0, :, None] * rays[:, 0, None]
        targets = matrices @ (self.origins[indices] + distances_m[..., None] * rays)[..., None]
        return np.linalg.solve(matrices.sum(1), targets.sum(1))[..., 0]

    def _fit_batch(self, sets: Sequence[Cluster], width: int) -> Fits:
        indices = np.array([members + members[:1] * (width - len(members)) for members in sets])
        is_used = np.arange(width) < np.array([len(members) for members in sets])[:, None]
        camera_indices, points = self.sightings.camera_indices[indices], self._triangulate_sets(indices, is_used)
        projected, depths = project_points(self.cameras, camera_indices, points[:, None])
        jacobians = compute_jacobians(self.cameras, camera_indices, points[:, None]) * is_used[..., None, None]
        sizes_m = self.sightings.sizes[indices] * depths / self.focal_lengths[indices]
        is_plausible = (depths.min(1) > MIN_OBJECT_DEPTH_M) & (sizes_m.max(1) < MAX_SIZE_RATIO * sizes_m.min(1))
        is_plausible &= np.abs(np.log(sizes_m.clip(1e-9) / self.sightings.usual_sizes_m[indices])).min(1) < np.log(
            MAX_UNUSUAL_SIZE_RATIO
        )

        # The rows are the image points, and then the logarithm of the first ray's distance.
        first, shape = indices[:, 0], (len(sets), 2 * width)
        distances_m = np.linalg.norm(points - self.origins[first], axis=1, keepdims=True).clip(min=MIN_OBJECT_DEPTH_M)
        residuals = ((self.sightings.points[indices] - projected) * is_used[..., None]).reshape(shape)
        residuals = np.hstack([residuals, np.log(self._usual_distances_m[first, None] / distances_m)])[..., None]
        by_point = np.hstack([-jacobians[..., CENTER].reshape(*shape, 3), (self.rays[first] / distances_m)[:, None]])
        sigmas = np.pad(self.sightings.sigmas[indices].repeat(2, 1), ((0, 0), (0, 1)), constant_values=LOG_SIZE_SIGMA)
        blocks = self.covariance[camera_indices[:, :, None], :, camera_indices[:, None, :]]
        pose_blocks = jacobians[:, :, None] @ blocks @ jacobians[:, None].mT
        covariances = sigmas[:, None] ** 2 * np.eye(2 * width + 1)
        covariances[:, :-1, :-1] += pose_blocks.swapaxes(2, 3).reshape(*shape, -1)

        precisions = np.linalg.inv(covariances)
        hessians = by_point.mT @ precisions @ by_point + 1e-9 * np.eye(3)
        gains = np.linalg.solve(hessians, by_point.mT @ precisions)
        steps = gains @ residuals
        errors = residuals - by_point @ steps
        log_volumes = np.linalg.slogdet(covariances)[1] + np.linalg.slogdet(hessians)[1]
        box_hessians = by_point.mT @ (by_point / sigmas[..., None] ** 2) + 1e-9 * np.eye(3)
        box_log_volumes = 2 * np.log(sigmas).sum(1) + np.linalg.slogdet(box_hessians)[1]
        chi_squares, log_inflations = (errors.mT @ precisions @ errors)[:, 0, 0], (log_volumes - box_log_volumes) / 2
        return Fits(points + steps[..., 0], chi_squares, log_inflations, is_plausible, gains[..., :-1], jacobians)

    def fit_points(self, sets: Sequence[Cluster]) -> Fits:
        """Triangulate each of one or more ``sets`` by generalized least squares."""
        width = max(map(len, sets))
        batches = (self._fit_batch(batch, width) for batch in batched(sets, _SETS_PER_BATCH, strict=False))
        return Fits(*map(np.concatenate, zip(*batches, strict=True)))

    def compare_clusters(self, clusters: Sequence[Cluster], pairs: np.ndarray) -> Comparison:
        """Test whether the two ``clusters`` at each of (B, 2) ``pairs`` of indices are one object."""
        if not len(pairs):
            return Comparison(np.empty(0), np.empty(0, bool))
        samples = list(map(sample_cluster, clusters))
        parts, merged = self.fit_points(samples), self.fit_points([samples[a] + samples[b] for a, b in pairs.tolist()])
        costs = merged.chi_squares - parts.chi_squares[pairs].sum(1)
        log_inflations = merged.log_inflations - parts.log_inflations[pairs].sum(1)
        degrees_of_freedom = 1 + np.array([len(sample) > 1 for sample in samples])[pairs].sum(1)
        box_sigmas_m = CENTER_SIGMA_RATIO * self.sightings.usual_sizes_m[[sample[0] for sample in samples]]
        max_inflations = np.maximum(MAX_TIGHT_INFLATION, MAX_TIGHT_SIGMA_M / box_sigmas_m[pairs].max(1))
        is_tight = log_inflations < degrees_of_freedom * np.log(max_inflations)
        return Comparison(np.where(merged.is_plausible, costs, np.inf), is_tight)

    def linearize_point(self, cluster: Cluster) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a cluster's (3,) point, its (3, N, 8) derivative by the cameras, and its covariance from the boxes."""
        sample = sample_cluster(cluster)
        fits, by_camera = self.fit_points([sample]), np.zeros((3, len(self.cameras), PARAMETER_COUNT))
        gains = fits.gains[0].reshape(3, -1, 2)
        for index, camera_index in enumerate(self.sightings.camera_indices[sample]):
            by_camera[:, camera_index] -= gains[:, index] @ fits.jacobians[0, index]
        noise_gains = fits.gains[0] * self.sightings.sigmas[sample].repeat(2)
        return fits.points[0], by_camera, noise_gains @ noise_gains.T

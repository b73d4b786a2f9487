"""Refines cameras from tie points, with their tags as a prior.

The prior fixes the scale and the position, and keeps the problem well posed for two images, a straight flight or a
hovering aircraft. The posterior covariance tells which cameras the images tie together, and how tightly.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from .cameras import (
    CENTER,
    DISTORTION,
    LOG_FOCAL,
    MIN_DEPTH_M,
    PARAMETER_COUNT,
    compute_jacobians,
    compute_ray_projectors,
    compute_rays,
    project_points,
)

# Standard deviations of the tags, in the order of a camera's parameters.
IMAGE_SIGMAS = np.array([0.5, 0.5, 0.3, *np.radians([5, 1.5, 1]), 0.002, 0.002])  # independent for each image
VISIT_SIGMAS = np.array([0, 0, 0, *np.radians([4, 2, 1]), 0, 0])  # shared by the images of a visit
OTHER_VISIT_SIGMAS_M = np.array([4, 4, 10])  # the GPS bias and the take-off height, relative to visit 0
DISTORTION_SIGMA = 0.05
OUTLIER_TAG_SIGMAS = 3  # a tag that is further from the estimate loses weight
MAX_INLIER_SIGMAS = 3
MIN_CAMERA_INLIERS = 15
COVARIANCE_INFLATION = 4  # tie points share errors that the model lacks, such as rolling shutter and wind
_LOSS_SCALE = 2  # of the Cauchy loss, in standard deviations
# The tie points start with little weight, so that false matches cannot pull the cameras far from their tags.
_SIGMA_FACTORS = (100, 30, 10, 3, 1)
_MAX_ITERATIONS = 12  # for each factor
_INITIAL_DEPTH_M = 30


class Tracks(NamedTuple):
    """K observations of tie points: (K,) point labels and camera indices, (K, 2) image points, (K,) their sigmas."""

    labels: np.ndarray
    camera_indices: np.ndarray
    points: np.ndarray
    sigmas: np.ndarray

    def select(self, mask: np.ndarray) -> Tracks:
        """Keep the observations in ``mask`` whose point has at least two, and number the points from 0."""
        mask = mask & (np.bincount(self.labels, mask)[self.labels] > 1)
        labels = np.unique(self.labels[mask], return_inverse=True)[1]
        return Tracks(labels, self.camera_indices[mask], self.points[mask], self.sigmas[mask])

    def extend(self, other: Tracks) -> Tracks:
        """Return the tracks of both."""
        other = other._replace(labels=other.labels + self.labels.max(initial=-1) + 1)
        return Tracks(*map(np.concatenate, zip(self, other, strict=True)))


class CameraPrior(NamedTuple):
    """What the tags say.

    Attributes:
        cameras: (N, 8) parameters.
        visits: (N,) labels of the images that share a GPS bias. Visit 0 defines the coordinate frame.
        lenses: (N,) labels of the images that share their intrinsics.
        focal_sigmas: (N,) standard deviations of the logarithm of the focal length.
    """

    cameras: np.ndarray
    visits: np.ndarray
    lenses: np.ndarray
    focal_sigmas: np.ndarray

    def compute_precision(self, cameras: np.ndarray) -> np.ndarray:
        """Return the (8N, 8N) inverse covariance, in which a tag that is far from ``cameras`` has less weight."""
        count, errors = len(cameras), cameras - self.cameras
        is_same_visit, is_same_lens = self.visits[:, None] == self.visits, self.lenses[:, None] == self.lenses
        shared = np.multiply.outer(VISIT_SIGMAS**2, is_same_visit)
        shared[CENTER] += np.multiply.outer(OTHER_VISIT_SIGMAS_M**2, is_same_visit & (self.visits > 0))
        shared[LOG_FOCAL] = is_same_lens * np.outer(self.focal_sigmas, self.focal_sigmas)
        shared[DISTORTION] = is_same_lens * DISTORTION_SIGMA**2
        for visit in np.unique(self.visits):
            errors[self.visits == visit] -= np.median(errors[self.visits == visit], 0)
        errors[:, LOG_FOCAL:] = 0
        variances = IMAGE_SIGMAS**2 * np.maximum(1, (errors / (OUTLIER_TAG_SIGMAS * IMAGE_SIGMAS)) ** 2) ** 2
        precision = np.zeros((count, PARAMETER_COUNT, count, PARAMETER_COUNT))
        for index in range(PARAMETER_COUNT):
            precision[:, index, :, index] = np.linalg.inv(shared[index] + np.diag(variances[:, index]))
        return precision.reshape(count * PARAMETER_COUNT, -1)


class Reconstruction(NamedTuple):
    """(N, 8) cameras with their (N, 8, N, 8) covariance, and the inlier ``tracks``."""

    cameras: np.ndarray
    covariance: np.ndarray
    tracks: Tracks


def _sum_by_label(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.zeros((labels.max(initial=-1) + 1, *values.shape[1:]))
    np.add.at(sums, labels, values)
    return sums


def _triangulate_tracks(cameras: np.ndarray, tracks: Tracks, depth_weight: float) -> np.ndarray:
    """A pull of ``depth_weight`` toward a usual depth keeps a point in front of cameras whose rays diverge."""
    observers = cameras[tracks.camera_indices]
    rays = compute_rays(observers, tracks.points)
    matrices = compute_ray_projectors(rays) + depth_weight * np.eye(3)
    targets = matrices @ (observers[:, CENTER] + _INITIAL_DEPTH_M * rays)[..., None]
    return np.linalg.solve(_sum_by_label(tracks.labels, matrices), _sum_by_label(tracks.labels, targets))[..., 0]


def _compute_residuals(cameras: np.ndarray, points: np.ndarray, tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Return (K, 2) reprojection errors in standard deviations, and (K,) depths."""
    projected, depths = project_points(cameras, tracks.camera_indices, points[tracks.labels])
    return (tracks.points - projected) / tracks.sigmas[:, None], depths


class _NormalEquations:
    """The linearized problem, from which the points are eliminated by the Schur complement."""

    def __init__(self, cameras: np.ndarray, points: np.ndarray, tracks: Tracks) -> None:
        residuals = _compute_residuals(cameras, points, tracks)[0]
        weights = 1 / np.sqrt(1 + (residuals**2).sum(1) / _LOSS_SCALE**2)
        blocks = compute_jacobians(cameras, tracks.camera_indices, points[tracks.labels])
        blocks *= (weights / tracks.sigmas)[:, None, None]
        point_blocks, row_starts = -blocks[..., CENTER], np.arange(len(blocks) + 1)
        by_camera = sparse.bsr_array((blocks, tracks.camera_indices, row_starts), (2 * len(blocks), cameras.size))
        by_point = sparse.bsr_array((point_blocks, tracks.labels, row_starts), (2 * len(blocks), points.size))
        weighted_residuals = (residuals * weights[:, None]).ravel()
        self._camera_hessian, self._coupling = (by_camera.T @ by_camera).toarray(), by_camera.T @ by_point
        self._point_hessians = _sum_by_label(tracks.labels, point_blocks.mT @ point_blocks)
        self._camera_gradient, self._point_gradient = by_camera.T @ weighted_residuals, by_point.T @ weighted_residuals

    def _invert_point_hessians(self, damping: float) -> sparse.bsr_array:
        scales = damping * np.trace(self._point_hessians, axis1=1, axis2=2) + 1e-9
        blocks = np.linalg.inv(self._point_hessians + scales[:, None, None] * np.eye(3))
        return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)), (3 * len(blocks),) * 2)

    def compute_information(self, damping: float = 1e-10) -> np.ndarray:
        """Return the (8N, 8N) information that the tie points have about the cameras."""
        eliminated = self._coupling @ self._invert_point_hessians(damping) @ self._coupling.T
        return self._camera_hessian - eliminated.toarray()

    def solve_step(self, precision: np.ndarray, errors: np.ndarray, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the Levenberg-Marquardt steps of the cameras, which are ``errors`` from the prior, and the points."""
        inverse = self._invert_point_hessians(damping)
        matrix = self.compute_information(damping) + precision + np.diag(damping * self._camera_hessian.diagonal())
        gradient = self._camera_gradient - precision @ errors - self._coupling @ (inverse @ self._point_gradient)
        camera_step = np.linalg.solve(matrix, gradient)
        point_step = inverse @ (self._point_gradient - self._coupling.T @ camera_step)
        return camera_step.reshape(-1, PARAMETER_COUNT), point_step.reshape(-1, 3)


def _minimize_cost(
    prior: CameraPrior, cameras: np.ndarray, points: np.ndarray, tracks: Tracks
) -> tuple[np.ndarray, np.ndarray]:
    precision, damping = prior.compute_precision(cameras), 1e-7

    def compute_cost(cameras: np.ndarray, points: np.ndarray) -> float:
        squares, errors = (_compute_residuals(cameras, points, tracks)[0] ** 2).sum(1), cameras - prior.cameras
        return _LOSS_SCALE**2 * np.log1p(squares / _LOSS_SCALE**2).sum() + errors.ravel() @ precision @ errors.ravel()

    cost = compute_cost(cameras, points)
    for _ in range(_MAX_ITERATIONS):
        equations, previous_cost = _NormalEquations(cameras, points, tracks), cost
        while cost == previous_cost and damping < 10:
            camera_step, point_step = equations.solve_step(precision, (cameras - prior.cameras).ravel(), damping)
            if (new_cost := compute_cost(cameras + camera_step, points + point_step)) < cost:
                cameras, points, cost, damping = cameras + camera_step, points + point_step, new_cost, damping / 10
            else:
                damping = max(10 * damping, 1e-8)
        if cost > previous_cost * (1 - 1e-3):
            break
    return cameras, points


def _select_inliers(cameras: np.ndarray, points: np.ndarray, tracks: Tracks) -> np.ndarray:
    residuals, depths = _compute_residuals(cameras, points, tracks)
    is_inlier = (np.linalg.norm(residuals, axis=1) < MAX_INLIER_SIGMAS) & (depths > MIN_DEPTH_M)
    return is_inlier & (np.bincount(tracks.labels, is_inlier)[tracks.labels] > 1)


def refine_cameras(prior: CameraPrior, cameras: np.ndarray, tracks: Tracks) -> Reconstruction:
    """Adjust (N, 8) ``cameras`` that are near the optimum to ``tracks`` that have few outliers."""
    tracks, information = tracks.select(np.ones(len(tracks.labels), bool)), np.zeros(1)
    if len(tracks.labels):
        points = _triangulate_tracks(cameras, tracks, 1e-8)
        cameras, points = _minimize_cost(prior, cameras, points, tracks)
        information = _NormalEquations(cameras, points, tracks).compute_information()
    covariance = linalg.inv(information / COVARIANCE_INFLATION + prior.compute_precision(cameras))
    return Reconstruction(cameras, covariance.reshape(*cameras.shape, *cameras.shape), tracks)


def adjust_bundle(prior: CameraPrior, cameras: np.ndarray, tracks: Tracks) -> Reconstruction:
    """Adjust roughly known (N, 8) ``cameras`` to ``tracks``. A camera with too few inliers keeps its tags."""
    tracks = tracks.select(np.ones(len(tracks.labels), bool))
    if len(tracks.labels):
        for factor in _SIGMA_FACTORS:
            points = _triangulate_tracks(cameras, tracks, 1e-6 * factor**2)
            cameras, points = _minimize_cost(prior, cameras, points, tracks._replace(sigmas=tracks.sigmas * factor))
        is_inlier = _select_inliers(cameras, points, tracks)
        inlier_counts, counts = (np.bincount(tracks.camera_indices, mask, len(cameras)) for mask in (is_inlier, None))
        is_registered = inlier_counts >= np.maximum(MIN_CAMERA_INLIERS, counts / 2)
        tracks = tracks.select(is_inlier & is_registered[tracks.camera_indices])
        cameras = np.where(is_registered[:, None], cameras, prior.cameras)
    return refine_cameras(prior, cameras, tracks)

"""From the cameras and the boxes of one tower to its physical defects, and the images that have each in view."""

from typing import NamedTuple

import numpy as np

from .association import compute_cluster_conflicts, merge_aligned_clusters, merge_loose_clusters, merge_tight_clusters
from .bundle_adjustment import CameraPrior, Reconstruction, Tracks, refine_cameras
from .cameras import CENTER, LOG_FOCAL, MIN_PARALLAX, compute_jacobians, compute_parallax, project_points
from .intersection import MIN_OBJECT_DEPTH_M, Cluster, RayBundle, Sightings, sample_cluster
from .neighbors import separate_neighbors

MIN_VISIBLE_SIZE_PX = 16
MIN_DETECTED_SIZE_RATIO = 0.75  # a smaller spot is large enough if it was detected at about that size
ALIGNMENT_ROUNDS = 2  # the cameras of the first give the second narrower gates
MIN_LANDMARK_VIEWS = 3  # two rays to the centers of large boxes meet by chance too often
MIN_WEAK_CLUSTER_VIEWS = 3
MAX_MISSES_PER_HIT = 2  # among the other views of a two-ray point, which should show an insulator there
MAX_INSULATOR_DISTANCE_M = 2  # of a ray from the center of the insulator that it is on
MIN_STRUCTURE_LANDMARKS = 3
MIN_STRUCTURE_WIDTH_M, MAX_STRUCTURE_WIDTH_M = 4, 20


class Scene(NamedTuple):
    """The boxes of N images.

    Attributes:
        image_sizes: (N, 2) widths and heights in pixels.
        sightings: M boxes.
        labels: Their (M,) classes.
        conflicts: The (M, M) mask of the sightings that cannot be one object. Its diagonal is true.
        defects: The sightings of each defect as it is known so far, which is usually one.
        weak_indices: The sightings under their score threshold.
        landmark_indices: The sightings of insulators, which help to align views that share no tie point.
        insulator_cameras: (I,) camera indices of all insulator boxes.
        insulator_corners: Their (I, 2, 2) top left and bottom right image points.
    """

    image_sizes: np.ndarray
    sightings: Sightings
    labels: np.ndarray
    conflicts: np.ndarray
    defects: list[Cluster]
    weak_indices: list[int]
    landmark_indices: list[int]
    insulator_cameras: np.ndarray
    insulator_corners: np.ndarray


class Visibility(NamedTuple):
    """(N,) masks of the images in which a point is large enough and in the frame: probably, and beyond doubt."""

    is_likely: np.ndarray
    is_certain: np.ndarray  # and on a detected insulator, so neither hidden nor blurred


class Survey:
    """Associates the boxes of ``scene``, and refines the cameras with the result.

    Attributes:
        bundle: The sightings in the final cameras.
        clusters: The sightings of each physical defect.
        is_refined: The (N,) mask of the cameras that have tie points.
    """

    def __init__(self, prior: CameraPrior, reconstruction: Reconstruction, scene: Scene) -> None:
        self._scene = scene
        self.is_refined = np.isin(np.arange(len(prior.cameras)), reconstruction.tracks.camera_indices)
        self.bundle = RayBundle(reconstruction.cameras, reconstruction.covariance, scene.sightings)
        self.clusters = merge_tight_clusters(self.bundle, scene.defects, scene.conflicts, self._is_on_insulator)
        singles = [[index] for index in scene.landmark_indices]
        self._landmarks = merge_tight_clusters(
            self.bundle, singles, scene.conflicts, lambda cluster: len(cluster) >= MIN_LANDMARK_VIEWS
        )
        for _ in range(ALIGNMENT_ROUNDS):
            self._align_views(prior, reconstruction)
        self._merge_unrefined_views()
        self.clusters = separate_neighbors(scene.sightings, scene.labels, self.clusters, scene.defects)
        self._accept_weak_boxes()
        located = [sample_cluster(item) for item in sorted(self._landmarks, key=len) if self._is_located(item)]
        self._landmark_points = self.bundle.fit_points(located).points if located else np.empty((0, 3))

    def _is_located(self, cluster: Cluster) -> bool:
        return bool(compute_parallax(self.bundle.rays[cluster]) > MIN_PARALLAX)

    def _estimate_point(self, cluster: Cluster) -> np.ndarray | None:
        """Return the point of a cluster without parallax at which it passes the nearest located insulator."""
        if self._is_located(cluster) or not len(self._landmark_points):
            return None
        origin, ray = self.bundle.origins[cluster[0]], self.bundle.rays[cluster[0]]
        points = origin + np.outer(((self._landmark_points - origin) @ ray).clip(MIN_OBJECT_DEPTH_M), ray)
        distances_m = np.linalg.norm(points - self._landmark_points, axis=1)
        return points[distances_m.argmin()] if distances_m.min() < MAX_INSULATOR_DISTANCE_M else None

    def _find_insulators(self, projected: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of the images whose point in (N, 2) ``projected`` is near an insulator's box."""
        cameras, corners = self._scene.insulator_cameras, self._scene.insulator_corners
        distances = np.maximum(corners[:, 0] - projected[cameras], projected[cameras] - corners[:, 1]).max(1)
        return np.bincount(cameras, distances <= margins[cameras], len(projected)) > 0

    def _predict_views(
        self, cluster: Cluster, estimate: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a cluster's (N, 2) projections, their (N,) standard deviations, and their (N,) sizes in pixels."""
        bundle, indices = self.bundle, np.arange(len(self.bundle.cameras))
        point, point_by_camera, point_covariance = bundle.linearize_point(cluster)
        point = point if estimate is None else estimate
        projected, depths = project_points(bundle.cameras, indices, point)
        by_camera = compute_jacobians(bundle.cameras, indices, point)
        by_point, own = -by_camera[..., CENTER], np.unique(bundle.sightings.camera_indices[cluster])
        cross = np.tensordot(point_by_camera[:, own], bundle.covariance[own], 2)  # (3, N, 8)
        point_covariance = point_covariance + np.tensordot(cross, point_by_camera, ((1, 2), (1, 2)))
        covariances = by_camera @ bundle.covariance[indices, :, indices] @ by_camera.mT
        covariances += by_point @ point_covariance @ by_point.mT + 2 * by_point @ cross.swapaxes(0, 1) @ by_camera.mT
        distances_m = np.linalg.norm(point - bundle.origins[cluster], axis=1)
        size_m = np.median(bundle.sightings.sizes[cluster] * distances_m / bundle.focal_lengths[cluster])
        focal_lengths_px = np.exp(bundle.cameras[:, LOG_FOCAL]) * self._scene.image_sizes.max(1)
        sizes_px = size_m * focal_lengths_px / np.where(depths > MIN_OBJECT_DEPTH_M, depths, np.inf)
        return projected, np.sqrt(np.trace(covariances, axis1=1, axis2=2).clip(0)), sizes_px

    def _compute_margins(self, projected: np.ndarray) -> np.ndarray:
        sizes = self._scene.image_sizes
        return (sizes / sizes.max(1, keepdims=True) / 2 - np.abs(projected)).min(1)

    def compute_visibility(self, cluster: Cluster) -> Visibility:
        """Project a cluster into every image."""
        projected, sigmas, sizes_px = self._predict_views(cluster, self._estimate_point(cluster))
        detected_size_px = sizes_px[self.bundle.sightings.camera_indices[cluster]].min()
        is_large = sizes_px >= min(MIN_VISIBLE_SIZE_PX, max(MIN_DETECTED_SIZE_RATIO * detected_size_px, 1))
        margins = self._compute_margins(projected)
        is_on_insulator = self._find_insulators(projected, sigmas) | (not len(self._scene.insulator_cameras))
        return Visibility(is_large & (margins > 0), is_large & (margins > 2 * sigmas) & is_on_insulator)

    def _is_on_insulator(self, cluster: Cluster) -> bool:
        """Two unrelated rays can meet in mid-air, which the other images reveal."""
        if len(cluster) > 2 or not self._is_located(cluster):
            return True
        projected, sigmas, sizes_px = self._predict_views(cluster)
        own_indices = self.bundle.sightings.camera_indices[cluster]
        is_witness = self._compute_margins(projected) > 2 * sigmas
        is_witness &= np.isin(np.arange(len(sigmas)), self._scene.insulator_cameras)
        is_witness[own_indices] = False
        is_hit = self._find_insulators(projected, sigmas)
        # An insulator that is smaller than in the cluster's own images may have been missed, and so may any one.
        miss_count = (is_witness & ~is_hit & (sizes_px >= sizes_px[own_indices].min())).sum()
        return miss_count <= 1 + MAX_MISSES_PER_HIT * (is_witness & is_hit).sum()

    def _align_views(self, prior: CameraPrior, reconstruction: Reconstruction) -> None:
        scene, sightings = self._scene, self._scene.sightings
        if not (clusters := merge_aligned_clusters(self.bundle, self.clusters + self._landmarks, scene.conflicts)):
            return
        indices, labels = np.concatenate(clusters), np.repeat(np.arange(len(clusters)), list(map(len, clusters)))
        ties = Tracks(labels, sightings.camera_indices[indices], sightings.points[indices], sightings.sigmas[indices])
        is_located = np.array(list(map(self._is_located, clusters)))
        result = refine_cameras(
            prior, self.bundle.cameras, reconstruction.tracks.extend(ties.select(is_located[labels]))
        )
        self.bundle = RayBundle(result.cameras, result.covariance, sightings)
        self._landmarks = [cluster for cluster in clusters if cluster[0] in scene.landmark_indices]
        defects = [cluster for cluster in clusters if cluster[0] not in scene.landmark_indices]
        self.clusters = merge_tight_clusters(self.bundle, defects, scene.conflicts, self._is_on_insulator)

    def _merge_unrefined_views(self) -> None:
        is_refined = self.is_refined[self._scene.sightings.camera_indices]
        unrefined = [cluster for cluster in self.clusters if not is_refined[cluster].any()]
        self.clusters = [cluster for cluster in self.clusters if is_refined[cluster].any()]
        self.clusters += merge_loose_clusters(self.bundle, unrefined, self._scene.conflicts)

    def _accept_weak_boxes(self) -> None:
        if not (weak_indices := set(self._scene.weak_indices)) or not self.clusters:
            return
        # A weak box joins a defect, and never joins two defects to each other.
        owners = np.full(len(self._scene.conflicts), -1)
        for index, cluster in enumerate(self.clusters):
            owners[cluster] = index
        conflicts = self._scene.conflicts | ((owners[:, None] != owners) & (owners[:, None] >= 0) & (owners >= 0))

        def is_valid(cluster: Cluster) -> bool:
            return len(cluster) >= MIN_WEAK_CLUSTER_VIEWS and not weak_indices.issuperset(cluster)

        clusters = self.clusters + [[index] for index in sorted(weak_indices)]
        clusters = merge_tight_clusters(self.bundle, clusters, conflicts, is_valid)
        self.clusters = [cluster for cluster in clusters if not weak_indices.issuperset(cluster)]

    def compute_merge_costs(self) -> np.ndarray:
        """Return the (C, C) chi-squares of merging two clusters, which are NaN where that is ruled out already."""
        costs = np.full((len(self.clusters),) * 2, np.nan)
        if self.clusters:
            pairs = np.argwhere(np.triu(~compute_cluster_conflicts(self.clusters, self._scene.conflicts)))
            costs[*pairs.T] = costs[*pairs.T[::-1]] = self.bundle.compare_clusters(self.clusters, pairs).chi_squares
        return costs

    def find_structure_center(self) -> np.ndarray | None:
        """Return the (2,) middle of the located insulators of the best-seen tower, unless they are on one side."""
        if len(points := self._landmark_points[:, :2]) < MIN_STRUCTURE_LANDMARKS:
            return None
        points = points[np.linalg.norm(points - points[-1], axis=1) < MAX_STRUCTURE_WIDTH_M]
        principal_axes = np.linalg.eigh(np.cov(points.T, bias=True))[1]
        coordinates = points @ principal_axes
        if len(points) < MIN_STRUCTURE_LANDMARKS or np.ptp(coordinates, axis=0).max() < MIN_STRUCTURE_WIDTH_M:
            return None
        return principal_axes @ (coordinates.min(0) + coordinates.max(0)) / 2

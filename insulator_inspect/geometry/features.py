"""Tie points between images: SIFT features, the pairs of images to match, and tracks of verified matches."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .bundle_adjustment import Tracks
from .cameras import CENTER, LOG_FOCAL, YAW, compute_rotations, normalize_pixels

FEATURE_IMAGE_PX = 1280
RECTIFIED_SIDE_PX = 1050  # of a square with the area of a rectified image
MIN_GROUND_DEPRESSION = np.radians(18)  # nearer the horizon, the ground has too few pixels
MIN_GROUND_FRACTION = 0.25
MAX_FEATURES = 4000
NEIGHBOR_COUNT = 8  # the images that each image is matched with, which keeps the time linear
MAX_DISTANCE_RATIO = 0.85  # of the nearest descriptor to the second nearest
MIN_INLIERS = 20
MAX_EPIPOLAR_ERROR = 1.5 / FEATURE_IMAGE_PX
FEATURE_SIGMA = 1 / FEATURE_IMAGE_PX
MAX_TRACK_LENGTH = 8
MAX_PAIR_MATCHES = 150  # more do not improve a pose, and slow the adjustment
_METERS_PER_RADIAN = 15  # weighs the distance between two cameras against the angle between their axes


class Features(NamedTuple):
    """(F, 2) image points, and their (F, 128) uint8 descriptors."""

    points: np.ndarray
    descriptors: np.ndarray


NO_FEATURES = Features(np.empty((0, 2)), np.empty((0, 128), np.uint8))


def _compute_rectification(camera: np.ndarray, size_wh: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the homography to a view from above and that view's size, or the identity if little ground is in view."""
    focal_px = np.exp(camera[LOG_FOCAL]) * size_wh.max()
    intrinsics = np.array([[focal_px, 0, size_wh[0] / 2], [0, focal_px, size_wh[1] / 2], [0, 0, 1]])
    rotation = compute_rotations(camera * (np.arange(len(camera)) != YAW))
    homography = np.diag([1, -1, -1]) @ rotation.T @ np.linalg.inv(intrinsics)
    grid = np.stack(np.meshgrid(*np.linspace(0, size_wh, 33).T, [1]), -1).reshape(-1, 3)
    rays = grid @ homography.T
    rays = rays[rays[:, 2] > np.sin(MIN_GROUND_DEPRESSION) * np.linalg.norm(rays, axis=1)]
    if len(rays) < MIN_GROUND_FRACTION * len(grid):
        return np.eye(3), size_wh
    ground = rays[:, :2] / rays[:, 2:]
    scale = RECTIFIED_SIDE_PX / np.sqrt(np.ptp(ground, axis=0).prod())
    left, top = scale * ground.min(0)
    scaling = np.array([[scale, 0, -left], [0, scale, -top], [0, 0, 1]])
    return scaling @ homography, np.ceil(scale * np.ptp(ground, axis=0)).astype(int)


def extract_features(image: np.ndarray, camera: np.ndarray) -> Features:
    """Find the SIFT features of (H, W, 3) BGR pixels, rectified by the pitch of their approximate (8,) ``camera``.

    The ground looks alike from every side only when it is seen from above. Between images that are 70 degrees apart,
    rectification gives about five times as many matches.
    """
    size_wh = np.array(image.shape[1::-1])
    homography, rectified_wh = _compute_rectification(camera, size_wh)
    rectified = cv2.warpPerspective(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), homography, rectified_wh.tolist())
    mask = cv2.warpPerspective(np.ones(image.shape[:2], np.uint8), homography, rectified_wh.tolist())
    sift = cv2.SIFT.create(MAX_FEATURES, 3, 0.02, 10, 1.6, cv2.CV_8U, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(rectified, cv2.erode(mask, np.ones((9, 9), np.uint8)))
    if not keypoints:
        return NO_FEATURES
    pixels = cv2.perspectiveTransform(np.array([[keypoint.pt for keypoint in keypoints]]), np.linalg.inv(homography))
    return Features(normalize_pixels(pixels[0] + 0.5, (image.shape[1], image.shape[0])), descriptors)


def select_pairs(cameras: np.ndarray) -> list[tuple[int, int]]:
    """Pair each of (N, 8) cameras with those of the most similar position and direction, and with the next one."""
    poses = np.hstack([cameras[:, CENTER], _METERS_PER_RADIAN * compute_rotations(cameras)[:, 2]])
    order = np.linalg.norm(poses[:, None] - poses, axis=2).argsort(1, kind="stable").tolist()
    pairs = {(index, index + 1) for index in range(len(cameras) - 1)}
    for index, neighbors in enumerate(order):
        # The doubling ranks reach beyond a burst of near-identical images.
        ranks = [*range(NEIGHBOR_COUNT + 1), 2 * NEIGHBOR_COUNT, 4 * NEIGHBOR_COUNT, 8 * NEIGHBOR_COUNT]
        others = (neighbors[rank] for rank in ranks if rank < len(neighbors))
        pairs |= {(min(index, other), max(index, other)) for other in others if other != index}
    return sorted(pairs)


def _convert_to_root_sift(descriptors: np.ndarray) -> np.ndarray:
    values = descriptors.astype(np.float32)
    return np.sqrt(values / values.sum(1, keepdims=True).clip(min=1))


def match_features(first: Features, second: Features) -> np.ndarray:
    """Return the (K, 2) indices of the mutual nearest neighbors that agree with one fundamental matrix."""
    no_matches = np.empty((0, 2), int)
    if min(len(first.points), len(second.points)) < MIN_INLIERS:
        return no_matches
    similarities = _convert_to_root_sift(first.descriptors) @ _convert_to_root_sift(second.descriptors).T
    rows, columns = np.arange(len(similarities)), similarities.argmax(1)
    best = similarities[rows, columns]
    is_mutual = best >= similarities.max(0)[columns]
    similarities[rows, columns] = 0
    is_distinct = 1 - best < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(1))
    matches = np.column_stack([rows, columns])[is_mutual & is_distinct]
    if len(matches) < MIN_INLIERS:
        return no_matches
    first_px, second_px = (
        FEATURE_IMAGE_PX * first.points[matches[:, 0]],
        FEATURE_IMAGE_PX * second.points[matches[:, 1]],
    )
    threshold_px = FEATURE_IMAGE_PX * MAX_EPIPOLAR_ERROR
    try:
        _, mask = cv2.findFundamentalMat(first_px, second_px, cv2.USAC_DEFAULT, threshold_px, 0.999, 3000)
    except cv2.error:  # an assertion of OpenCV's, for some matches in one plane, which determine no such matrix
        _, mask = cv2.findHomography(first_px, second_px, cv2.RANSAC, threshold_px)
    return no_matches if mask is None or mask.sum() < MIN_INLIERS else matches[mask.ravel() > 0]


def _split_long_tracks(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Deal the observations of a long track at random into parts, since its cost is the square of its length."""
    order = np.lexsort((random.random(len(labels)), labels))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    part_counts = -(-np.bincount(labels) // MAX_TRACK_LENGTH)
    return (part_counts.cumsum() - part_counts)[labels] + ranks % part_counts[labels]


def build_tracks(features: Sequence[Features], matches: Mapping[tuple[int, int], np.ndarray]) -> Tracks:
    """Chain the ``matches`` of pairs of images into tracks, and drop those with two points in one image."""
    counts = [len(item.points) for item in features]
    offsets, random = np.cumsum([0, *counts]), np.random.default_rng(0)
    edge_lists = [indices + offsets[list(pair)] for pair, indices in matches.items()]
    edges = np.vstack([np.empty((0, 2), int), *edge_lists])
    if not len(edges):
        return Tracks(np.empty(0, int), np.empty(0, int), np.empty((0, 2)), np.empty(0))
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), (offsets[-1], offsets[-1]))
    labels = connected_components(graph, directed=False)[1].astype(int)
    camera_indices = np.repeat(np.arange(len(features)), counts)
    keys, key_counts = np.unique(labels * len(features) + camera_indices, return_counts=True)
    lengths = np.bincount(labels)
    lengths[keys[key_counts > 1] // len(features)] = 0
    is_selected = np.zeros(len(lengths), bool)
    for pair_edges in edge_lists:  # long tracks first, since only they carry the scale from one pair to the next
        pair_labels = random.permutation(labels[pair_edges[:, 0]])
        pair_labels = pair_labels[np.argsort(-lengths[pair_labels].clip(max=3), kind="stable")]
        is_selected[pair_labels[:MAX_PAIR_MATCHES]] = True
    is_kept = (is_selected & (lengths > 1))[labels]
    points = np.vstack([item.points for item in features])[is_kept]
    labels = _split_long_tracks(labels[is_kept], random)
    return Tracks(labels, camera_indices[is_kept], points, np.full(len(points), FEATURE_SIGMA))

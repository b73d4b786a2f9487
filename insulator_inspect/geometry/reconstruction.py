"""Structure from motion for one tower: which matched pairs to trust, and where the adjustment starts."""

from collections.abc import Mapping, Sequence

import numpy as np

from .bundle_adjustment import CameraPrior, Reconstruction, adjust_bundle
from .cameras import CENTER, PARAMETER_COUNT, YAW, compute_rays
from .features import FEATURE_SIGMA, Features, build_tracks

MIN_STRONG_MATCHES = 60  # a weaker pair may be two sides of a symmetric tower
MAX_TAG_ERROR = np.radians(15)
MAX_REFINED_ERROR = 10 * FEATURE_SIGMA
_SAMPLE_COUNT = 30  # of a pair's matches
_DEPTHS_M = np.geomspace(2, 500, 24)
_TURNS = np.radians(np.arange(0, 360, 15))

type Pair = tuple[int, int]


def _sample_points(features: Sequence[Features], pair: Pair, matches: np.ndarray) -> np.ndarray:
    """Return the (2, K, 2) image points of some of a pair's matches."""
    sample = matches[:: len(matches) // _SAMPLE_COUNT + 1]
    return np.stack([features[index].points[indices] for index, indices in zip(pair, sample.T, strict=True)])


def _compute_miss_angles(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return, for each of (..., 8) ``first`` cameras, the median angle by which its rays miss those of ``second``."""
    targets = second[CENTER] + _DEPTHS_M[:, None, None] * compute_rays(second, points[1])
    directions = targets - first[..., None, None, CENTER]
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    cosines = np.einsum("...ki,...dki->...dk", compute_rays(first[..., None, :], points[0]), directions)
    return np.median(np.arccos(cosines.max(-2).clip(-1, 1)), -1)


def _compute_epipolar_error(cameras: np.ndarray, points: np.ndarray) -> float:
    """Return the median angle between the rays of two cameras and their common plane."""
    first_rays, second_rays = compute_rays(cameras[:, None], points)
    normals = np.cross(first_rays, cameras[1, CENTER] - cameras[0, CENTER])
    return float(np.median(np.abs((normals * second_rays).sum(1)) / np.linalg.norm(normals, axis=1).clip(min=1e-9)))


def _correct_yaw_outliers(cameras: np.ndarray, samples: Mapping[Pair, np.ndarray]) -> np.ndarray:
    """Turn each camera whose rays miss those of the same tie points, to the yaw at which they meet."""
    cameras, partners = cameras.copy(), dict[int, list[tuple[int, np.ndarray]]]()
    for (first, second), points in samples.items():
        partners.setdefault(first, []).append((second, points))
        partners.setdefault(second, []).append((first, points[::-1]))

    def compute_errors(index: int, turns: np.ndarray) -> np.ndarray:
        turned = cameras[index] + np.outer(turns, np.arange(PARAMETER_COUNT) == YAW)
        return np.median([_compute_miss_angles(turned, cameras[other], points) for other, points in partners[index]], 0)

    initial_errors = {index: compute_errors(index, _TURNS[:1])[0] for index in partners}
    for index in sorted(partners, key=lambda index: -initial_errors[index]):
        if initial_errors[index] > MAX_TAG_ERROR:
            errors = compute_errors(index, _TURNS)
            cameras[index, YAW] += _TURNS[errors.argmin()] if errors[0] > errors.min() + MAX_TAG_ERROR else 0
    return cameras


def reconstruct_cameras(
    prior: CameraPrior, features: Sequence[Features], matches: Mapping[Pair, np.ndarray]
) -> Reconstruction:
    """Estimate the cameras from their tags, and from the (K, 2) feature indices that each pair of images shares."""
    samples = {pair: _sample_points(features, pair, indices) for pair, indices in matches.items() if len(indices)}
    strong_samples = {pair: points for pair, points in samples.items() if len(matches[pair]) >= MIN_STRONG_MATCHES}
    cameras = _correct_yaw_outliers(prior.cameras, strong_samples)
    # The tags of two visits differ by meters, which is a large angle only for near points.
    pairs = [
        pair
        for pair, points in samples.items()
        if pair in strong_samples or _compute_miss_angles(cameras[pair[0]], cameras[pair[1]], points) < MAX_TAG_ERROR
    ]

    def adjust_pairs(pairs: list[Pair]) -> Reconstruction:
        return adjust_bundle(prior, cameras, build_tracks(features, {pair: matches[pair] for pair in pairs}))

    result = adjust_pairs(pairs)
    consistent_pairs = [
        pair for pair in pairs if _compute_epipolar_error(result.cameras[list(pair)], samples[pair]) < MAX_REFINED_ERROR
    ]
    return result if consistent_pairs == pairs else adjust_pairs(consistent_pairs)

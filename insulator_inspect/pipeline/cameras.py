"""Estimates the cameras of one tower's images, from their tags and their pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..geometry.bundle_adjustment import CameraPrior, Reconstruction
from ..geometry.cameras import LocalFrame
from ..geometry.features import NO_FEATURES, Features, extract_features, match_features, select_pairs
from ..geometry.poses import convert_tags, label_visits
from ..geometry.reconstruction import reconstruct_cameras
from ..structures.results import InspectionResult, get_image_size
from ..utils.parallel import get_cpu_count, map_in_order

MAX_WORKERS = 8  # SIFT needs about 250 MB in each


class SurveyImage(NamedTuple):
    """An image with pose tags. ``load_pixels`` returns it reduced for feature extraction, or None if it is lost."""

    key: str
    result: InspectionResult
    flight_id: str
    load_pixels: Callable[[], np.ndarray | None]


def create_prior(images: Sequence[SurveyImage], frame: LocalFrame) -> CameraPrior:
    """Return what the tags say about ``images``, whose first visit defines the coordinate frame."""
    results = [image.result for image in images]
    cameras, focal_sigmas = map(np.array, zip(*(convert_tags(result, frame) for result in results), strict=True))
    visits = label_visits(results, [image.flight_id for image in images])
    # A height above sea level and one above the take-off point differ by far more than a visit's prior allows.
    is_relative = np.array(["height_m" in result["pose_tags"] for result in results])
    if (is_other := is_relative != is_relative[0]).any():
        cameras[is_other, 2] += np.median(cameras[~is_other, 2]) - np.median(cameras[is_other, 2])
    lens_keys = np.column_stack([cameras[:, 6], focal_sigmas, [get_image_size(result) for result in results]])
    return CameraPrior(cameras, visits, np.unique(lens_keys, axis=0, return_inverse=True)[1].ravel(), focal_sigmas)


def estimate_cameras(images: Sequence[SurveyImage], prior: CameraPrior) -> Reconstruction:
    """Match the features of ``images`` on every core, and adjust their cameras."""

    def load_features(index: int) -> Features:
        pixels = images[index].load_pixels() if len(images) > 1 else None
        return NO_FEATURES if pixels is None else extract_features(pixels, prior.cameras[index])

    worker_count = min(get_cpu_count(), MAX_WORKERS)
    features = list(map_in_order(load_features, range(len(images)), worker_count))
    pairs = select_pairs(prior.cameras)
    matches = map_in_order(lambda pair: match_features(features[pair[0]], features[pair[1]]), pairs, worker_count)
    return reconstruct_cameras(prior, features, dict(zip(pairs, matches, strict=True)))

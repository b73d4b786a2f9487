"""Finds augmented copies of an image: cropped, rotated, sheared or re-exposed, mirrored or not.

A pair counts when one affine transform maps the SIFT features onto each other, and the detail of the whole overlap
then correlates. A shared object or a shared background alone does not pass.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from insulator_inspect.io.images import read_image
from insulator_inspect.utils.parallel import map_with_progress

from .features import Patch, count_distinct_inliers, match_keypoints, propose_pairs

FRAME_SIDE_PX = 192  # the geometric mean of the working frame's width and height
FEATURE_COUNT = 160
VOTER_COUNT = 80
CANDIDATE_COUNT = 3
MIN_INLIERS = 6
MIN_OVERLAP = 0.4  # of the image that shows less
MIN_CORRELATION = 0.7
MAX_SCALE, MAX_ANISOTROPY = 4, 2.5


def _find_padding(gray: np.ndarray) -> np.ndarray:
    """Mask the black or white fill that rotation and letterboxing leave along the border."""
    is_saturated = ((gray < 6) | (gray > 250)).astype(np.uint8)
    framed = np.pad(is_saturated, 1, constant_values=1)
    cv2.floodFill(framed, None, (0, 0), 2)
    return framed[1:-1, 1:-1] == 2


def _extract_patch(path: Path) -> Patch | None:
    """Describe a whole image, or return None if it has too few keypoints to be matched."""
    gray = cv2.cvtColor(read_image(path, 2 * FRAME_SIDE_PX)[0], cv2.COLOR_BGR2GRAY)
    # The square root of the aspect ratio halves the distortion both to a crop and to a copy stretched to a square.
    elongation = np.clip(gray.shape[1] / gray.shape[0], 1 / 16, 16) ** 0.25
    half_wh = round(FRAME_SIDE_PX / 2 * elongation), round(FRAME_SIDE_PX / 2 / elongation)
    gray = cv2.resize(gray, (2 * half_wh[0], 2 * half_wh[1]), interpolation=cv2.INTER_AREA)
    is_padding = _find_padding(gray)
    if is_padding.all():
        return None
    # Histogram equalization cancels any monotonic exposure change.
    cumulative = np.bincount(gray[~is_padding], minlength=256).cumsum()
    low, high = np.searchsorted(cumulative, np.array([0.01, 0.99]) * cumulative[-1])
    table = 0.5 * cumulative / cumulative[-1] + 0.5 * ((np.arange(256) - low) / max(high - low, 1)).clip(0, 1)
    equalized = cv2.LUT(gray, (1 + 254 * table).astype(np.uint8))
    is_margin = cv2.dilate(is_padding.astype(np.uint8), np.ones((5, 5), np.uint8))
    sift = cv2.SIFT.create(contrastThreshold=0.02)
    keypoints: Sequence[cv2.KeyPoint] = sorted(
        sift.detect(equalized, 1 - is_margin), key=lambda point: -point.response * point.size
    )
    if len(keypoints) < MIN_INLIERS:
        return None
    keypoints, descriptors = sift.compute(equalized, keypoints[:FEATURE_COUNT])  # describing all takes twice as long
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32)
    image = cv2.resize(equalized, half_wh, interpolation=cv2.INTER_AREA)
    image[cv2.resize(is_margin, half_wh, interpolation=cv2.INTER_NEAREST) > 0] = 0  # 0 marks the padding
    return Patch(image, points, descriptors.astype(np.uint8))


def _compute_detail(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Band-pass the pixels under ``mask`` at even local contrast, as a unit vector."""
    weights = mask.astype(np.float32)

    def blur(values: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(values * weights, (0, 0), sigma) / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-6)

    detail = blur(image, 0.8) - blur(image, 2)
    detail = (detail / (np.sqrt(blur(detail**2, 4)) + 0.3 * detail[mask].std() + 1e-3))[mask]
    return detail / (np.linalg.norm(detail) + 1e-3)


def _estimate_transform(source: Patch, target: Patch) -> np.ndarray | None:
    """Return the (2, 3) affine transform from ``source.image`` to ``target.image``, if a plausible one exists."""
    source_points, target_points = match_keypoints(source, target, max_ratio=0.8)
    if len(source_points) < MIN_INLIERS:
        return None
    transform, inliers = cv2.estimateAffine2D(source_points, target_points, ransacReprojThreshold=2.5, maxIters=300)
    if transform is None or count_distinct_inliers(source_points, inliers) < MIN_INLIERS:
        return None
    if not np.isfinite(transform).all():
        return None
    max_scale, min_scale = np.linalg.svd(transform[:, :2], compute_uv=False)
    if min_scale < 1 / MAX_SCALE or max_scale > min(MAX_SCALE, MAX_ANISOTROPY * min_scale):
        return None
    transform[:, 2] = (transform @ (0.5, 0.5, 1) - 0.5) / 2  # the pixels are at half the keypoints' scale
    return transform


def _correlate_overlap(source: Patch, target: Patch) -> float:
    """Return the correlation of the aligned images' detail, or 0 if they do not align or overlap too little."""
    if (transform := _estimate_transform(source, target)) is None:
        return 0
    if abs(np.linalg.det(transform[:, :2])) > 1:  # compare at the lower of the two resolutions
        source, target, transform = target, source, cv2.invertAffineTransform(transform)
    size_wh = target.image.shape[::-1]
    warped = cv2.warpAffine(source.image.astype(np.float32), transform, size_wh)
    is_covered = cv2.warpAffine((source.image > 0).astype(np.float32), transform, size_wh) > 0.99
    overlap = is_covered & (target.image > 0)
    source_area = np.count_nonzero(source.image) * abs(np.linalg.det(transform[:, :2]))
    if overlap.sum() <= MIN_OVERLAP * min(source_area, np.count_nonzero(target.image)):
        return 0
    return float(_compute_detail(warped, overlap) @ _compute_detail(target.image.astype(np.float32), overlap))


def find_augmented_pairs(paths: Sequence[Path]) -> list[tuple[int, int, float]]:
    """Return (index, other index, correlation) for the pairs above ``MIN_CORRELATION``."""
    extracted = map_with_progress(_extract_patch, paths, "Finding augmented copies")
    indices = [index for index, patch in enumerate(extracted) if patch]
    patches = [patch for patch in extracted if patch]
    proposals = list(propose_pairs(patches, VOTER_COUNT, CANDIDATE_COUNT))

    def verify_proposal(proposal: tuple[int, bool, int]) -> float:
        index, is_mirrored, other = proposal
        return _correlate_overlap(patches[index].mirror() if is_mirrored else patches[index], patches[other])

    correlations = map_with_progress(verify_proposal, proposals, "Verifying augmented copies")
    return [
        (indices[index], indices[other], correlation)
        for (index, _, other), correlation in zip(proposals, correlations, strict=True)
        if correlation > MIN_CORRELATION
    ]

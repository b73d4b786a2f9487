"""Finds one defect in several images: pasted on other backgrounds, at any angle and size, mirrored or not.

SIFT features around each defect vote for likely partners through an approximate index. A pair counts when one
similarity transform maps the features and the defect centers onto each other, and the pixels then correlate.
"""

from collections.abc import Collection

import cv2
import numpy as np

from insulator_inspect.io.images import read_image
from insulator_inspect.utils.letterbox import resize_image

from ...annotations.structures import ImageAnnotation
from .features import Patch, count_distinct_inliers, match_keypoints

PATCH_SIDE_PX = 128  # of the window around a defect, which is 2.4 times the defect's longer side
FEATURE_COUNT, VOTER_COUNT = 120, 40  # those nearest the defect vote
MAX_DEFECTS = 8  # the largest in an image
MIN_INLIERS = 6
MIN_CORRELATION = 0.5
CANDIDATE_COUNT = 8


def extract_defect_patches(record: ImageAnnotation, defect_classes: Collection[str]) -> list[Patch]:
    """Return the SIFT features around the image's ``MAX_DEFECTS`` largest boxes of ``defect_classes``."""
    boxes = np.array([box.xyxy for box in record.boxes if box.label in defect_classes], float).reshape(-1, 2, 2)
    if not len(boxes):
        return []
    gray = cv2.cvtColor(read_image(record.path, min(max(record.size_wh), 1280))[0], cv2.COLOR_BGR2GRAY)
    boxes *= gray.shape[1] / record.size_wh[0]
    sides, patches = (boxes[:, 1] - boxes[:, 0]).max(1), []
    for index in np.argsort(-sides, kind="stable")[:MAX_DEFECTS]:
        side = max(round(2.4 * sides[index]), 48)
        image = resize_image(
            cv2.getRectSubPix(gray, (side, side), (boxes[index].mean(0) - 0.5).tolist()), (PATCH_SIDE_PX, PATCH_SIDE_PX)
        )
        keypoints, descriptors = cv2.SIFT.create(FEATURE_COUNT, contrastThreshold=0.02).detectAndCompute(image, None)
        if len(keypoints) >= MIN_INLIERS:
            points = np.array([point.pt for point in keypoints], np.float32)
            order = np.linalg.norm(points - PATCH_SIDE_PX / 2, axis=1).argsort(kind="stable")
            patches.append(
                Patch(
                    resize_image(image, (PATCH_SIDE_PX // 2,) * 2), points[order], descriptors[order].astype(np.uint8)
                )
            )
    return patches


def _compute_central_detail(patch: Patch, transform: np.ndarray) -> np.ndarray:
    warped = cv2.warpAffine(
        resize_image(patch.image, (PATCH_SIDE_PX, PATCH_SIDE_PX)), transform, (PATCH_SIDE_PX, PATCH_SIDE_PX)
    ).astype(np.float32)
    center = slice(PATCH_SIDE_PX // 3, -PATCH_SIDE_PX // 3)
    return (cv2.GaussianBlur(warped, (0, 0), 1) - cv2.GaussianBlur(warped, (0, 0), 4))[center, center]


def is_copy_move_match(a: Patch, b: Patch) -> bool:
    """Return whether a RANSAC similarity transform aligns the two defects, and their pixels then correlate."""
    # The ratio test drops the discs of the string, which are all alike, and like those of other strings.
    source, target = match_keypoints(a, b, max_ratio=0.75)
    if len(source) < MIN_INLIERS:
        return False
    transform, inliers = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=3, maxIters=300)
    if transform is None or count_distinct_inliers(source, inliers) < MIN_INLIERS:
        return False
    center_offset = np.linalg.norm(transform @ (PATCH_SIDE_PX / 2, PATCH_SIDE_PX / 2, 1) - PATCH_SIDE_PX / 2)
    if center_offset > PATCH_SIDE_PX / 8 or not 0.5 < np.hypot(*transform[0, :2]) < 2:
        return False
    details = _compute_central_detail(a, transform), _compute_central_detail(b, np.eye(2, 3))
    return cv2.matchTemplate(*details, cv2.TM_CCOEFF_NORMED).item() > MIN_CORRELATION

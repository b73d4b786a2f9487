"""SIFT features of image patches, and an approximate index that proposes the pairs worth verifying."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

MIN_VOTES = 3
# A SIFT descriptor is 4 rows by 4 columns by 8 orientations. A horizontal flip reverses rows and orientations.
_MIRRORED_INDICES = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


class Patch(NamedTuple):
    """A grayscale image and its SIFT features."""

    image: np.ndarray  # grayscale, at half of size_wh to save memory
    points: np.ndarray  # (N, 2) keypoints in a frame of size_wh, the preferred voters first
    descriptors: np.ndarray  # (N, 128) uint8

    @property
    def size_wh(self) -> tuple[int, int]:
        """The size of the keypoints' coordinate frame."""
        return 2 * self.image.shape[1], 2 * self.image.shape[0]

    def mirror(self) -> Patch:
        """Return the horizontal flip, without detecting features again."""
        points = self.points * (-1, 1) + (self.size_wh[0] - 1, 0)
        return Patch(cv2.flip(self.image, 1), points, self.descriptors[:, _MIRRORED_INDICES])

    def compute_root_sift(self, count: int | None = None) -> np.ndarray:
        """(count, 128) RootSIFT descriptors of the first ``count`` keypoints."""
        return np.sqrt(self.descriptors[:count], dtype=np.float32, order="C")


def match_keypoints(source: Patch, target: Patch, max_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two (N, 2) arrays of corresponding points that pass Lowe's ratio test at ``max_ratio``."""
    queries, candidates = source.compute_root_sift(), target.compute_root_sift()
    square_distances = (queries**2).sum(1)[:, None] + (candidates**2).sum(1) - 2 * queries @ candidates.T
    nearest, second_nearest = np.partition(square_distances.clip(min=0), 1)[:, :2].T
    is_match = nearest < max_ratio**2 * second_nearest
    return source.points[is_match], target.points[square_distances[is_match].argmin(1)]


def count_distinct_inliers(points: np.ndarray, inliers: np.ndarray) -> int:
    """SIFT repeats a location for each dominant orientation, which is no further evidence."""
    return len(np.unique(points[inliers.ravel() > 0].round(), axis=0))


def propose_pairs(patches: Sequence[Patch], voter_count: int, candidate_count: int) -> Iterator[tuple[int, bool, int]]:
    """Yield (index, whether to mirror that patch, other index) for patches that share several features.

    The first ``voter_count`` descriptors of each patch query k-d trees, so the time is O(N log N). Each patch and its
    mirror image propose at most ``candidate_count`` others.
    """
    if len(patches) < 2:
        return
    sample = np.vstack([patch.compute_root_sift() for patch in patches[:: len(patches) // 300 + 1]])
    principal_axes = np.linalg.eigh(np.cov(sample.T))[1][:, -32:].astype(np.float32)

    def project_voters(patch: Patch) -> np.ndarray:
        return patch.compute_root_sift(voter_count) @ principal_axes

    patch_indices = np.repeat(np.arange(len(patches)), [min(len(patch.points), voter_count) for patch in patches])
    cv2.setRNGSeed(0)
    trees = cv2.flann.Index(np.vstack([project_voters(patch) for patch in patches]), dict(algorithm=1, trees=2))
    for index, patch in enumerate(patches):
        for is_mirrored in (False, True):
            queries = project_voters(patch.mirror() if is_mirrored else patch)
            neighbors = trees.knnSearch(queries, 6, params=dict(checks=32))[0].astype(int)
            neighbor_patch_indices = np.sort(patch_indices[neighbors])
            is_vote = (np.diff(neighbor_patch_indices, prepend=-1) > 0) & (
                neighbor_patch_indices != index
            )  # one for each voter
            others, vote_counts = np.unique(neighbor_patch_indices[is_vote], return_counts=True)
            top = np.argsort(-vote_counts, kind="stable")[:candidate_count]
            for other in others[top[vote_counts[top] >= MIN_VOTES]].tolist():
                yield index, is_mirrored, other

"""The centers of single discs, in the regions of an image where every disc is labeled."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np


def _list_corners(xyxy: Sequence[float]) -> np.ndarray:
    left, top, right, bottom = xyxy
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float32)


class DiscLabels(NamedTuple):
    """Disc positions. A position is a unit of a string, whether or not its shell is there.

    Attributes:
        regions: (K, 2) convex polygons. Outside them, discs are neither foreground nor background.
        centers: (N, 2) x and y.
        steps: (N, 2) vectors to a neighboring position. At a string's end, the vector points away from the string.
        is_missing: (N,) whether the shell is missing.
        is_end: (N,) whether the position is seen to be the first or the last of its string.
    """

    regions: Sequence[np.ndarray] = ()
    centers: np.ndarray = np.zeros((0, 2))
    steps: np.ndarray = np.zeros((0, 2))
    is_missing: np.ndarray = np.zeros(0, bool)
    is_end: np.ndarray = np.zeros(0, bool)

    @classmethod
    def from_string(cls, region_xyxy: Sequence[float], centers: np.ndarray, is_missing: np.ndarray) -> DiscLabels:
        """Label one string by its (N, 2) consecutive ``centers``, where N is 0 or at least 2."""
        if not len(centers):
            return cls([_list_corners(region_xyxy)])
        steps, is_end = np.gradient(centers, axis=0), np.zeros(len(centers), bool)
        steps[0] *= -1
        is_end[[0, -1]] = True
        return cls([_list_corners(region_xyxy)], centers, steps, is_missing, is_end)

    def transform(self, matrix: np.ndarray) -> DiscLabels:
        """Apply a (3, 3) affine ``matrix``."""
        linear, shift = matrix[:2, :2].T, matrix[:2, 2]
        regions = [region @ linear + shift for region in self.regions]
        return self._replace(regions=regions, centers=self.centers @ linear + shift, steps=self.steps @ linear)

    def clip(self, xyxy: Sequence[float]) -> DiscLabels:
        """Keep what lies in a rectangle. A position is no longer an end if its neighbor would lie outside."""

        def is_inside(points: np.ndarray) -> np.ndarray:
            return ((points >= xyxy[:2]) & (points < xyxy[2:])).all(1)

        corners = _list_corners(xyxy)
        overlaps = [cv2.intersectConvexConvex(region.astype(np.float32), corners) for region in self.regions]
        is_kept, is_end = is_inside(self.centers), self.is_end & is_inside(self.centers + self.steps)
        regions = [polygon[:, 0] for area, polygon in overlaps if area > 0]
        return DiscLabels(regions, *(rows[is_kept] for rows in (self.centers, self.steps, self.is_missing, is_end)))


def concatenate_disc_labels(parts: Sequence[DiscLabels]) -> DiscLabels:
    """Return the union of any number of labels, with each distinct region once."""
    regions = {region.tobytes(): region for part in parts for region in part.regions}
    _, *columns = zip(DiscLabels(), *parts, strict=True)
    return DiscLabels(list(regions.values()), *map(np.concatenate, columns))

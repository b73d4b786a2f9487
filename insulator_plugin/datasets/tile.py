"""An image with its boxes and a pending affine transform, so that any chain of geometric transforms costs one warp."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from insulator_inspect.utils.letterbox import PAD_VALUE

from .annotations.disc_labels import DiscLabels
from .pyramid import BlockImage, build_pyramid

MIN_BOX_SIDE_PX = 2
MIN_VISIBLE_FRACTION = 0.2  # of a box's area
SMALL_BOX_FRACTION = 0.2  # of the image's long side
SLENDER_ASPECT_RATIO = 2.5
MIN_WARP_SCALE = 0.6  # below this, bilinear sampling aliases rows of discs, and the next pyramid level is used


@dataclass(frozen=True)
class Tile:
    """One image of a training sample. Coordinates are continuous: the first pixel spans 0 to 1.

    Attributes:
        pyramid: (H, W, 3) uint8 BGR source pixels, from ``build_pyramid`` or ``compress_pyramid``.
        size_wh: (2,) size of the transformed image.
        xyxy: (N, 4) boxes in the transformed image.
        labels: (N,) class indices.
        ignored: (N,) whether the box is a region in which its class is neither foreground nor background.
        center_box: Index of the box whose center a crop must contain.
        matrix: (3, 3) transform from the first pyramid level to the transformed image.
        source_discs: Disc labels in pixels of the first pyramid level.
    """

    pyramid: Sequence[np.ndarray | BlockImage]
    size_wh: np.ndarray
    xyxy: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    center_box: int | None = None
    matrix: np.ndarray = field(default_factory=lambda: np.eye(3))
    source_discs: DiscLabels | None = None

    @property
    def discs(self) -> DiscLabels | None:
        """The disc labels in the transformed image. They are not clipped."""
        return self.source_discs and self.source_discs.transform(self.matrix)

    @property
    def source_scale(self) -> float:
        """Transformed pixels per pixel of the first pyramid level."""
        (a, b, _), (c, d, _), _ = self.matrix.tolist()
        return math.sqrt(abs(a * d - b * c))

    def _transform(self, rows: Sequence | np.ndarray, size_wh: np.ndarray, xyxy: np.ndarray) -> Tile:
        matrix = np.array([*rows, (0, 0, 1)]) @ self.matrix
        return Tile(self.pyramid, size_wh, xyxy, self.labels, self.ignored, self.center_box, matrix, self.source_discs)

    def scale(self, x_factor: float, y_factor: float) -> Tile:
        """Resize by a factor for each axis."""
        factors = np.array([x_factor, y_factor, x_factor, y_factor])
        return self._transform([(x_factor, 0, 0), (0, y_factor, 0)], self.size_wh * factors[:2], self.xyxy * factors)

    def flip(self, axis: int) -> Tile:
        """Mirror x (axis 0) or y (axis 1)."""
        rows, xyxy = np.eye(2, 3), self.xyxy.copy()
        rows[axis, axis], rows[axis, 2] = -1, self.size_wh[axis]
        xyxy[:, axis::2] = self.size_wh[axis] - self.xyxy[:, axis::2][:, ::-1]
        return self._transform(rows, self.size_wh, xyxy)

    def transpose(self) -> Tile:
        """Swap x and y. With the two flips, this gives every rotation by 90 degrees."""
        return self._transform([(0, 1, 0), (1, 0, 0)], self.size_wh[::-1], self.xyxy[:, [1, 0, 3, 2]])

    def rotate(self, degrees: float) -> Tile:
        """Rotate onto a canvas that contains the whole image, unless a box cannot be rotated accurately.

        A slender box fits its string, so its corners are rotated. A small box is treated as its inscribed ellipse. A
        large box that is not slender contains a slanted string of unknown direction, and prevents the rotation. So
        does a large ignored region that is not the whole image, whose bounding box would cover known background.
        """
        sides = self.xyxy[:, 2:] - self.xyxy[:, :2]
        is_small = sides.max(1) < SMALL_BOX_FRACTION * self.size_wh.max()
        is_slender = sides.max(1) > SLENDER_ASPECT_RATIO * sides.min(1)
        is_whole_image = (sides >= self.size_wh - 1).all(1)
        if not (is_small | np.where(self.ignored, is_whole_image, is_slender)).all():
            return self
        rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
        size_wh = np.abs(rotation) @ self.size_wh
        shift = (size_wh - rotation @ self.size_wh) / 2
        centers = (self.xyxy[:, :2] + sides / 2) @ rotation.T + shift
        half_sides = np.where(is_small[:, None], np.sqrt(sides**2 @ (rotation**2).T), sides @ np.abs(rotation).T) / 2
        xyxy = np.hstack([centers - half_sides, centers + half_sides])
        return self._transform(np.column_stack([rotation, shift]), size_wh, xyxy)

    def crop(self, corner_xy: np.ndarray, size_wh: np.ndarray) -> Tile:
        """Move the origin to ``corner_xy`` and set the size. Boxes are shifted, but not clipped."""
        left, top = corner_xy.tolist()
        return self._transform([(1, 0, -left), (0, 1, -top)], size_wh, self.xyxy - (left, top, left, top))

    def center_on_point(self, point_xy: np.ndarray, label: int) -> Tile:
        """Add an empty center box of class ``label`` at the (2,) ``point_xy``, which ``clip_boxes`` drops."""
        return replace(
            self,
            xyxy=np.vstack([self.xyxy, np.tile(point_xy, 2)]),
            labels=np.append(self.labels, label),
            ignored=np.append(self.ignored, True),
            center_box=len(self.labels),
        )

    def clip_boxes(self) -> Tile:
        """Clip boxes to the image, and drop those of which too little is visible."""
        xyxy = self.xyxy.clip(0, [*self.size_wh, *self.size_wh])
        sides, full_sides = xyxy[:, 2:] - xyxy[:, :2], self.xyxy[:, 2:] - self.xyxy[:, :2]
        # A box that fills much of the crop is kept however large the rest of it is.
        min_area = MIN_VISIBLE_FRACTION * np.minimum(full_sides.prod(1), self.size_wh.prod())
        keep = (sides.min(1) >= MIN_BOX_SIDE_PX) & ((sides.prod(1) >= min_area) | self.ignored)
        return replace(self, xyxy=xyxy[keep], labels=self.labels[keep], ignored=self.ignored[keep], center_box=None)

    def render(self, destination: np.ndarray | None = None) -> np.ndarray:
        """Warp the pixels into ``destination`` or a new (H, W, 3) array. The area outside the source is padding."""
        level_index = math.ceil(math.log2(MIN_WARP_SCALE / self.source_scale))
        level = self.pyramid[min(max(level_index, 0), len(self.pyramid) - 1)]
        matrix = self.matrix[:2].copy()
        matrix[:, :2] *= np.divide(self.pyramid[0].shape[1::-1], level.shape[1::-1])
        matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # OpenCV's origin is the center of the first pixel
        size_wh = [max(round(side), 1) for side in self.size_wh.tolist()]
        if isinstance(level, BlockImage):
            corners = np.array([(0, 0, 1), (size_wh[0], 0, 1), (0, size_wh[1], 1), (*size_wh, 1)])
            source_corners = corners @ cv2.invertAffineTransform(matrix).T
            level, origin_xy = level.decode_region(np.hstack([source_corners.min(0) - 1, source_corners.max(0) + 1]))
            matrix[:, 2] += matrix[:, :2] @ origin_xy
        return cv2.warpAffine(level, matrix, size_wh, destination, borderValue=[PAD_VALUE] * 3)

    def with_pixels(self, image: np.ndarray) -> Tile:
        """Replace the source by ``image``, which is in the transformed frame."""
        return replace(self, pyramid=build_pyramid(image), matrix=np.eye(3), source_discs=self.discs)

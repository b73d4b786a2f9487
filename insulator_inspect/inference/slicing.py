"""The regions of an image that the network is run on: ROIs around objects, and overlapping tiles."""

import math
from typing import NamedTuple

import numpy as np

from ..structures.box_ops import compute_box_sizes, compute_diagonals

ROI_MARGIN = 0.06  # around a box, as a fraction of its diagonal
MAX_ROI_SCALE = 2.0  # relative to the image's own pixels, unless the frame itself is enlarged more
TILE_OVERLAP = 0.25  # as a fraction of the model's image size
INPUT_SIDES_PX = (160, 256, 352, 480, 608, 768)


class Region(NamedTuple):
    """A rectangle of an image, and the scale at which the network sees it."""

    xyxy: np.ndarray  # (4,) pixels of the full-size image
    scale: float  # network pixels per image pixel

    @property
    def size_wh(self) -> tuple[int, int]:
        """The size in network pixels."""
        width, height = (compute_box_sizes(self.xyxy) * self.scale).round().clip(min=1).astype(int).tolist()
        return width, height


def round_up_input_side(side_px: float) -> int:
    """Round up to one of a few sizes. Each new input shape costs a runtime as much as a pass, and some megabytes."""
    return next((side for side in INPUT_SIDES_PX if side >= side_px), math.ceil(side_px / 256) * 256)


def build_roi(xyxy: np.ndarray, scale: float, image_wh: tuple[int, int]) -> Region:
    """Return a (4,) box with a margin, grown to a standard input size so that image pixels replace padding."""
    requested = compute_box_sizes(xyxy) + 2 * ROI_MARGIN * compute_diagonals(xyxy)
    size = np.minimum([round_up_input_side(side * scale) / scale for side in requested], image_wh)
    corner = np.clip((xyxy[:2] + xyxy[2:] - size) / 2, 0, image_wh - size)
    return Region(np.concatenate([corner, corner + size]), scale)


def slice_image(image_wh: tuple[int, int], scale: float, image_size: int) -> list[Region]:
    """Return the fewest equal tiles that cover the image. An object smaller than the overlap lies whole in one."""
    overlap, max_length = TILE_OVERLAP * image_size / scale, 2 * image_size / scale
    spans = []
    for side in image_wh:
        count = max(math.ceil((side - overlap) / (max_length - overlap) - 1e-6), 1)
        length = (side + overlap * (count - 1)) / count
        spans.append([(start, start + length) for start in np.linspace(0, side - length, count)])
    return [Region(np.array([x[0], y[0], x[1], y[1]]), scale) for y in spans[1] for x in spans[0]]

"""The complement of a set of boxes, as boxes."""

import numpy as np

from insulator_inspect.structures.box_ops import compute_box_sizes


def compute_free_rectangles(size_wh: tuple[int, int], occupied_xyxy: np.ndarray) -> np.ndarray:
    """List the maximal rectangles of an image that intersect no occupied box, as MaxRects bin packing does.

    The rectangles overlap, so that every free box lies wholly inside one of them. COCO matching needs that, because it
    compares a detection with one crowd region at a time.

    Args:
        size_wh: The image's size in pixels.
        occupied_xyxy: (N, 4) pixel boxes.

    Returns:
        (K, 4) xyxy pixel boxes.
    """
    free = np.array([[0, 0, *size_wh]], float)
    for box in occupied_xyxy:
        intersects = (free[:, :2] < box[2:]).all(1) & (free[:, 2:] > box[:2]).all(1)
        parts = np.tile(free[intersects], (4, 1, 1))
        for side in range(4):  # the part that lies beyond each side of the box
            parts[side, :, (side + 2) % 4] = box[side]
        free = np.unique(np.vstack([free[~intersects], *parts]), axis=0)
        free = free[compute_box_sizes(free).min(1) > 0]
        is_inside = (free[:, None, :2] >= free[:, :2]).all(2) & (free[:, None, 2:] <= free[:, 2:]).all(2)
        free = free[is_inside.sum(1) == 1]  # inside only itself
    return free

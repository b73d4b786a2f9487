"""Where on its string a defect is: the string under a box, and which end of it is at the tower."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..structures.results import InspectionResult, StringResult, get_image_size
from .cameras import CENTER, MIN_PARALLAX, LocalFrame, compute_parallax, compute_rays, normalize_pixels
from .poses import convert_pose

BORDER_PX = 3
MAX_AXIS_DISTANCE_RATIO = 0.6  # of a box's center from its string's axis, to the box's long side
MIN_HANGING_SLOPE = 0.5  # the sine of the angle below the horizontal, from which a string hangs from its upper end
MIN_RADIAL_FRACTION = 0.3  # of a tension string's length, by which its tower end is nearer to the tower's center
MIN_SAG_SLOPE = 0.08


class DiscPosition(NamedTuple):
    """A defect's discs in one image, counted from 1 at the first of the string's end points."""

    numbers: list[int]
    disc_count: int
    end_points: list[list[float]]


def is_truncated(xyxy: Sequence[float], size_wh: tuple[int, int]) -> bool:
    """Return whether a box touches the border of its image."""
    return min(xyxy[0], xyxy[1], size_wh[0] - xyxy[2], size_wh[1] - xyxy[3]) < BORDER_PX


def find_string(image: InspectionResult, xyxy: Sequence[float]) -> tuple[tuple[int, int], StringResult] | None:
    """Return the indices of the insulator and of the string whose axis passes through a box, and that string.

    A string that is not whole may be one fragment of several, so it identifies nothing and gives None.
    """
    corners, candidates = np.reshape(xyxy, (2, 2)), []
    for box_index, box in enumerate(image["boxes"]):
        for string_index, string in enumerate(box.get("strings", ())):
            first, last = np.array(string["end_points"])
            axis, offset = last - first, corners.mean(0) - first
            distance = np.linalg.norm(offset - axis * np.clip(offset @ axis / max(axis @ axis, 1), 0, 1))
            candidates.append((distance, (box_index, string_index), string))
    distance, indices, nearest = min(candidates, key=lambda entry: entry[0], default=(np.inf, (0, 0), None))
    is_on_axis = distance <= MAX_AXIS_DISTANCE_RATIO * np.ptp(corners, 0).max()
    return (indices, nearest) if nearest and nearest["is_whole"] and is_on_axis else None


def find_disc_position(image: InspectionResult, xyxy: Sequence[float]) -> DiscPosition | None:
    """Return the failed discs under a box, or None if its string has no count or no failed disc there."""
    if not (match := find_string(image, xyxy)) or not (count := match[1]["disc_count"]) or count < 2:
        return None
    string, corners = match[1], np.reshape(xyxy, (2, 2))
    first, last = np.array(string["end_points"])
    axis = last - first
    number = 1 + (count - 1) * (corners.mean(0) - first) @ axis / max(axis @ axis, 1)
    # Perspective spaces the discs unevenly, so the estimate only selects among the row's own failed positions.
    runs = np.split(string["failed_positions"], np.flatnonzero(np.diff(string["failed_positions"]) > 1) + 1)
    distances = [np.abs(run - number).min(initial=np.inf) for run in runs]
    if min(distances) > max(1.5, 0.1 * count):
        return None
    return DiscPosition(runs[int(np.argmin(distances))].tolist(), count, string["end_points"])


def find_tower_ends(
    views: Sequence[tuple[InspectionResult, Sequence[Sequence[float]]]],
    frame: LocalFrame,
    height_m: float,
    tower_center_m: tuple[float, float] | None,
) -> list[int] | None:
    """Find which end of a string is attached to the tower.

    Args:
        views: Images with a pose, each with the string's two end points in pixels.
        frame: Its origin is a point of the string.
        height_m: The height of that point.
        tower_center_m: The tower's east and north in ``frame``, if known.

    Returns:
        For each view, the index of the tower end among its end points, or None if the views do not determine it.
    """
    cameras = np.array([convert_pose(image["pose"], frame) for image, _ in views])
    points = np.array([normalize_pixels(np.array(ends), get_image_size(image)) for image, ends in views])
    rays = compute_rays(cameras[:, None], points)
    normals = np.cross(rays[:, 0], rays[:, 1])  # of the planes that contain the string
    if len(views) < 2 or compute_parallax(normals / np.linalg.norm(normals, axis=1, keepdims=True)) < 2 * MIN_PARALLAX:
        return None
    direction = np.linalg.svd(normals)[2][-1]
    radial = 0.0
    if tower_center_m and (distance_m := np.hypot(*tower_center_m)) > 1:
        radial = direction[:2] @ tower_center_m / distance_m
    if abs(direction[2]) < MIN_HANGING_SLOPE and abs(radial) > MIN_RADIAL_FRACTION:
        direction *= np.sign(radial)
    elif abs(direction[2]) > MIN_SAG_SLOPE:
        direction *= np.sign(direction[2])
    else:
        return None
    sight_lines = (0, 0, height_m) - cameras[:, CENTER]
    return ((np.cross(sight_lines, direction) * normals).sum(1) > 0).astype(int).tolist()

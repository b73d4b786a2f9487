"""A tower with six strings above textured ground, seen from known cameras. Strings are blue, and defects are red."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from insulator_inspect.geometry.cameras import CENTER, LOG_FOCAL, compute_rotations, project_points
from insulator_inspect.geometry.poses import FULL_FRAME_SIDE_MM

FOCAL_MM = 26
DISC_SIZE_M = 0.28
# The (6, 2, 3) tower end and line end of each tension string.
STRINGS = np.array(
    [[(x, side * 1.5, z), (x, side * 4, z - 0.4)] for x, z in ((-4, 14), (4, 14), (4, 10)) for side in (-1, 1)]
)
_GROUND_PX, _GROUND_SIDE_M = 1536, 120


def locate_disc(string_index: int, number: float, count: int = 16) -> np.ndarray:
    """Return the position of a disc, counted from 1 at the tower end."""
    tower_end, line_end = STRINGS[string_index]
    return tower_end + (line_end - tower_end) * (number - 1) / (count - 1)


def create_orbit(bearings_deg: Sequence[float], distance_m: float = 13, focal_mm: float = FOCAL_MM) -> np.ndarray:
    """Return (N, 8) cameras that look at the tower from above its strings, from each bearing."""
    bearings, cameras = np.radians(bearings_deg), np.zeros((len(bearings_deg), 8))
    heights_m = 12 + distance_m * (0.65 + 0.15 * np.sin(5 * bearings))
    cameras[:, :3] = np.column_stack([distance_m * np.sin(bearings), distance_m * np.cos(bearings), heights_m])
    cameras[:, 3], cameras[:, 4] = bearings + np.pi, np.arctan2(12 - heights_m, distance_m)
    cameras[:, LOG_FOCAL] = np.log(focal_mm / FULL_FRAME_SIDE_MM)
    return cameras


def project_to_pixels(
    camera: np.ndarray, points: np.ndarray, size_wh: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (..., 2) pixels of (..., 3) ``points``, and the (...) size of a disc there."""
    projected, depths = project_points(camera[None], np.array(0), points)
    return projected * max(size_wh) + np.divide(size_wh, 2), DISC_SIZE_M * np.exp(camera[LOG_FOCAL]) * max(
        size_wh
    ) / depths


@cache
def _create_ground(seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    octaves = (cv2.resize(random.normal(size=(side, side)), (_GROUND_PX,) * 2) for side in (96, 192, 384))
    return (75 + 25 * sum(octaves, np.zeros(1))).clip(0, 140).astype(np.uint8)


def render_view(camera: np.ndarray, defects: np.ndarray, size_wh: tuple[int, int], seed: int = 0) -> np.ndarray:
    """Return the BGR pixels of the tower with (D, 3) ``defects``. ``seed`` selects the ground's texture."""
    focal_px, meters_per_px = np.exp(camera[LOG_FOCAL]) * max(size_wh), _GROUND_SIDE_M / _GROUND_PX
    intrinsics = np.array([[focal_px, 0, (size_wh[0] - 1) / 2], [0, focal_px, (size_wh[1] - 1) / 2], [0, 0, 1]])
    corner = (-_GROUND_SIDE_M / 2, _GROUND_SIDE_M / 2, 0) - camera[CENTER]
    homography = (
        intrinsics
        @ compute_rotations(camera)
        @ np.column_stack([(meters_per_px, 0, 0), (0, -meters_per_px, 0), corner])
    )
    channels = [cv2.warpPerspective(_create_ground(seed), homography, size_wh, borderValue=(75,)) for _ in range(3)]
    for channel, segments in ((channels[0], STRINGS), (channels[2], np.stack([defects, defects], 1))):
        for ends, sizes_px in zip(*project_to_pixels(camera, segments, size_wh), strict=True):
            if sizes_px.min() > 0:
                first, last = (ends - 0.5).round().astype(int).tolist()
                cv2.line(channel, first, last, (255,), max(round(sizes_px.mean()), 1))
    return np.dstack(channels)

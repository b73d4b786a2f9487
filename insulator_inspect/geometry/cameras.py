"""The camera model, and triangulation.

A camera is a row of 8 parameters: east, north and up in meters; yaw, pitch and roll in radians; the logarithm of the
focal length; and one radial distortion coefficient. Image points and the focal length are in multiples of the image's
long side, with the origin at its center, x to the right and y down.
"""

import math
from typing import NamedTuple

import numpy as np

from .towers import EARTH_RADIUS_M

PARAMETER_COUNT = 8
CENTER, ANGLES = slice(0, 3), slice(3, 6)
YAW, PITCH, ROLL, LOG_FOCAL, DISTORTION = range(3, 8)
MIN_DEPTH_M = 0.3
MIN_PARALLAX = math.radians(4)  # below it, rays give no depth
_STEP = 1e-6  # of the finite differences
_MAX_SQUARED_RADIUS = 1.5  # the distortion is constant beyond it, so that no distant point folds back into the image


class LocalFrame(NamedTuple):
    """East and north in meters from an origin in degrees. It is accurate within the extent of one tower."""

    latitude: float
    longitude: float

    def _get_scales(self) -> tuple[float, float]:
        meters_per_degree = math.radians(EARTH_RADIUS_M)
        return meters_per_degree * math.cos(math.radians(self.latitude)), meters_per_degree

    def convert_to_meters(self, latitude: float, longitude: float) -> tuple[float, float]:
        """Return (east, north)."""
        east_scale, north_scale = self._get_scales()
        return ((longitude - self.longitude + 180) % 360 - 180) * east_scale, (latitude - self.latitude) * north_scale

    def convert_to_degrees(self, east_m: float, north_m: float) -> tuple[float, float]:
        """Return (latitude, longitude)."""
        east_scale, north_scale = self._get_scales()
        return self.latitude + north_m / north_scale, (self.longitude + east_m / east_scale + 180) % 360 - 180


def normalize_pixels(pixels: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Convert (..., 2) pixel coordinates to image points."""
    return (pixels - np.array(size_wh) / 2) / max(size_wh)


def compute_rotations(cameras: np.ndarray) -> np.ndarray:
    """Return (..., 3, 3) rotations, whose rows are the cameras' right, down and forward directions."""
    sin_yaw, sin_pitch, sin_roll = np.moveaxis(np.sin(cameras[..., ANGLES]), -1, 0)
    cos_yaw, cos_pitch, cos_roll = np.moveaxis(np.cos(cameras[..., ANGLES]), -1, 0)
    forward = np.stack([sin_yaw * cos_pitch, cos_yaw * cos_pitch, sin_pitch], -1)
    right = np.stack([cos_yaw, -sin_yaw, np.zeros_like(sin_yaw)], -1)
    down = np.stack([sin_yaw * sin_pitch, cos_yaw * sin_pitch, -cos_pitch], -1)
    sin_roll, cos_roll = sin_roll[..., None], cos_roll[..., None]
    return np.stack([cos_roll * right + sin_roll * down, cos_roll * down - sin_roll * right, forward], -2)


def _project_rotated(cameras: np.ndarray, rotations: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    local = np.einsum("...ij,...j->...i", rotations, points - cameras[..., CENTER])
    plane = local[..., :2] / np.maximum(local[..., 2:], MIN_DEPTH_M)
    squared_radii = np.minimum(np.einsum("...i,...i->...", plane, plane), _MAX_SQUARED_RADIUS)
    scales = np.exp(cameras[..., LOG_FOCAL]) * (1 + cameras[..., DISTORTION] * squared_radii)
    return plane * scales[..., None], local[..., 2]


def project_points(cameras: np.ndarray, indices: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project (..., 3) ``points`` into the (N, 8) ``cameras`` at (...) ``indices``.

    Returns:
        (..., 2) image points, and (...) depths in meters, which are negative behind a camera.
    """
    return _project_rotated(cameras[indices], compute_rotations(cameras)[indices], points)


def compute_jacobians(cameras: np.ndarray, indices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (..., 2, 8) derivatives of ``project_points`` by the camera. Those by the point are minus the first 3."""
    projected = project_points(cameras, indices, points)[0]
    steps = _STEP * np.eye(PARAMETER_COUNT)
    return np.stack([project_points(cameras + step, indices, points)[0] - projected for step in steps], -1) / _STEP


def compute_rays(cameras: np.ndarray, image_points: np.ndarray) -> np.ndarray:
    """Return the (..., 3) unit directions of (..., 2) ``image_points`` in (..., 8) ``cameras``."""
    plane = distorted = image_points / np.exp(cameras[..., LOG_FOCAL, None])
    for _ in range(6):
        squared_radii = np.minimum((plane**2).sum(-1, keepdims=True), _MAX_SQUARED_RADIUS)
        plane = distorted / (1 + cameras[..., DISTORTION, None] * squared_radii)
    local = np.concatenate([plane, np.ones_like(plane[..., :1])], -1)
    rays = np.einsum("...ji,...j->...i", compute_rotations(cameras), local)
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)


def compute_ray_projectors(rays: np.ndarray) -> np.ndarray:
    """Return (..., 3, 3) matrices that remove the component along (..., 3) unit ``rays``."""
    return np.eye(3) - rays[..., :, None] * rays[..., None, :]


def triangulate_rays(origins: np.ndarray, rays: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the point that is nearest to each set of (..., K, 3) rays.

    Args:
        origins: The rays' origins.
        rays: Their unit directions.
        weights: (..., K) inverse variances of their distances from the point.

    Returns:
        (..., 3) points, and their (..., 3, 3) covariances, which are very large along parallel rays.
    """
    projectors = compute_ray_projectors(rays) * weights[..., None, None]
    covariances = np.linalg.inv(projectors.sum(-3) + 1e-9 * np.eye(3))
    return np.einsum("...ij,...kjl,...kl->...i", covariances, projectors, origins), covariances


def compute_parallax(rays: np.ndarray) -> np.ndarray:
    """Return the (...) largest angles, in radians up to a right angle, between the lines of (..., K, 3) ``rays``."""
    return np.arccos(np.abs(rays @ np.swapaxes(rays, -1, -2)).min((-1, -2)).clip(max=1))

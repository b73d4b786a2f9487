"""Orthographic sprites of an insulator's parts, which are surfaces of revolution.

Lengths are in disc diameters. A sprite's x axis is the projected axis of the string. Sprites are premultiplied BGRA
float32, from 0 to 1.
"""

from dataclasses import dataclass

import cv2
import numpy as np

# At a resolution of 1:
SPRITE_DIAMETER_PX = 56
SPRITE_SIZE_WH = (104, 64)  # the part's origin is at the center
PROFILE_SAMPLES = 72
ANGLE_SAMPLES = 224


@dataclass(frozen=True)
class Material:
    """A surface's appearance. ``absorption`` is set for glass, whose opacity grows with the layers in a ray."""

    color_bgr: np.ndarray
    specular: float
    reflection: float
    absorption: float | None = None


@dataclass(frozen=True)
class Camera:
    """The view of one string and its lighting."""

    tilt: float  # radians between the string's axis and the image plane
    light_xyz: np.ndarray  # unit vector; z points to the viewer
    ambient: float
    environment: np.ndarray  # (H, W, 3) BGR from 0 to 1, indexed by the surface normal's y and x
    resolution: int = 1  # a multiple of the sprites' base size, for close-ups

    @property
    def diameter_px(self) -> int:
        """The width of a disc in a sprite."""
        return SPRITE_DIAMETER_PX * self.resolution

    @property
    def sprite_wh(self) -> tuple[int, int]:
        """The size of a sprite."""
        return SPRITE_SIZE_WH[0] * self.resolution, SPRITE_SIZE_WH[1] * self.resolution


def _resample_profile(profile_rz: np.ndarray, resolution: int) -> np.ndarray:
    """Return equidistant points on a polyline, with its corners rounded."""
    distances = np.concatenate([[0], np.linalg.norm(np.diff(profile_rz, axis=0), axis=1).cumsum()])
    positions = np.linspace(0, distances[-1], resolution * max(PROFILE_SAMPLES, int(40 * distances[-1])))
    points = np.column_stack([np.interp(positions, distances, column) for column in profile_rz.T])
    return cv2.blur(points.astype(np.float32), (1, 3 * resolution | 1), borderType=cv2.BORDER_REPLICATE)


def _project(radial: np.ndarray, axial: np.ndarray, camera: Camera) -> np.ndarray:
    """Revolve (N,) components around the axis, giving (3, N * angles) x, y and depth toward the viewer."""
    angles = np.linspace(0, 2 * np.pi, ANGLE_SAMPLES * camera.resolution, endpoint=False, dtype=np.float32)
    across, toward, tilt = np.outer(radial, np.cos(angles)), np.outer(radial, np.sin(angles)), np.float32(camera.tilt)
    x = axial[:, None] * np.cos(tilt) - toward * np.sin(tilt)
    depth = axial[:, None] * np.sin(tilt) + toward * np.cos(tilt)
    return np.stack([x, across, depth]).reshape(3, -1)


def _shade(normals: np.ndarray, material: Material, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 3) body color and the (N, 3) reflected light of points with (3, N) normals."""
    diffuse = camera.ambient + (1.15 - camera.ambient) * (camera.light_xyz @ normals).clip(min=0)
    halfway = camera.light_xyz + np.array([0, 0, 1])
    highlight = (halfway / np.linalg.norm(halfway) @ normals).clip(min=0) ** 24 * material.specular
    columns, rows = ((normals[:2] + 1) / 2 * (len(camera.environment) - 1)).astype(int)
    environment = camera.environment[rows, columns]
    body = material.color_bgr * diffuse[:, None] * (1 + material.reflection * (2 * environment - 1))
    fresnel = material.reflection * (1 - normals[2]) ** 3
    return body, highlight[:, None] + fresnel[:, None] * environment


def render_sprite(profile_rz: np.ndarray, material: Material, camera: Camera) -> np.ndarray:
    """Render the surface that the (N, 2) polyline of radius and axial position sweeps, by z-buffered splatting."""
    radius, axial = _resample_profile(profile_rz, camera.resolution).T
    tangent = np.stack([np.gradient(radius), np.gradient(axial)])
    tangent /= np.linalg.norm(tangent, axis=0) + 1e-9
    points, normals = _project(radius, axial, camera), _project(tangent[1], -tangent[0], camera)
    width, height = camera.sprite_wh
    columns, rows = (points[:2] * camera.diameter_px + np.array([[width / 2], [height / 2]])).astype(int)
    pixels = rows.clip(0, height - 1) * width + columns.clip(0, width - 1)

    nearest, back_to_front = np.full(width * height, -1), points[2].argsort()
    nearest[pixels[back_to_front]] = back_to_front
    covered = np.flatnonzero(nearest >= 0)
    visible_normals = normals[:, nearest[covered]]
    body, reflected = _shade(visible_normals * np.sign(visible_normals[2]), material, camera)

    opacity = np.ones(len(covered))
    if material.absorption is not None:
        areas = np.bincount(pixels, radius.repeat(len(pixels) // len(radius)), width * height).reshape(height, width)
        layers = cv2.GaussianBlur(areas, (0, 0), 0.5 + 0.25 * camera.resolution).ravel()[covered]
        layers = layers / np.median(layers)
        opacity = 1 - np.exp(-material.absorption * layers)
        body *= material.color_bgr ** (0.5 * (layers[:, None].clip(max=3) - 1))  # thick glass has a deeper color
        reflected += (0.35 * material.specular * (layers - 1.1).clip(0, 1.5))[:, None] * body.mean(1, keepdims=True)
    sprite = np.zeros((width * height, 4), np.float32)
    sprite[covered, :3] = (body * opacity[:, None] + reflected).clip(0, 1)
    sprite[covered, 3] = opacity
    image = sprite.reshape(height, width, 4)
    closed = cv2.morphologyEx(image, cv2.MORPH_CLOSE, np.ones((3, 3)))  # fills pixels that no point hit
    return np.where(image[..., 3:] > 0, image, closed)


def composite_over(canvas: np.ndarray, layer: np.ndarray) -> None:
    """Draw a premultiplied BGRA ``layer`` over a BGRA ``canvas`` of the same size, in place."""
    canvas *= cv2.merge([1 - layer[..., 3]] * 4)  # broadcasting over 4 channels is several times slower
    canvas += layer

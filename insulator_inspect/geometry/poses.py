"""Converts between the poses of results and camera arrays, and triangulates a defect from its boxes."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from ..structures.poses import Pose, Position
from ..structures.results import InspectionResult, get_image_size
from .cameras import (
    ANGLES,
    CENTER,
    DISTORTION,
    LOG_FOCAL,
    MIN_PARALLAX,
    LocalFrame,
    compute_parallax,
    compute_rays,
    normalize_pixels,
    triangulate_rays,
)

GPS_BIAS_SIGMA_M = 1.5  # of a receiver without RTK; no image can reveal it
MAX_POSITION_SIGMA_M = 8
FULL_FRAME_SIDE_MM = 34.6  # the long side of a 4:3 sensor with the diagonal of 35 mm film
MIN_EQUIVALENT_FOCAL_MM = 13  # a smaller value is the physical focal length
DEFAULT_FOCAL_MM = 26
FOCAL_SIGMA, UNKNOWN_FOCAL_SIGMA = 0.12, 0.4  # of the logarithm
MAX_VISIT_GAP = timedelta(minutes=30)  # after it, the GPS bias and the take-off point may have changed

type View = tuple[InspectionResult, Sequence[float]]  # an image with a pose, and a box in it


def has_pose_tags(image: InspectionResult) -> bool:
    """Return whether the aircraft recorded enough for an approximate pose."""
    tags = image.get("pose_tags", {})
    has_position = image.get("position_of") == "camera" or "camera_latitude" in image
    return has_position and {"yaw_deg", "pitch_deg"} <= tags.keys() and ("height_m" in tags or "altitude_m" in tags)


def get_camera_position(image: InspectionResult) -> tuple[float, float]:
    """Return the latitude and longitude of the camera, also if the image has a rangefinder's target."""
    return image.get("camera_latitude", image["latitude"]), image.get("camera_longitude", image["longitude"])


def convert_tags(image: InspectionResult, frame: LocalFrame) -> tuple[list[float], float]:
    """Return the camera that an image's tags give, and the standard deviation of its logarithmic focal length."""
    tags, focal_mm, sigma = image["pose_tags"], image.get("focal_length_35mm", 0), FOCAL_SIGMA
    if focal_mm < MIN_EQUIVALENT_FOCAL_MM:
        focal_mm, sigma = DEFAULT_FOCAL_MM, UNKNOWN_FOCAL_SIGMA
    log_zoom = math.log(tags.get("digital_zoom", 1))  # some cameras include it in the focal length, and others do not
    center = *frame.convert_to_meters(*get_camera_position(image)), tags.get("height_m", tags.get("altitude_m", 0))
    angles = map(math.radians, (tags["yaw_deg"], tags["pitch_deg"], tags.get("roll_deg", 0)))
    return [*center, *angles, math.log(focal_mm / FULL_FRAME_SIDE_MM) + log_zoom / 2, 0], sigma + log_zoom / 2


def label_visits(images: Sequence[InspectionResult], flight_ids: Sequence[str]) -> np.ndarray:
    """Number the visits of ``images``, which are in time order within each flight, from 0."""
    labels, previous = [-1], None
    for image, flight_id in zip(images, flight_ids, strict=True):
        time = datetime.fromisoformat(image.get("capture_time", "2000-01-01")[:19])
        key = flight_id, "height_m" in image["pose_tags"]
        labels.append(labels[-1] + (not previous or previous[0] != key or abs(time - previous[1]) > MAX_VISIT_GAP))
        previous = key, time
    return np.array(labels[1:])


def create_pose(
    camera: np.ndarray, sigmas: np.ndarray, frame: LocalFrame, is_refined: bool, is_above_take_off: bool
) -> Pose:
    """Describe an (8,) ``camera`` whose parameters have the (8,) standard deviations ``sigmas``."""
    east_m, north_m, height_m = camera[CENTER].tolist()
    latitude, longitude = frame.convert_to_degrees(east_m, north_m)
    yaw_deg, pitch_deg, roll_deg = np.degrees(camera[ANGLES]).round(3).tolist()
    return Pose(
        source="images" if is_refined else "tags",
        latitude=round(latitude, 8),
        longitude=round(longitude, 8),
        height_m=round(height_m, 3),
        height_datum="take_off" if is_above_take_off else "sea_level",
        yaw_deg=round(yaw_deg % 360, 3),
        pitch_deg=pitch_deg,
        roll_deg=roll_deg,
        focal_length=round(math.exp(camera[LOG_FOCAL]), 5),
        distortion=round(float(camera[DISTORTION]), 5),
        position_sigma_m=round(float(sigmas[CENTER].max()), 3),
        angle_sigma_deg=round(math.degrees(sigmas[ANGLES].max()), 3),
    )


def convert_pose(pose: Pose, frame: LocalFrame) -> np.ndarray:
    """Return the (8,) camera of ``pose``."""
    center = *frame.convert_to_meters(pose["latitude"], pose["longitude"]), pose["height_m"]
    angles = map(math.radians, (pose["yaw_deg"], pose["pitch_deg"], pose["roll_deg"]))
    return np.array([*center, *angles, math.log(pose["focal_length"]), pose["distortion"]])


def get_box_center(image: InspectionResult, xyxy: Sequence[float]) -> np.ndarray:
    """Return the image point at the center of a box."""
    return normalize_pixels(np.reshape(xyxy, (2, 2)).mean(0), get_image_size(image))


def triangulate_views(views: Sequence[View]) -> Position | None:
    """Return the position of an object, or None if the ``views`` of one flight do not determine it."""
    if len(views) < 2:
        return None
    poses = [image["pose"] for image, _ in views]
    frame = LocalFrame(poses[0]["latitude"], poses[0]["longitude"])
    cameras = np.array([convert_pose(pose, frame) for pose in poses])
    origins, rays = cameras[:, CENTER], compute_rays(cameras, np.array([get_box_center(*view) for view in views]))
    if compute_parallax(rays) < MIN_PARALLAX:
        return None
    position_sigmas_m, angle_sigmas = np.array(
        [(pose["position_sigma_m"], pose["angle_sigma_deg"]) for pose in poses]
    ).T
    distances_m = ((triangulate_rays(origins, rays, np.ones(len(rays)))[0] - origins) * rays).sum(1)
    variances = position_sigmas_m**2 + (np.radians(angle_sigmas) * distances_m) ** 2 + 1e-4
    point, covariance = triangulate_rays(origins, rays, 1 / variances)
    misses_m = np.linalg.norm(np.cross(point - origins, rays), axis=1)  # large after a reviewer's wrong merge
    sigma_m = math.sqrt(np.linalg.eigvalsh(covariance)[-1] + (misses_m**2).mean() + GPS_BIAS_SIGMA_M**2)
    if distances_m.min() <= 0 or sigma_m > MAX_POSITION_SIGMA_M:
        return None
    east_m, north_m, height_m = point.tolist()
    latitude, longitude = frame.convert_to_degrees(east_m, north_m)
    is_refined = sum(pose["source"] == "images" for pose in poses) > 1
    return Position(
        round(latitude, 7),
        round(longitude, 7),
        round(height_m, 2),
        poses[0]["height_datum"],
        round(sigma_m, 1),
        "images" if is_refined else "tags",
    )

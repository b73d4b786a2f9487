"""The result for one image, which is a line of detections.jsonl. docs/formats.md describes each key."""

import re
from collections.abc import Container, Mapping
from typing import Any, Literal, NotRequired, TypedDict, cast, get_args

from .poses import Association, Pose, PoseTags

Status = Literal[
    "defect", "no_defect_found", "insulators_too_small", "no_insulator_seen", "unreadable", "not_inspected"
]
State = Literal["confirmed", "unreviewed", "dismissed"]

STATUSES: tuple[Status, ...] = get_args(Status)
STATES: tuple[State, ...] = get_args(State)  # in order of precedence within a defect
THUMBNAIL_DIRECTORY = "pictures"
FORMAT_VERSION = 3
CONCLUSIVE_STATUSES = ("defect", "no_defect_found")  # an image of any other status says nothing about the line
THERMAL_REASON = "a thermal image; pass --thermal if the model was trained on thermal images"


class StringResult(TypedDict):
    """One string of discs in an insulator's box."""

    end_points: list[list[float]]  # x and y of the first and the last visible position
    disc_count: int | None  # with the missing discs; None if the string is not whole or its fit is doubtful
    failed_positions: list[int]  # from 1 at the first end point; empty if there is no count
    is_whole: bool  # whether both ends are visible


class BoxResult(TypedDict):
    """One detection. Coordinates are in pixels of the upright, full-size image."""

    label: str  # the class name
    role: str | None
    score: float
    xyxy: list[float]
    strings: NotRequired[list[StringResult]]  # only for an insulator, and if the model locates discs
    # Only for a defect:
    insulator: NotRequired[int | None]  # the index in ``boxes`` of its insulator
    is_counted: NotRequired[bool]  # whether it flags the image; read it with ``is_detection_counted``
    crop: NotRequired[str]  # relative to the report directory
    crop_xyxy: NotRequired[list[float]]
    association: NotRequired[Association]  # only in a report, for an image with a pose
    is_weak: NotRequired[bool]  # under its threshold, and accepted because other images show a defect there


class ReviewedBox(TypedDict):
    """A detection or a drawn box, with the reviewer's decision applied."""

    id: str  # unique within the image
    label: str
    role: str | None
    xyxy: list[float]
    score: float | None  # None for a drawn box
    state: State
    is_propagated: bool  # whether the state was decided in another observation of its defect
    box_index: int | None  # of the current model's detection, in the result's ``boxes``
    number: int  # from 1, among the image's boxes of this role
    # Only for a defect:
    defect_id: NotRequired[str]
    insulator_number: NotRequired[int | None]
    is_counted: NotRequired[bool]  # confirmed, or unreviewed and counted by the model
    crop: NotRequired[str]
    crop_xyxy: NotRequired[list[float]]


class ImageReview(TypedDict):
    """An image's status and boxes after the review."""

    status: Status
    is_fully_checked: bool
    has_decisions: bool
    boxes: list[ReviewedBox]


class CaptureFields(TypedDict, total=False):
    """When and where an image was captured. Unknown values are omitted."""

    frame: int
    time_s: float  # from the start of the video
    end_time_s: float  # of a lost span
    capture_time: str  # ISO 8601
    latitude: float  # WGS 84 degrees
    longitude: float
    position_of: Literal["camera", "target"]
    camera_latitude: float
    camera_longitude: float
    focal_length_35mm: float  # the equivalent for a 36 x 24 mm sensor, in mm
    pose_tags: PoseTags


class Settings(TypedDict, total=False):
    """The settings that produced a result. They are None if a version 1 report did not record them."""

    model_sha256: str | None
    mode: str | None
    thresholds: dict[str, float]
    frame_stride: int | None  # only for a video


class TowerFields(TypedDict, total=False):
    """The tower that an image is assigned to."""

    tower: str | None
    tower_distance_m: float | None
    tower_attributes: dict[str, str]


class InspectionResult(CaptureFields, Settings, TowerFields):
    """The result for an image, a video frame, a lost span of a video, or a file that was not inspected."""

    status: Status
    width: int | None
    height: int | None
    boxes: list[BoxResult]  # in descending score order
    is_too_small: NotRequired[bool]  # set if the insulators are too small to judge, even if a defect was found
    error: NotRequired[str]  # only for the statuses "unreadable" and "not_inspected"
    # Only in a report, as are the keys of ``Settings`` and ``TowerFields``:
    path: NotRequired[str]
    content_id: NotRequired[str | None]
    preview: NotRequired[str]  # relative to the report directory
    format_version: NotRequired[int]
    file_size: NotRequired[int | None]
    tracks: NotRequired[list[int | None]]  # of a video frame, parallel to ``boxes``
    pose: NotRequired[Pose]
    visible_defect_ids: NotRequired[list[str]]  # of earlier defects whose location is in view and large enough
    weak_boxes: NotRequired[list[BoxResult]]  # only in the store: defects under their threshold
    review: NotRequired[ImageReview]


def get_settings(run: Mapping[str, Any], is_video: bool) -> Settings:
    """Return the settings of a result, from a run's description as in summary.json."""
    settings = Settings(model_sha256=run["model"]["sha256"], mode=run["mode"], thresholds=run["thresholds"])
    return settings | Settings(frame_stride=run["frame_stride"]) if is_video else settings


def create_unreadable_result(reason: str) -> InspectionResult:
    """Create the result for a file or a span of a video that cannot be decoded."""
    return InspectionResult(status="unreadable", error=reason, width=None, height=None, boxes=[])


def create_skipped_result(reason: str) -> InspectionResult:
    """Create the result for an intact file that was not inspected."""
    return InspectionResult(status="not_inspected", error=reason, width=None, height=None, boxes=[])


def omit_keys(result: InspectionResult, keys: Container[str]) -> InspectionResult:
    """Return a shallow copy of ``result`` without the optional ``keys``."""
    return cast(InspectionResult, {key: value for key, value in result.items() if key not in keys})


def get_defects(result: InspectionResult) -> list[BoxResult]:
    """Return the boxes whose role is "defect"."""
    return [box for box in result["boxes"] if box["role"] == "defect"]


def get_image_size(result: InspectionResult) -> tuple[int, int]:
    """Return (width, height), which is (0, 0) for a file that was not inspected."""
    return result["width"] or 0, result["height"] or 0


def list_thumbnail_names(result: InspectionResult) -> list[str]:
    """List the paths of the preview and the defect crops, relative to the report directory."""
    if "preview" not in result:
        return []
    names = [result["preview"], *(box["crop"] for box in get_defects(result) if "crop" in box)]
    reviewed_boxes = result["review"]["boxes"] if "review" in result else []
    return names + [box["crop"] for box in reviewed_boxes if "crop" in box]


def is_thumbnail_name(name: str) -> bool:
    """Return whether a path relative to the report directory has the form of a preview's or a crop's."""
    return bool(re.fullmatch(rf"{THUMBNAIL_DIRECTORY}/[0-9a-f]{{20}}(-\d+){{1,2}}\.jpg", name))

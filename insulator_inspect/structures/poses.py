"""Camera poses, and what geometry adds to a result. docs/formats.md describes each key."""

from typing import Literal, NamedTuple, NotRequired, TypedDict

type PoseSource = Literal["images", "tags"]


class PoseTags(TypedDict, total=False):
    """What the aircraft recorded. Unknown values are omitted."""

    height_m: float  # above the take-off point
    altitude_m: float  # above sea level or the ellipsoid
    yaw_deg: float  # of the optical axis, clockwise from north
    pitch_deg: float  # 0 at the horizon, and -90 at nadir
    roll_deg: float  # clockwise, seen from behind the camera
    digital_zoom: float  # only if it is above 1


class Pose(TypedDict):
    """A camera's estimated extrinsics and intrinsics."""

    source: PoseSource  # "images" if it was refined by bundle adjustment
    latitude: float
    longitude: float
    height_m: float
    height_datum: Literal["take_off", "sea_level"]
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    focal_length: float  # in multiples of the image's long side
    distortion: float  # the first radial coefficient
    position_sigma_m: float  # without the GPS bias that all images of a visit share
    angle_sigma_deg: float
    tower_center: NotRequired[list[float]]  # the latitude and longitude of the structure, measured from the images


class Association(TypedDict):
    """What geometry found about one defect box."""

    defect_id: str  # shared by the boxes whose rays meet; a decision's own ID takes precedence
    view_count: int  # the number of images of this flight in which the location is in view and large enough
    score: float  # the mean score over those images, where one without a box counts as 0
    candidate_ids: list[str]  # defects that it may be, without enough evidence to merge them
    excluded_ids: list[str]  # defects of earlier flights that it cannot be


class Position(NamedTuple):
    """A defect's triangulated position."""

    latitude: float
    longitude: float
    height_m: float
    height_datum: str
    uncertainty_m: float  # one standard deviation along the worst axis, including the GPS bias
    source: PoseSource

"""Physical defects, their observations, and the identifiers of both."""

from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, get_args

import xxhash

from .poses import Association, Position
from .results import InspectionResult, ReviewedBox, State

type Priority = Literal["high", "medium", "low"]
type DefectStatus = Literal["open", "repaired", "mistake", "unreviewed", "dismissed"]

PRIORITIES: tuple[Priority, ...] = get_args(Priority.__value__)
MAX_TEXT_LENGTH = 10_000  # of a comment or a note
_ID_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's base 32, which omits I, L, O and U
_DIGIT_PAIRS = [low + high for high in _ID_ALPHABET for low in _ID_ALPHABET]
_ID_TRANSLATION = str.maketrans("OIL", "011", " -‐‑–—−\u00a0")


class Annotation(TypedDict):
    """The stored decision about one box.

    Attributes:
        state: The decision. It is ``unreviewed`` for a box that was only moved, split off or commented on.
        label: The class.
        role: The role of that class.
        xyxy: The box, in pixels of the upright image.
        defect_id: The box's own defect ID, which a merge does not change. None if the box was never a defect.
        detection: The ``label``, ``xyxy`` and ``score`` that the model gave, or None for a drawn box.
        detections_hash: Identifies the image's detections at the time of the decision.
        is_propagated: Whether the decision was copied from another frame of a video track.
        number: The number under which the reviewer saw the box.
    """

    state: State
    label: str
    role: str | None
    xyxy: list[float]
    defect_id: str | None
    detection: dict[str, Any] | None
    detections_hash: str
    is_propagated: bool
    number: NotRequired[int | None]


class Closure(TypedDict):
    """The record that ends a defect. ``covered_ids`` are the merged defects that the author closed with it."""

    reason: Literal["repaired", "mistake"]
    date: str  # ISO 8601
    note: str
    covered_ids: list[str]


class Observation(NamedTuple):
    """One defect box, with its image. The box has its own ``defect_id``, which may be an alias of its defect's."""

    image_key: str
    image: InspectionResult  # without a ``preview`` if the report has no record of the image
    box: ReviewedBox
    is_current: bool  # False if the image is of another flight, or was removed from this one

    @property
    def association(self) -> Association | None:
        """What geometry found about the box, if its image has a pose."""
        index = self.box["box_index"]
        return None if index is None else self.image["boxes"][index].get("association")


class Defect(NamedTuple):
    """One physical defect, as the events of a report describe it.

    Attributes:
        id: Its ID.
        member_ids: That ID, and those of the defects that were merged into it.
        observations: The best first. A video track contributes its decided frames and a sample of the others.
        observation_count: The number of boxes that are not dismissed, including every frame of a track.
        status: ``open``, ``repaired`` or ``mistake`` if it has a confirmed observation.
        label: Its class.
        tower: Its tower's name, or None.
        flight_id: The flight in which it was first observed.
        priority: The highest of its members' priorities.
        comment: Its members' comments.
        closure: The record that closed it. An open defect has one if it was observed after that.
        position: Where it is, by the latest flight whose views determine that.
    """

    id: str
    member_ids: list[str]
    observations: list[Observation]
    observation_count: int
    status: DefectStatus
    label: str
    tower: str | None
    flight_id: str
    priority: Priority | None = None
    comment: str = ""
    closure: Closure | None = None
    position: Position | None = None

    @property
    def state(self) -> State:
        """``confirmed`` if any observation is, and ``dismissed`` if all are."""
        return self.observations[0].box["state"]

    @property
    def current_observation(self) -> Observation | None:
        """The best observation in the images of this report."""
        return next((observation for observation in self.observations if observation.is_current), None)

    @property
    def association(self) -> Association | None:
        """What geometry found about its best box in the images of this report."""
        return next(filter(None, (item.association for item in self.observations if item.is_current)), None)

    @property
    def last_seen(self) -> str | None:
        """The latest known capture time of a confirmed observation."""
        images = (item.image for item in self.observations if item.box["state"] == "confirmed")
        return max((image["capture_time"] for image in images if "capture_time" in image), default=None)

    @property
    def is_seen_after_closure(self) -> bool:
        """Whether an observation contradicts its closure."""
        return self.status == "open" and self.closure is not None


def get_content_key(content_id: str, frame: int) -> str:
    """Return the image key of an identified file. ``frame`` is 0 for a still image."""
    return f"{content_id}-{frame}"


def get_image_key(result: InspectionResult) -> str:
    """Return the identifier of an inspected image or frame, which depends on neither its path nor the model.

    An image of a version 1 report has a provisional key until its source file has been found.
    """
    if content_id := result.get("content_id"):
        return get_content_key(content_id, result.get("frame", 0))
    return f"preview-{PurePosixPath(result['preview']).stem}"


def create_defect_id(seed: str) -> str:
    """Derive an ID such as ``D-7K3F9-Q2MAB`` from ``seed``. Its 50 bits keep IDs distinct across reports."""
    digest = xxhash.xxh3_64_intdigest(seed.encode())
    digits = "".join([_DIGIT_PAIRS[digest >> shift & 1023] for shift in (0, 10, 20, 30, 40)])
    return f"D-{digits[:5]}-{digits[5:]}"


def normalize_defect_id(text: str) -> str:
    """Correct the letter case, the hyphens and the look-alike letters of an ID that a person typed."""
    digits = text.strip().upper().translate(_ID_TRANSLATION)
    return f"D-{digits[1:6]}-{digits[6:]}" if len(digits) == 11 and digits[0] == "D" else text

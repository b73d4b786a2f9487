"""The operations on an image and its boxes. Each validates its request, and computes values without storing them."""

import secrets
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from ..store.events import Values
from ..store.resolution import hash_detections
from ..structures.defects import Defect, Observation, create_defect_id
from ..structures.results import InspectionResult, ReviewedBox, State, get_image_size
from ..utils.errors import InputError
from .session import ReviewSession

MIN_BOX_SIDE_PX = 2

type Xyxy = tuple[float, float, float, float]


def annotate_box(session: ReviewSession, image_key: str, box: ReviewedBox | dict[str, Any], **fields: Any) -> Values:
    """Return the value that stores ``box`` as it is displayed, with ``fields`` replaced."""
    result, stored = session.get_image(image_key), session.register.boxes.annotations.get(image_key, {}).get(box["id"])
    detection = stored and stored["detection"]
    if (index := box.get("box_index")) is not None:
        detection = {key: value for key, value in result["boxes"][index].items() if key in ("label", "xyxy", "score")}
    annotation: dict[str, Any] = {
        key: box.get(key) for key in ("state", "label", "role", "xyxy", "is_propagated", "number")
    }
    annotation.update(defect_id=box.get("defect_id") or (stored and stored["defect_id"]))  # kept under another role
    annotation.update(fields, detection=detection, detections_hash=hash_detections(result))
    if annotation["role"] != box["role"]:
        annotation["number"] = None
    if annotation["role"] == "defect" and annotation["defect_id"] is None:
        annotation["defect_id"] = create_defect_id(f"{image_key} {box['id']}")
    return {("box", f"{image_key}/{box['id']}"): annotation}


def is_same_box(observation: Observation, image_key: str, box: ReviewedBox) -> bool:
    """Return whether ``observation`` is ``box`` of the image ``image_key``."""
    return (observation.image_key, observation.box["id"]) == (image_key, box["id"])


def list_track(defect: Defect, observation: Observation) -> list[Observation]:
    """Return the other observations of ``defect`` in the track of ``observation``, or associated with it."""
    image_key, image, box, _ = observation
    if defect.association and observation.is_current:
        others = (other for other in defect.observations if not is_same_box(other, image_key, box))
        return [other for other in others if other.box["defect_id"] == box["defect_id"] and other.is_current]
    file_id = image.get("content_id") or image["path"]
    return [
        other
        for other in defect.observations
        if other.box["defect_id"] == box["defect_id"]
        and "frame" in other.image
        and (other.image.get("content_id") or other.image["path"]) == file_id
        and not is_same_box(other, image_key, box)
    ]


def create_unused_defect_id(session: ReviewSession, image_key: str, box: ReviewedBox) -> str:
    """Return an ID for a box that leaves its defect. Two copies of a report choose the same one."""
    defect_id = create_defect_id(f"{image_key} {box['id']}")
    while session.register.find_defect(defect_id):
        defect_id = create_defect_id(f"{image_key} {box['id']} {defect_id}")
    return defect_id


def _get_role(session: ReviewSession, label: str) -> str:
    if label not in session.roles:
        raise InputError(f"label must be one of {list(session.roles)}, got {label!r}.")
    return session.roles[label]


def _get_current_image(session: ReviewSession, image_key: str) -> InspectionResult:
    image = session.get_image(image_key)
    if image_key not in session.register.boxes.images:
        raise InputError(
            "This image is not in this report, so its boxes cannot change. "
            "Close the defect as repaired or as a mistake."
        )
    return image


def _clip_box(session: ReviewSession, image_key: str, xyxy: Xyxy) -> list[float]:
    limits = get_image_size(_get_current_image(session, image_key)) * 2
    x1, y1, x2, y2 = (round(float(min(max(value, 0), limit)), 1) for value, limit in zip(xyxy, limits, strict=True))
    if min(x2 - x1, y2 - y1) < MIN_BOX_SIDE_PX:
        raise InputError(f"A box must cover at least {MIN_BOX_SIDE_PX} px of the image each way, got {list(xyxy)}.")
    return [x1, y1, x2, y2]


def _iterate_followers(defect: Defect, observation: Observation) -> Iterator[Observation]:
    """Yield the frames that take a decision about ``observation``: all, unless another frame has its own decision."""
    track = list_track(defect, observation)
    has_other_decision = any(other.box["state"] != "unreviewed" and not other.box["is_propagated"] for other in track)
    for other in track:
        if other.box["state"] == "unreviewed" or (other.box["is_propagated"] and not has_other_decision):
            yield other


def _decide_defect_box(
    session: ReviewSession, observation: Observation, state: State, label: str | None, shows_other_images: bool = True
) -> Values:
    """Set a box's state, which applies to its track and its associated boxes, and the class of its whole defect."""
    image_key, _, box, _ = observation
    defect = session.register.get_defect(box)
    followers = {
        (item.image_key, item.box["id"])
        for item in _iterate_followers(defect, observation)
        if shows_other_images or ("frame" in item.image and item.image["path"] == observation.image["path"])
    }
    others = [item for item in defect.observations if not is_same_box(item, image_key, box)]
    remaining = [
        item
        for item in others
        if (item.image_key, item.box["id"]) not in followers and item.box["state"] != "dismissed"
    ]
    fields: dict[str, Any] = dict(state=state, **(dict(label=label) if label else {}))
    values: Values = {}
    if state == "dismissed" and remaining:  # the box leaves the defect, which keeps its ID
        if box["defect_id"] == defect.id or any(item.box["defect_id"] == box["defect_id"] for item in remaining):
            fields["defect_id"] = create_unused_defect_id(session, image_key, box)
        else:
            values = unlink_member(session, defect, box["defect_id"])
    values = annotate_box(session, image_key, box, **fields, is_propagated=False) | values
    for other in others:
        if (other.image_key, other.box["id"]) in followers:
            values |= annotate_box(session, other.image_key, other.box, **fields, is_propagated=True)
        elif state == "confirmed" and label not in (None, other.box["label"]):
            values |= annotate_box(session, other.image_key, other.box, label=label)
    return values


def unlink_member(session: ReviewSession, defect: Defect, member_id: str) -> Values:
    """Return the values that make one member of a merged defect a defect again, and keep the others together."""
    observed_ids = {item.box["defect_id"] for item in defect.observations}
    root_id = next(id_ for id_ in defect.member_ids if id_ != member_id and (id_ == defect.id or id_ in observed_ids))
    values: Values = {("merged_into", member_id): None} if session.register.get_parent_id(member_id) else {}
    for other_id in defect.member_ids:
        parent_id = session.register.get_parent_id(other_id)
        if parent_id == member_id or (other_id == root_id and parent_id):
            values["merged_into", other_id] = None if other_id == root_id else root_id
    return values


class Operation(BaseModel):
    """A request about one image."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    image_key: str

    @property
    def merges_changes(self) -> bool:
        """Whether ``compute_values`` keeps what other tabs have changed, so that it cannot conflict with them."""
        return False


class BoxOperation(Operation):
    """A request about one box."""

    box_id: str


class DecideBox(BoxOperation):
    """Confirm or dismiss a box, or return it to the queue, optionally under another class."""

    type: Literal["decide"]
    state: State
    label: str | None = None

    def compute_values(self, session: ReviewSession) -> Values:
        """A drawn box that is not confirmed is deleted, so that a slip of the mouse is no hard negative."""
        box = session.get_box(self.image_key, self.box_id)
        role = _get_role(session, self.label) if self.label else box["role"]
        if box["role"] == "defect" and (self.state != "confirmed" or role != "defect"):
            _get_current_image(session, self.image_key)
            defect = session.register.get_defect(box)
            if (
                defect.status == "repaired" and box["state"] != "unreviewed"
            ):  # it was a true defect, and must not become a hard negative
                raise InputError(f"{defect.id} is recorded as repaired. Reopen it first.")
        if box["role"] == "defect" and session.register.get_defect(box).status == "mistake":
            raise InputError("This defect is closed as a mistake. Reopen it first.")
        if box["score"] is None and self.state != "confirmed":
            return {("box", f"{self.image_key}/{self.box_id}"): None}
        if role == box["role"] == "defect":
            return _decide_defect_box(
                session, session.get_observation(self.image_key, self.box_id), self.state, self.label
            )
        return annotate_box(
            session,
            self.image_key,
            box,
            state=self.state,
            label=self.label or box["label"],
            role=role,
            is_propagated=False,
        )


class DrawBox(Operation):
    """Add a confirmed box that the model missed."""

    type: Literal["draw"]
    label: str
    xyxy: Xyxy

    def compute_values(self, session: ReviewSession) -> Values:
        """The box is clipped to the image."""
        xyxy, role = _clip_box(session, self.image_key, self.xyxy), _get_role(session, self.label)
        numbers = (box["number"] for box in session.register.boxes.list_boxes(self.image_key) if box["role"] == role)
        box = dict(id=secrets.token_hex(8), state="confirmed", label=self.label, is_propagated=False)
        return annotate_box(
            session, self.image_key, dict(box, role=role, xyxy=xyxy, number=max(numbers, default=0) + 1)
        )


class MoveBox(BoxOperation):
    """Move or resize a box."""

    type: Literal["move"]
    xyxy: Xyxy

    def compute_values(self, session: ReviewSession) -> Values:
        """The box keeps its state."""
        box, xyxy = session.get_box(self.image_key, self.box_id), _clip_box(session, self.image_key, self.xyxy)
        return annotate_box(session, self.image_key, box, xyxy=xyxy, is_propagated=False)


class DismissRemaining(Operation):
    """Dismiss every unreviewed defect box of an image."""

    type: Literal["dismiss_remaining"]

    def compute_values(self, session: ReviewSession) -> Values:
        """Boxes of other roles are left as they are."""
        image = _get_current_image(session, self.image_key)
        values: Values = {}
        for box in session.register.boxes.list_boxes(self.image_key):
            if box["role"] == "defect" and box["state"] == "unreviewed":
                values |= _decide_defect_box(
                    session, Observation(self.image_key, image, box, True), "dismissed", None, shows_other_images=False
                )
        if not values:
            raise InputError("This image has no unreviewed defect detection.")
        return values


class MarkImage(Operation):
    """Set whether an image is fully checked."""

    type: Literal["mark"]
    is_fully_checked: bool

    def compute_values(self, session: ReviewSession) -> Values:
        """Marking confirms the remaining insulator boxes, and needs a decision on every defect box."""
        _get_current_image(session, self.image_key)
        boxes = session.register.boxes.list_boxes(self.image_key)
        values: Values = {("fully_checked", self.image_key): self.is_fully_checked or None}
        if not self.is_fully_checked:
            return values
        if unreviewed_count := sum(box["role"] == "defect" and box["state"] == "unreviewed" for box in boxes):
            raise InputError(f"First confirm or dismiss this image's unreviewed detections ({unreviewed_count}).")
        for box in boxes:
            if box["state"] == "unreviewed" or box["is_propagated"]:
                state = "dismissed" if box["state"] == "dismissed" else "confirmed"
                values |= annotate_box(session, self.image_key, box, state=state, is_propagated=False)
        return values


class AssignTower(Operation):
    """Move an image to another tower, or with None return it to the tower that its position gives."""

    type: Literal["assign"]
    tower: str | None

    def compute_values(self, session: ReviewSession) -> Values:
        """The tower is stored with its position, by which it is recognized after a renaming."""
        session.get_image(self.image_key)
        towers = session.register.towers.towers
        if self.tower is not None and self.tower not in towers:
            raise InputError(f"This report has no tower named {self.tower!r}.")
        return {("tower", self.image_key): self.tower and list(towers[self.tower])}

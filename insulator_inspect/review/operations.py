"""The reviewer's operations. Each validates its request, and computes the records to change without storing them."""

import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..defects.decisions import PRIORITIES, Changes, Priority, create_defect_id
from ..defects.grouping import Observation
from ..defects.resolution import hash_detections
from ..defects.store import read_inverse_changes
from ..structures.results import ReviewedBox, State, get_image_size
from ..utils.errors import InputError
from .session import ReviewSession

MAX_COMMENT_LENGTH = 10_000
MIN_BOX_SIDE_PX = 2

type Xyxy = tuple[float, float, float, float]


def _annotate_box(session: ReviewSession, image_key: str, box: Mapping[str, Any], **fields: Any) -> Changes:
    """Return the change that stores ``box`` as it is displayed, with ``fields`` replaced."""
    result = session.get_image(image_key)
    stored = session.decisions.get_value("annotation", image_key, box["id"])
    detection = stored and stored["detection"]
    if box.get("box_index") is not None:
        detection = {key: result["boxes"][box["box_index"]][key] for key in ("label", "xyxy", "score")}
    annotation = {key: box.get(key) for key in ("state", "label", "role", "xyxy", "defect_id", "is_propagated")}
    annotation.update(fields, detection=detection, detections_hash=hash_detections(result))
    if annotation["role"] != "defect":
        annotation["defect_id"] = None
    elif annotation["defect_id"] is None:
        annotation["defect_id"] = create_defect_id(uuid.uuid4().hex)
    return {("annotation", image_key, box["id"]): annotation}


def _list_other_observations(session: ReviewSession, box: ReviewedBox) -> list[Observation]:
    observations = session.get_defect(box["defect_id"]).observations if box["role"] == "defect" else []
    return [observation for observation in observations if observation.box is not box]


def _get_role(session: ReviewSession, label: str) -> str:
    if label not in session.roles:
        raise InputError(f"label must be one of {list(session.roles)}, got {label!r}.")
    return session.roles[label]


def _get_defect_box(session: ReviewSession, image_key: str, box_id: str) -> ReviewedBox:
    box = session.get_box(image_key, box_id)
    if box["role"] != "defect":
        raise InputError(f"Select a defect; this box has the class {box['label']!r}.")
    return box


def _clip_box(session: ReviewSession, image_key: str, xyxy: Xyxy) -> list[float]:
    limits = get_image_size(session.get_image(image_key)) * 2
    x1, y1, x2, y2 = (round(float(min(max(value, 0), limit)), 1) for value, limit in zip(xyxy, limits, strict=True))
    if min(x2 - x1, y2 - y1) < MIN_BOX_SIDE_PX:
        raise InputError(f"A box must cover at least {MIN_BOX_SIDE_PX} px of the image each way, got {list(xyxy)}.")
    return [x1, y1, x2, y2]


def _decide_box(session: ReviewSession, image_key: str, box: ReviewedBox, state: State, label: str) -> Changes:
    """Set a box's state and class. The class applies to its whole defect, and the state to its track in a video."""
    role, path = _get_role(session, label), session.get_image(image_key)["path"]
    changes = _annotate_box(session, image_key, box, state=state, label=label, role=role, is_propagated=False)
    others = _list_other_observations(session, box) if role == "defect" else []
    track = [other.box for other in others if other.image["path"] == path]
    has_other_decision = any(other["state"] != "unreviewed" and not other["is_propagated"] for other in track)
    for other in others:
        fields: dict[str, Any] = {}
        if state == "confirmed" and other.box["label"] != label:
            fields.update(label=label)
        is_open = other.box["state"] == "unreviewed" or (other.box["is_propagated"] and not has_other_decision)
        if other.image["path"] == path and is_open:
            fields.update(state=state, is_propagated=state != "unreviewed")
        if fields:
            changes |= _annotate_box(session, other.image_key, other.box, **fields)
    return changes


class _Operation(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _ImageOperation(_Operation):
    image_key: str


class _BoxOperation(_ImageOperation):
    box_id: str


class DecideBox(_BoxOperation):
    """Confirm or dismiss a box, or return it to the queue, optionally under another class."""

    type: Literal["decide"]
    state: State
    label: str | None = None

    def compute_changes(self, session: ReviewSession) -> Changes:
        """A drawn box that is not confirmed is deleted, so that a slip of the mouse is no hard negative."""
        box = session.get_box(self.image_key, self.box_id)
        if box["score"] is None and self.state != "confirmed":
            return {("annotation", self.image_key, self.box_id): None}
        return _decide_box(session, self.image_key, box, self.state, self.label or box["label"])


class DrawBox(_ImageOperation):
    """Add a confirmed box that the model missed."""

    type: Literal["draw"]
    label: str
    xyxy: Xyxy

    def compute_changes(self, session: ReviewSession) -> Changes:
        """The box is clipped to the image."""
        box = dict(id=uuid.uuid4().hex[:16], state="confirmed", label=self.label, is_propagated=False)
        box.update(role=_get_role(session, self.label), xyxy=_clip_box(session, self.image_key, self.xyxy))
        return _annotate_box(session, self.image_key, box)


class MoveBox(_BoxOperation):
    """Move or resize a box."""

    type: Literal["move"]
    xyxy: Xyxy

    def compute_changes(self, session: ReviewSession) -> Changes:
        """The box keeps its state."""
        box, xyxy = session.get_box(self.image_key, self.box_id), _clip_box(session, self.image_key, self.xyxy)
        return _annotate_box(session, self.image_key, box, xyxy=xyxy, is_propagated=False)


class DismissRemaining(_ImageOperation):
    """Dismiss every unreviewed defect box of an image."""

    type: Literal["dismiss_remaining"]

    def compute_changes(self, session: ReviewSession) -> Changes:
        """Boxes of other roles are left as they are."""
        changes: Changes = {}
        for box in session.get_image(self.image_key)["review"]["boxes"]:
            if box["role"] == "defect" and box["state"] == "unreviewed":
                changes |= _decide_box(session, self.image_key, box, "dismissed", box["label"])
        if not changes:
            raise InputError("This image has no unreviewed defect detection.")
        return changes


class MarkImage(_ImageOperation):
    """Set whether an image is fully checked."""

    type: Literal["mark"]
    is_fully_checked: bool

    def compute_changes(self, session: ReviewSession) -> Changes:
        """Marking confirms the remaining insulator boxes, and needs a decision on every defect box."""
        boxes = session.get_image(self.image_key)["review"]["boxes"]
        changes: Changes = {("fully_checked", self.image_key, ""): self.is_fully_checked or None}
        if not self.is_fully_checked:
            return changes
        if unreviewed_count := sum(box["role"] == "defect" and box["state"] == "unreviewed" for box in boxes):
            raise InputError(f"First confirm or dismiss this image's unreviewed detections ({unreviewed_count}).")
        for box in boxes:
            if box["state"] == "unreviewed" or box["is_propagated"]:
                state = "dismissed" if box["state"] == "dismissed" else "confirmed"
                changes |= _annotate_box(session, self.image_key, box, state=state, is_propagated=False)
        return changes


class EditDefect(_BoxOperation):
    """Set the priority or the comment of a box's defect. A field that the request omits is unchanged."""

    type: Literal["edit"]
    priority: Priority | None = None
    comment: Annotated[str, Field(max_length=MAX_COMMENT_LENGTH)] = ""

    def compute_changes(self, session: ReviewSession) -> Changes:
        """The box is stored too, which makes its defect ID permanent."""
        box = _get_defect_box(session, self.image_key, self.box_id)
        is_stored = self.box_id in session.decisions.get_annotations(self.image_key)
        changes = {} if is_stored else _annotate_box(session, self.image_key, box)
        if "priority" in self.model_fields_set:
            changes["priority", box["defect_id"], ""] = self.priority
        if "comment" in self.model_fields_set:
            changes["comment", box["defect_id"], ""] = self.comment.strip() or None
        return changes


class MergeDefects(_BoxOperation):
    """Confirm two boxes as observations of one defect."""

    type: Literal["merge"]
    other_image_key: str
    other_box_id: str

    def compute_changes(self, session: ReviewSession) -> Changes:
        """The other defect's ID and class are kept, unless only this one is confirmed. No comment is lost."""
        boxes = [
            _get_defect_box(session, self.other_image_key, self.other_box_id),
            _get_defect_box(session, self.image_key, self.box_id),
        ]
        defects = [session.get_defect(box["defect_id"]) for box in boxes]
        kept, absorbed = sorted(defects, key=lambda defect: defect.state != "confirmed")
        if kept.id == absorbed.id:
            raise InputError("These boxes are already one defect.")
        if kept.list_image_keys() & absorbed.list_image_keys():
            raise InputError("These defects are both in one image, so they cannot be the same.")
        if kept.tower != absorbed.tower and None not in (kept.tower, absorbed.tower):
            raise InputError(f"These defects are at different towers, {kept.tower} and {absorbed.tower}.")
        changes: Changes = {}
        for image_key, _, box in [*kept.observations, *absorbed.observations]:
            fields: dict[str, Any] = dict(defect_id=kept.id, label=kept.label)
            is_compared = any(box is compared_box for compared_box in boxes)
            if is_compared or box["state"] == "unreviewed":
                fields.update(state="confirmed", is_propagated=not is_compared)
            changes |= _annotate_box(session, image_key, box, **fields)
        priority = next((value for value in PRIORITIES if value in (kept.priority, absorbed.priority)), None)
        comment = "\n".join(dict.fromkeys(filter(None, (kept.comment, absorbed.comment))))
        return changes | {("priority", kept.id, ""): priority, ("comment", kept.id, ""): comment or None}


class SplitObservation(_BoxOperation):
    """Make a box a defect of its own."""

    type: Literal["split"]

    def compute_changes(self, session: ReviewSession) -> Changes:
        """The other observations keep the ID, the priority and the comment."""
        box = _get_defect_box(session, self.image_key, self.box_id)
        if not (others := _list_other_observations(session, box)):
            raise InputError("This defect has only one observation.")
        # A decision that came from the track says nothing about a box that does not belong to it.
        state = "unreviewed" if box["is_propagated"] else box["state"]
        changes = _annotate_box(session, self.image_key, box, defect_id=None, state=state, is_propagated=False)
        for other in others:  # stored, or else the rest of a track would adopt the new ID
            changes |= _annotate_box(session, other.image_key, other.box)
        return changes


class UndoOperation(_Operation):
    """Revert an earlier operation."""

    type: Literal["undo"]
    operation_id: str

    def compute_changes(self, session: ReviewSession) -> Changes:
        """Raise ``ConflictError`` if a later operation depends on it."""
        return read_inverse_changes(session.directory, self.operation_id, session.decisions)


class OperationRequest(BaseModel):
    """An operation, with the browser tab that sent it and the revision that the tab displayed."""

    client_id: Annotated[str, Field(max_length=100)]
    revision: Annotated[int, Field(ge=0)]
    operation: Annotated[
        DecideBox
        | DrawBox
        | MoveBox
        | DismissRemaining
        | MarkImage
        | EditDefect
        | MergeDefects
        | SplitObservation
        | UndoOperation,
        Field(discriminator="type"),
    ]


def perform_operation(session: ReviewSession, request: OperationRequest) -> dict[str, Any]:
    """Store an operation.

    Returns:
        Its ``operation_id``, by which it is undone, and the ``box_id`` of the first box that it changed, or None.

    Raises:
        InputError: The operation is invalid, or conflicts with that of another tab. Nothing is changed.
    """
    changes = request.operation.compute_changes(session)
    operation_id = session.commit_changes(changes, request.client_id, request.revision)
    return dict(operation_id=operation_id, box_id=next((box_id for _, _, box_id in changes if box_id), None))

"""Turns a request of the page into an event."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from . import box_operations as boxes
from . import defect_operations as defects
from .placement import PlaceDefect
from .session import ReviewSession

_MERGED_FIELDS = ("priority", "comment", "closure", "placement")  # a defect's value combines those of its members


class UndoOperation(BaseModel):
    """Cancel an earlier operation."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["undo"]
    operation_id: str


class OperationRequest(BaseModel):
    """An operation, with the browser tab that sent it and the revision that the tab displayed."""

    client_id: Annotated[str, Field(max_length=100)]
    revision: Annotated[int, Field(ge=0)]
    operation: Annotated[
        boxes.DecideBox
        | boxes.DrawBox
        | boxes.MoveBox
        | boxes.DismissRemaining
        | boxes.MarkImage
        | boxes.AssignTower
        | defects.EditDefect
        | defects.MergeDefects
        | defects.DistinguishDefects
        | defects.SplitObservation
        | defects.CloseDefect
        | defects.ReopenDefect
        | defects.SettleConflict
        | PlaceDefect
        | UndoOperation,
        Field(discriminator="type"),
    ]


def perform_operation(session: ReviewSession, request: OperationRequest) -> dict[str, Any]:
    """Store an operation.

    Returns:
        Its ``operation_id``, by which it is undone, or None if the report had its values already; the ``box_count``
        of the boxes that it changed; and the ``box_id`` of the first of those, or None.

    Raises:
        InputError: The operation is invalid, or conflicts with that of another tab. Nothing is changed.
    """
    operation = request.operation
    if isinstance(operation, UndoOperation):
        event = session.undo_event(operation.operation_id, request.client_id)
    else:
        values, all_defects = operation.compute_values(session), session.register.defects
        if not values:
            return dict(operation_id=None, box_count=0, box_id=None)
        groups = {
            key: all_defects[key[1]].member_ids
            for key in values
            if key[0] in _MERGED_FIELDS and key[1] in all_defects and operation.type != "settle"
        }
        base_revision = session.revision if operation.merges_changes else request.revision
        event = session.commit_values(operation.type, values, groups, request.client_id, base_revision)
    box_ids = [change.subject.partition("/")[2] for change in event.changes if change.field == "box"]
    return dict(operation_id=event.id, box_count=len(box_ids), box_id=next(iter(box_ids), None))

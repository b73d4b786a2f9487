"""The operations on a whole defect, which is addressed by one of its boxes."""

import datetime
from collections import ChainMap
from typing import Annotated, Any, Literal

from pydantic import Field

from ..store.closures import create_closure
from ..store.events import Values
from ..store.questions import get_pair_subject, list_conflicts
from ..structures.defects import MAX_TEXT_LENGTH, Defect, Observation, Priority
from ..utils.errors import InputError
from .box_operations import (
    BoxOperation,
    Operation,
    annotate_box,
    create_unused_defect_id,
    is_same_box,
    list_track,
    unlink_member,
)
from .session import ConflictError, ReviewSession

type Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]


def store_box(session: ReviewSession, observation: Observation) -> Values:
    """Store a box that has no annotation yet, which makes its defect ID permanent."""
    image_key, _, box, _ = observation
    is_stored = box["id"] in session.register.boxes.annotations.get(image_key, {})
    return {} if is_stored or box["is_propagated"] else annotate_box(session, image_key, box)


class DefectOperation(BoxOperation):
    """A request about the defect of one box."""

    def _get_defect(self, session: ReviewSession) -> tuple[Observation, Defect]:
        observation = session.get_observation(self.image_key, self.box_id)
        return observation, session.register.get_defect(observation.box)


def merge_comments(stored: str, previous: str, edited: str) -> str:
    """Return the comment after an edit from ``previous`` to ``edited``. If ``stored`` changed since, both are kept.

    Repeating an edit, as a page does that got no response, changes nothing.
    """
    stored_words = stored.split()
    if stored == previous or edited.split()[: len(stored_words)] == stored_words:
        return edited
    addition = edited.removeprefix(previous).strip()
    return stored if not addition or f"\n{addition}\n" in f"\n{stored}\n" else f"{stored}\n{addition}"


class EditDefect(DefectOperation):
    """Set the priority or the comment of a box's defect. A field that the request omits is unchanged."""

    type: Literal["edit"]
    priority: Priority | None = None
    comment: Text = ""
    previous_comment: str | None = None  # the text that the reviewer started from

    @property
    def merges_changes(self) -> bool:
        """A comment with its ``previous_comment`` overwrites nothing."""
        return self.previous_comment is not None and "priority" not in self.model_fields_set

    def compute_values(self, session: ReviewSession) -> Values:
        """The values are stored under the ID of the whole defect."""
        observation, defect = self._get_defect(session)
        values, comment = store_box(session, observation), self.comment.strip()
        if self.previous_comment is not None:
            comment = merge_comments(defect.comment, self.previous_comment, comment)
        if self.merges_changes and comment == defect.comment:
            return {}
        if "priority" in self.model_fields_set:
            values["priority", defect.id] = self.priority
        if "comment" in self.model_fields_set:
            values["comment", defect.id] = comment or None
        return values


class MergeDefects(DefectOperation):
    """Confirm two boxes as observations of one defect, in one flight or in two."""

    type: Literal["merge"]
    other_image_key: str
    other_box_id: str
    label: str | None = None  # required if the two defects have different classes

    def compute_values(self, session: ReviewSession) -> Values:
        """The ID that is kept is the confirmed one, then that of the earlier flight, then the other box's."""
        register, other = session.register, session.get_observation(self.other_image_key, self.other_box_id)
        pairs = [(other, register.get_defect(other.box)), self._get_defect(session)]
        target, source = sorted(
            (defect for _, defect in pairs),
            key=lambda defect: (defect.state != "confirmed", register.flights[defect.flight_id]),
        )
        if target.id == source.id:
            raise InputError("These boxes are already one defect.")
        if "mistake" in (target.status, source.status):
            raise InputError("One of these defects is closed as a mistake. Reopen it first.")
        # A dismissed box counts too, since the merge confirms it.
        first, second = (
            defect._replace(observations=[item._replace(box=item.box | {"state": "confirmed"}), *defect.observations])
            for item, defect in pairs
        )
        if register.have_common_image(first, second):
            raise InputError("These defects are both in one image, so they cannot be the same.")
        labels = sorted({source.label, target.label})
        if (label := self.label or (labels[0] if len(labels) == 1 else None)) not in labels:
            raise InputError(f"label must be the class of the merged defect, one of {labels}, got {self.label!r}.")
        values: Values = {}
        for observation, defect in pairs:
            image_key, _, box, _ = observation
            confirmed = dict(state="confirmed", label=label)
            for item in (item for item in defect.observations if item.box["label"] != label):
                values |= annotate_box(session, item.image_key, item.box, label=label)
            if box["state"] != "confirmed" or box["is_propagated"]:
                values |= annotate_box(session, image_key, box, **confirmed, is_propagated=False)
            for item in list_track(defect, observation):
                if item.box["state"] == "unreviewed":
                    values |= annotate_box(session, item.image_key, item.box, **confirmed, is_propagated=True)
        return values | {("merged_into", source.id): target.id}


class DistinguishDefects(DefectOperation):
    """Record that a box's defect is none of some earlier defects."""

    type: Literal["distinguish"]
    other_defect_ids: Annotated[list[str], Field(min_length=1)]

    def compute_values(self, session: ReviewSession) -> Values:
        """The box keeps its state. ``merged_into`` is set too, so that another copy's merge conflicts with this."""
        observation, defect = self._get_defect(session)
        if unknown_ids := [
            id_ for id_ in self.other_defect_ids if id_ not in session.register.defects or id_ == defect.id
        ]:
            raise ConflictError(f"{unknown_ids[0]} is no longer another defect of this report.")
        subjects = (get_pair_subject(defect.id, other_id) for other_id in self.other_defect_ids)
        values: Values = {("is_different", subject): True for subject in subjects}
        values["merged_into", defect.id] = None
        return store_box(session, observation) | values


class SplitObservation(DefectOperation):
    """Reverse the merge that brought a box into its defect or, if there was none, take a frame out of its track."""

    type: Literal["split"]

    def compute_values(self, session: ReviewSession) -> Values:
        """A defect that was merged has its own ID, priority and comment again."""
        (image_key, _, box, _), defect = self._get_defect(session)
        if not (others := [item for item in defect.observations if not is_same_box(item, image_key, box)]):
            raise InputError("This defect has only one observation.")
        if any(item.box["defect_id"] != box["defect_id"] for item in others):
            # Stored, so that geometry does not link the parts again.
            stored = (store_box(session, item) for item in defect.observations if item.association and item.is_current)
            return dict(ChainMap(unlink_member(session, defect, box["defect_id"]), *stored))
        # A decision that came from the track says nothing about a box that does not belong to it.
        fields: dict[str, Any] = dict(state="unreviewed" if box["is_propagated"] else box["state"], is_propagated=False)
        if image_key not in session.register.boxes.images:
            fields["state"] = box["state"]
        values = annotate_box(
            session, image_key, box, defect_id=create_unused_defect_id(session, image_key, box), **fields
        )
        for item in others:  # stored, or else the rest of a track would inherit the new ID
            if item.box["state"] == "unreviewed" or item.box["is_propagated"]:
                values |= annotate_box(session, item.image_key, item.box, is_propagated=True)
        return values


class CloseDefect(DefectOperation):
    """Close a confirmed defect as repaired, or as a mistake."""

    type: Literal["close"]
    reason: Literal["repaired", "mistake"]
    date: datetime.date | None = None  # today by default
    note: Text = ""

    def compute_values(self, session: ReviewSession) -> Values:
        """Closing a defect that was seen after its repair says that it is repaired all the same."""
        _, defect = self._get_defect(session)
        closure = create_closure(defect, self.reason, self.date or datetime.date.today(), self.note)
        if defect.is_seen_after_closure:
            closure["covered_ids"] = defect.member_ids
        return {("closure", defect.id): closure}


class ReopenDefect(DefectOperation):
    """Cancel a defect's closure."""

    type: Literal["reopen"]

    def compute_values(self, session: ReviewSession) -> Values:
        """The closure stays in the defect's history."""
        _, defect = self._get_defect(session)
        if not defect.closure:
            raise InputError(f"{defect.id} is not closed.")
        return {("closure", defect.id): None}


class SettleConflict(Operation):
    """Choose one of the events of a conflict."""

    type: Literal["settle"]
    event_ids: list[str]  # of the conflict
    chosen_event_id: str

    def compute_values(self, session: ReviewSession) -> Values:
        """The chosen values are stored again, and so supersede all the others."""
        log = session.register.log
        for conflict in list_conflicts(session.register):
            if {head.event.id for head in conflict.heads} == set(
                self.event_ids
            ) and self.chosen_event_id in self.event_ids:
                changes = log.events[self.chosen_event_id].changes
                return {
                    (field, subject): value for field, subject, value, _ in changes if (field, subject) in conflict.keys
                }
        raise ConflictError("This conflict has been settled.")

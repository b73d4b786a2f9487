"""A defect's string and disc: what the page shows, and the operation by which a reviewer corrects them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from ..report.formatting import format_image_name
from ..report.placement_text import describe_disc, describe_grade, describe_position, describe_string
from ..store.events import Values
from ..store.placements import compute_placements, get_corrections, list_views
from ..utils.errors import InputError
from .defect_operations import DefectOperation, store_box
from .session import ReviewSession

type Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=100)]
type Count = Annotated[int, Field(ge=1, le=999)]


class Corrections(BaseModel):
    """The reviewer's values. An omitted or empty one leaves the measured value in effect."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    string: Name | None = None
    circuit: Name | None = None
    phase: Name | None = None
    side: Name | None = None
    height_m: float | None = None
    disc_number: Count | None = None
    disc_count: Count | None = None
    failed_disc_count: Annotated[int, Field(ge=0, le=999)] | None = None
    view: str | None = None  # an image key


class PlaceDefect(DefectOperation):
    """Replace the corrections of a box's defect."""

    type: Literal["place"]
    corrections: Corrections

    def compute_values(self, session: ReviewSession) -> Values:
        """The values are stored under the ID of the whole defect."""
        (observation, defect), corrections = self._get_defect(session), self.corrections
        last_number = (corrections.disc_number or 1) + (corrections.failed_disc_count or 1) - 1
        if corrections.disc_count and last_number > corrections.disc_count:
            raise InputError(f"The failed discs end at {last_number}, but disc_count is {corrections.disc_count}.")
        if corrections.view and corrections.view not in (item.image_key for item in list_views(defect)):
            raise InputError(f"view must be an image of {defect.id}, got {corrections.view!r}.")
        value = {key: item for key, item in corrections.model_dump().items() if item not in (None, "")}
        return store_box(session, observation) | {("placement", defect.id): value or None}


def describe_placement(session: ReviewSession, image_key: str, box_id: str) -> dict[str, Any]:
    """Return the statements of the work order, the corrections, and the views that the reviewer can choose."""
    register = session.register
    defect = register.get_defect(session.get_observation(image_key, box_id).box)
    others = [
        other for other in register.list_tower_defects(defect.tower) if other.status == "open" and other.id != defect.id
    ]
    placement = compute_placements(register, [defect, *others])[defect.id]
    view_count = max(defect.association["view_count"], defect.observation_count) if defect.association else 0
    lines = [
        f"{describe_string(defect, placement)}. {describe_disc(placement)}.",
        describe_position(defect),
        view_count and f"Detected in {defect.observation_count} of {view_count} views.",
        describe_grade(placement, register.grading_rule.name),
    ]
    return dict(
        lines=list(filter(None, lines)),
        corrections=get_corrections(register, defect),
        revision=session.revision,
        views=[(item.image_key, format_image_name(item.image)) for item in list_views(defect)],
    )

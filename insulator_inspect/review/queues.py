"""The queue: the items that match the page's filters, in the order in which they are reviewed."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ..store.progress import get_review_state
from ..store.questions import list_question_items
from ..structures.defects import PRIORITIES
from ..structures.results import ReviewedBox, State, get_defects
from .session import ReviewSession

type QueueItem = tuple[str, str | None]  # an image key, and a box ID unless the item is the whole image


class QueueFilter(BaseModel):
    """The page's filters. An empty string selects everything, with two exceptions.

    An empty ``label`` selects the defects. An empty ``tower`` selects what is at no tower, and None every tower.
    """

    view: Literal["detections", "images", "register", "questions"] = "detections"
    tower: str | None = None
    label: str = ""
    state: Literal["", "unreviewed", "confirmed", "dismissed"] = ""
    image_state: Literal["", "no_detection", "unjudged", "not_checked", "fully_checked"] = ""
    status: Literal["", "open", "repaired", "mistake"] = ""
    min_score: Annotated[float, Field(ge=0, le=1)] = 0

    def matches_tower(self, name: str | None) -> bool:
        """Return whether the filter selects the tower ``name``, which is None for no tower."""
        return self.tower in (None, name or "")


def round_score(box: ReviewedBox) -> float | None:
    """Return the score as it is displayed, which is also the value that is filtered."""
    return None if box["score"] is None else round(box["score"], 2)


def rank_likelihood(session: ReviewSession, box: ReviewedBox) -> tuple[bool, float]:
    """Return a key that sorts the most likely box first. A defect with poses has its mean score over its views."""
    is_off_insulator = box["state"] == "unreviewed" and not box.get("is_counted", True)
    if box["role"] == "defect" and (association := session.register.get_defect(box).association):
        return is_off_insulator, -association["score"]
    return is_off_insulator, -(1 if box["score"] is None else box["score"])


def _iterate_detections(session: ReviewSession, query: QueueFilter) -> Iterator[tuple[str, ReviewedBox, State | None]]:
    """Yield each defect's best box in this report, or each box of another role, with its image key and state."""
    register = session.register
    if session.roles.get(query.label, "defect") == "defect":
        for defect in register.defects.values():
            item = defect.current_observation
            if item and query.label in ("", defect.label) and query.matches_tower(defect.tower):
                yield item.image_key, item.box, get_review_state(defect)
        return
    for key in (key for key in register.boxes.images if query.matches_tower(register.get_tower_name(key))):
        yield from ((key, box, box["state"]) for box in register.boxes.list_boxes(key) if box["label"] == query.label)


def _list_detections(session: ReviewSession, query: QueueFilter) -> list[QueueItem]:
    boxes = [
        (image_key, box)
        for image_key, box, state in _iterate_detections(session, query)
        if query.state in ("", state) and ((score := round_score(box)) is None or score >= query.min_score)
    ]
    boxes.sort(key=lambda pair: rank_likelihood(session, pair[1]))
    return [(image_key, box["id"]) for image_key, box in boxes]


def _list_images(session: ReviewSession, query: QueueFilter) -> list[QueueItem]:
    items: list[QueueItem] = []
    for image_key, image in session.register.boxes.images.items():
        tower, count_names = session.progress.get_image_counts(image_key)
        has_state = (
            not get_defects(image) if query.image_state == "no_detection" else query.image_state in ("", *count_names)
        )
        if has_state and query.matches_tower(tower):
            items.append((image_key, None))
    return items


def _list_register(session: ReviewSession, query: QueueFilter) -> list[QueueItem]:
    defects = [
        defect
        for defect in session.register.defects.values()
        if defect.state == "confirmed" and query.status in ("", defect.status) and query.matches_tower(defect.tower)
    ]
    defects.sort(key=lambda defect: ((*PRIORITIES, None).index(defect.priority), defect.tower or "", defect.id))
    return [(defect.observations[0].image_key, defect.observations[0].box["id"]) for defect in defects]


def _list_questions(session: ReviewSession, query: QueueFilter) -> list[QueueItem]:
    items = list_question_items(session.register)
    return [item for item in items if query.matches_tower(session.register.get_tower_name(item[0]))]


def list_queue(session: ReviewSession, query: QueueFilter) -> list[QueueItem]:
    """Return the detections with the most likely first, the images, the register's defects, or the questions."""
    views = dict(detections=_list_detections, images=_list_images, register=_list_register, questions=_list_questions)
    return views[query.view](session, query)

"""What the page reads: the queue, an image's boxes, and the candidates for a merge."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..report.comparison import list_earlier_flight_names
from ..report.formatting import describe_closure, describe_model_scope, format_image_name, get_status_style
from ..store.questions import LinkProposer, are_different, list_conflicts, list_question_items
from ..structures.defects import PRIORITIES, Defect, Observation, normalize_defect_id
from ..structures.results import InspectionResult, ReviewedBox, get_defects
from ..utils.errors import InputError
from .history import describe_entry, list_history
from .session import ReviewSession

MAX_LISTED_OBSERVATIONS = 24
MAX_MERGE_CANDIDATES = 200  # compared by appearance: the confirmed defects, and then the most likely

type QueueItem = tuple[str, str | None]  # an image key, and a box ID unless the item is the whole image


class QueueFilter(BaseModel):
    """The page's filters. An empty string selects everything, except that an empty ``label`` selects defects."""

    view: Literal["detections", "images", "register", "questions"] = "detections"
    tower: str = ""
    label: str = ""
    state: Literal["", "unreviewed", "confirmed", "dismissed"] = ""
    image_state: Literal["", "no_detection", "not_checked", "fully_checked"] = ""
    status: Literal["", "open", "repaired", "mistake"] = ""
    min_score: Annotated[float, Field(ge=0, le=1)] = 0


def _round_score(box: ReviewedBox) -> float | None:
    """Return the score as it is displayed, which is also the value that is filtered."""
    return None if box["score"] is None else round(box["score"], 2)


def _rank_likelihood(session: ReviewSession, box: ReviewedBox) -> tuple[bool, float]:
    """A defect with poses has its mean score over all the images that show its location."""
    is_off_insulator = box["state"] == "unreviewed" and not box.get("is_counted", True)
    if box["role"] == "defect" and (association := session.register.get_defect(box).association):
        return is_off_insulator, -association["score"]
    return is_off_insulator, -(1 if box["score"] is None else box["score"])


def _has_image_state(session: ReviewSession, image_key: str, image: InspectionResult, image_state: str) -> bool:
    if image_state in ("", "no_detection"):
        return not image_state or not get_defects(image)
    return session.register.review_image(image_key, image)["is_fully_checked"] == (image_state == "fully_checked")


def _iterate_detections(session: ReviewSession, query: QueueFilter) -> Iterator[tuple[str, ReviewedBox]]:
    """Yield each defect's best box in this report, or each box of another role."""
    register = session.register
    if session.roles.get(query.label, "defect") == "defect":
        defects = register.list_tower_defects(query.tower) if query.tower else register.defects.values()
        for defect in (defect for defect in defects if query.label in ("", defect.label)):
            if item := defect.current_observation:
                yield item.image_key, item.box
        return
    for image_key in (key for key in register.boxes.images if query.tower in ("", register.get_tower_name(key))):
        yield from ((image_key, box) for box in register.boxes.list_boxes(image_key) if box["label"] == query.label)


def list_queue(session: ReviewSession, query: QueueFilter) -> list[QueueItem]:
    """Return the detections with the most likely first, the images, the register's defects, or the questions."""
    register, images = session.register, session.register.boxes.images
    if query.view == "detections":
        boxes = [
            (image_key, box)
            for image_key, box in _iterate_detections(session, query)
            if query.state in ("", box["state"]) and ((score := _round_score(box)) is None or score >= query.min_score)
        ]
        boxes.sort(key=lambda pair: _rank_likelihood(session, pair[1]))
        return [(image_key, box["id"]) for image_key, box in boxes]
    if query.view == "register":
        defects = [
            defect
            for defect in register.defects.values()
            if defect.state == "confirmed" and query.status in ("", defect.status) and query.tower in ("", defect.tower)
        ]
        defects.sort(key=lambda defect: ((*PRIORITIES, None).index(defect.priority), defect.tower or "", defect.id))
        return [(defect.observations[0].image_key, defect.observations[0].box["id"]) for defect in defects]
    items: list[QueueItem] = (
        list_question_items(register)
        if query.view == "questions"
        else [(key, None) for key, image in images.items() if _has_image_state(session, key, image, query.image_state)]
    )
    return [item for item in items if not query.tower or register.get_tower_name(item[0]) == query.tower]


def describe_report(session: ReviewSession) -> dict[str, Any]:
    """Return what the page needs once. Defect classes come first, so that they have the first digit keys."""
    register, classes = session.register, [dict(label=label, role=role) for label, role in session.roles.items()]
    used_towers = {
        *map(register.get_tower_name, register.boxes.images),
        *(defect.tower for defect in register.defects.values()),
    }
    return dict(
        flight=register.flight.name,
        classes=sorted(classes, key=lambda entry: entry["role"] != "defect"),
        towers=[name for name in register.towers.towers if name in used_towers],
        other_towers=[name for name in register.towers.towers if name not in used_towers],
        priorities=PRIORITIES,
        scope=describe_model_scope(register.flight.run["model"]),
        has_comparison=bool(list_earlier_flight_names(register)),
    )


def describe_observation(session: ReviewSession, observation: Observation) -> dict[str, Any]:
    """Return what the page needs to show an observation's crop and to open it."""
    image_key, image, box, _ = observation
    defect = session.register.get_defect(box)
    return dict(
        {key: box.get(key) for key in ("label", "state", "xyxy")},
        image_key=image_key,
        box_id=box["id"],
        name=format_image_name(image),
        has_image="preview" in image,
        flight=session.register.get_flight(image_key).name,
        capture_time=image.get("capture_time"),
        defect_id=defect.id,
        priority=defect.priority,
        comment=defect.comment,
        closure=describe_closure(defect),
    )


def _sample_observations(defect: Defect) -> list[Observation]:
    """A decision covers the associated still images, so every one of those is shown."""
    step = -(-len(defect.observations) // MAX_LISTED_OBSERVATIONS)
    return [item for index, item in enumerate(defect.observations) if index % step == 0 or "frame" not in item.image]


def describe_candidate(session: ReviewSession, observation: Observation) -> dict[str, Any]:
    """Describe an observation, with the other ``views`` of its defect."""
    defect = session.register.get_defect(observation.box)
    others = (item for item in _sample_observations(defect) if item.image_key != observation.image_key)
    views = [describe_observation(session, item) for item in others if item.box["state"] != "dismissed"]
    return dict(describe_observation(session, observation), views=views)


def find_defect(session: ReviewSession, text: str) -> dict[str, Any]:
    """Describe the defect whose ID the reviewer typed."""
    if not (defect := session.register.find_defect(normalize_defect_id(text))):
        raise InputError(f"This report has no defect {text!r}.")
    return describe_candidate(session, defect.observations[0])


def describe_matches(session: ReviewSession, earlier: list[Observation], others: list[Observation]) -> dict[str, Any]:
    """Describe the ranked results of ``list_merge_candidates``, except those that were deleted during the ranking."""

    def is_present(item: Observation) -> bool:
        return session.register.find_defect(item.box["defect_id"]) is not None

    return dict(
        earlier=[describe_candidate(session, item) for item in filter(is_present, earlier)],
        others=[describe_observation(session, item) for item in filter(is_present, others)],
    )


def _describe_defect(session: ReviewSession, defect: Defect, proposer: LinkProposer) -> dict[str, Any]:
    observations = _sample_observations(defect) if len(defect.observations) > 1 else []
    return dict(
        priority=defect.priority,
        comment=defect.comment,
        status=defect.status,
        closure=describe_closure(defect),
        closure_record=defect.closure,
        last_seen=defect.last_seen,
        observation_count=max(defect.observation_count, len(defect.observations)),
        observations=[describe_observation(session, observation) for observation in observations],
        has_link_candidates=next(proposer.iterate_candidates(defect), None) is not None,
        history=list_history(session.register, defect),
    )


def describe_image(session: ReviewSession, image_key: str) -> dict[str, Any]:
    """Return an image's fields and boxes, with the defect of each defect box and the progress of the review."""
    register, result = session.register, session.get_image(image_key)
    review, proposer, boxes = register.review_image(image_key, result), LinkProposer(register), []
    for box in review["boxes"]:
        fields = _describe_defect(session, register.get_defect(box), proposer) if box["role"] == "defect" else {}
        boxes.append({**box, **fields, "score": _round_score(box)})
    defect_ids = {box.get("defect_id") for box in review["boxes"]}
    return dict(
        {key: result.get(key) for key in ("width", "height", "capture_time")},
        key=image_key,
        name=format_image_name(result),
        tower=register.get_tower_name(image_key),
        flight=register.get_flight(image_key).name,
        is_current=image_key in register.boxes.images,
        status=get_status_style(review["status"]).title,
        is_fully_checked=review["is_fully_checked"],
        boxes=boxes,
        conflicts=[
            [describe_entry(register, head, shows_corners=True) for head in conflict.heads]
            for conflict in list_conflicts(register)
            if image_key in conflict.image_keys or not defect_ids.isdisjoint(conflict.defect_ids)
        ],
        revision=session.revision,
        status_counts={status: count for status, count in register.status_counts.items() if count},
    )


def list_merge_candidates(session: ReviewSession, defect: Defect) -> tuple[list[Defect], list[Defect]]:
    """Return the earlier flights' defects that ``defect`` may be, and the other defects of its tower that it can be."""
    register = session.register
    earlier = list(islice(LinkProposer(register).iterate_candidates(defect), MAX_MERGE_CANDIDATES))
    excluded_ids = {defect.id, *(candidate.id for candidate in earlier)}
    others = [
        other
        for other in register.list_tower_defects(defect.tower)
        if other.status in ("open", "repaired", "unreviewed") and other.id not in excluded_ids
    ]
    others.sort(key=lambda other: (other.state != "confirmed", _rank_likelihood(session, other.observations[0].box)))
    candidates = (other for other in others if not are_different(register, defect, other))
    return earlier, list(islice(candidates, MAX_MERGE_CANDIDATES))

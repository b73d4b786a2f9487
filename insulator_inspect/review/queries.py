"""What the page reads about one image or defect: its boxes, its views, and the candidates for a merge."""

from itertools import islice
from typing import Any

from ..report.formatting import describe_closure, format_image_name, get_status_style
from ..store.questions import LinkProposer, are_different, list_conflicts
from ..structures.defects import Defect, Observation, normalize_defect_id
from ..utils.errors import InputError
from .history import describe_entry, list_history
from .queues import rank_likelihood, round_score
from .session import ReviewSession

MAX_LISTED_OBSERVATIONS = 24
MAX_MERGE_CANDIDATES = 200  # compared by appearance: the confirmed defects, and then the most likely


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
        defect_label=defect.label,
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
    flight = session.register.flights[defect.flight_id]
    observations = _sample_observations(defect) if len(defect.observations) > 1 else []
    return dict(
        defect_label=defect.label,
        tower=defect.tower,
        earlier_flight=None if flight.id == session.register.flight.id else flight.name,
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
    """Return an image's fields and boxes, with the defect of each defect box."""
    register, result = session.register, session.get_image(image_key)
    review, proposer, boxes = register.review_image(image_key, result), LinkProposer(register), []
    for box in review["boxes"]:
        fields = _describe_defect(session, register.get_defect(box), proposer) if box["role"] == "defect" else {}
        boxes.append({**box, **fields, "score": round_score(box)})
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
    others.sort(key=lambda other: (other.state != "confirmed", rank_likelihood(session, other.observations[0].box)))
    candidates = (other for other in others if not are_different(register, defect, other))
    return earlier, list(islice(candidates, MAX_MERGE_CANDIDATES))

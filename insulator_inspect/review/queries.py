"""What the page reads: the queue, an image's boxes, and the candidates for a merge."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..defects.decisions import PRIORITIES
from ..defects.grouping import Defect, Observation
from ..report.wording import describe_model_scope, format_image_name, get_status_style
from ..structures.results import ImageReview, ReviewedBox
from .session import ReviewSession

MAX_LISTED_OBSERVATIONS = 24
MAX_MERGE_CANDIDATES = 200  # compared by appearance: the confirmed defects, and then the most likely


class QueueFilter(BaseModel):
    """The page's filters. An empty string selects everything, except that an empty ``label`` selects defects."""

    view: Literal["detections", "images"] = "detections"
    tower: str = ""
    label: str = ""
    state: Literal["", "unreviewed", "confirmed", "dismissed"] = ""
    image_state: Literal["", "no_detection", "not_checked", "fully_checked"] = ""
    min_score: Annotated[float, Field(ge=0, le=1)] = 0


def _round_score(box: ReviewedBox) -> float | None:
    """Return the score as it is displayed, which is also the value that is filtered."""
    return None if box["score"] is None else round(box["score"], 2)


def _rank_likelihood(box: ReviewedBox) -> tuple[bool, float]:
    is_off_insulator = box["state"] == "unreviewed" and not box.get("is_counted", True)
    return is_off_insulator, -(1 if box["score"] is None else box["score"])


def _has_image_state(review: ImageReview, image_state: str) -> bool:
    if image_state == "no_detection":
        return not any(box["role"] == "defect" and box["box_index"] is not None for box in review["boxes"])
    return not image_state or review["is_fully_checked"] == (image_state == "fully_checked")


def list_queue(session: ReviewSession, query: QueueFilter) -> list[tuple[str, str | None]]:
    """Return (image key, box ID) of the detections, the most likely first, or (image key, None) of the images."""
    if query.view == "images":
        return [
            (image_key, None)
            for image_key, result in session.images.items()
            if query.tower in ("", result["tower"]) and _has_image_state(result["review"], query.image_state)
        ]
    entries = [
        entry
        for entry in session.iterate_queue_entries()
        if query.tower in ("", entry.tower)
        and query.state in ("", entry.box["state"])
        and (entry.box["label"] == query.label if query.label else entry.box["role"] == "defect")
        and ((score := _round_score(entry.box)) is None or score >= query.min_score)
    ]
    entries.sort(key=lambda entry: _rank_likelihood(entry.box))
    return [(entry.image_key, entry.box["id"]) for entry in entries]


def describe_report(session: ReviewSession) -> dict[str, Any]:
    """Return what the page needs once. Defect classes come first, so that they have the first digit keys."""
    classes = [dict(label=label, role=role) for label, role in session.roles.items()]
    return dict(
        flight=session.summary["flight"],
        classes=sorted(classes, key=lambda entry: entry["role"] != "defect"),
        towers=[tower["name"] for tower in session.summary["towers"] if tower["photos"]],
        priorities=PRIORITIES,
        scope=describe_model_scope(session.summary["model"]),
        has_comparison="previous" in session.summary,
    )


def describe_observation(observation: Observation) -> dict[str, Any]:
    """Return what the page needs to show an observation's crop and to open it."""
    image_key, image, box = observation
    fields = {key: box[key] for key in ("label", "state", "defect_id", "xyxy")}
    return dict(fields, image_key=image_key, box_id=box["id"], name=format_image_name(image))


def describe_image(session: ReviewSession, image_key: str) -> dict[str, Any]:
    """Return an image's fields and boxes, with the defect of each defect box and the progress of the review."""
    result, boxes = session.get_image(image_key), []
    for box in result["review"]["boxes"]:
        fields: dict[str, Any] = dict(score=_round_score(box))
        if box["role"] == "defect":
            defect = session.get_defect(box["defect_id"])
            fields.update(priority=defect.priority, comment=defect.comment, observation_count=len(defect.observations))
            step = -(-len(defect.observations) // MAX_LISTED_OBSERVATIONS)
            fields["observations"] = [describe_observation(observation) for observation in defect.observations[::step]]
        boxes.append(box | fields)
    return dict(
        {key: result.get(key) for key in ("width", "height", "preview", "tower", "capture_time")},
        key=image_key,
        name=format_image_name(result),
        status=get_status_style(result["review"]["status"]).title,
        is_fully_checked=result["review"]["is_fully_checked"],
        boxes=boxes,
        revision=session.decisions.revision,
        state_counts=dict(session.state_counts),
    )


def list_merge_candidates(session: ReviewSession, defect: Defect) -> list[Defect]:
    """Return the defects of the same tower that are not dismissed and share no image with ``defect``."""
    entries = [
        entry
        for entry in session.iterate_queue_entries()
        if entry.tower == defect.tower and entry.box["role"] == "defect" and entry.box["state"] != "dismissed"
    ]
    entries.sort(key=lambda entry: (entry.box["state"] != "confirmed", _rank_likelihood(entry.box)))
    image_keys, candidates = defect.list_image_keys(), []
    for defect_id in dict.fromkeys(entry.box["defect_id"] for entry in entries):
        candidate = session.get_defect(defect_id)
        if image_keys.isdisjoint(candidate.list_image_keys()):
            candidates.append(candidate)
        if len(candidates) == MAX_MERGE_CANDIDATES:
            break
    return candidates

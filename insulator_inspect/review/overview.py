"""What the page reads about the whole report: its towers, the progress, and the files that were not inspected."""

import heapq
from typing import Any

from ..io.content_id import hash_values
from ..report.comparison import list_earlier_flight_names
from ..report.formatting import describe_model_scope, format_image_name
from ..store.progress import get_review_state
from ..structures.defects import PRIORITIES, Defect
from .queues import QueueFilter, list_queue, rank_likelihood
from .session import ReviewSession

MAX_LISTED_DEFECTS = 100  # of one tower
MAX_PLOTTED_IMAGES = 300
MAX_LISTED_FILES = 100


def describe_report(session: ReviewSession) -> dict[str, Any]:
    """Return what the page needs once. Defect classes come first, so that they have the first digit keys."""
    register, classes = session.register, [dict(label=label, role=role) for label, role in session.roles.items()]
    return dict(
        id=hash_values(register.flight.id, str(session.directory.resolve())),  # copies share the flight's ID
        flight=register.flight.name,
        classes=sorted(classes, key=lambda entry: entry["role"] != "defect"),
        priorities=PRIORITIES,
        scope=describe_model_scope(register.flight.run["model"]),
        has_comparison=bool(list_earlier_flight_names(register)),
    )


def list_towers(session: ReviewSession) -> list[tuple[str, float, float]]:
    """Return the name, latitude and longitude of every tower and site, in the order of the tower list."""
    return [tower[:3] for tower in session.register.towers.towers.values()]


def describe_progress(session: ReviewSession, after_version: int) -> dict[str, Any]:
    """Return the totals, and the counts of the towers that changed after the ``version`` of an earlier response."""
    tower_counts, version = session.progress.list_tower_counts(after_version)
    return dict(
        revision=session.revision,
        version=version,
        totals=session.progress.get_totals(),
        towers=[(name or "", counts) for name, counts in tower_counts.items()],
    )


def _summarize_defect(defect: Defect) -> dict[str, Any]:
    image_key, image, box, _ = defect.current_observation or defect.observations[0]
    return dict(
        defect_id=defect.id,
        image_key=image_key,
        box_id=box["id"],
        xyxy=box["xyxy"],
        has_image="preview" in image,
        label=defect.label,
        status="unreviewed" if get_review_state(defect) == "unreviewed" else defect.status,
        priority=defect.priority,
        observation_count=defect.observation_count,
        position=defect.position and defect.position[:2],
    )


def describe_tower_defects(session: ReviewSession, name: str) -> dict[str, Any]:
    """Return a tower's most likely defects, except the dismissed ones. An empty ``name`` stands for no tower."""
    defects = [item for item in session.register.list_tower_defects(name or None) if item.status != "dismissed"]
    listed_defects = heapq.nsmallest(
        MAX_LISTED_DEFECTS,
        defects,
        key=lambda defect: (rank_likelihood(session, defect.observations[0].box)[1], defect.id),
    )
    return dict(defects=list(map(_summarize_defect, listed_defects)), omitted_count=len(defects) - len(listed_defects))


def list_image_positions(session: ReviewSession, query: QueueFilter) -> list[tuple[str, float, float]]:
    """Return the key, latitude and longitude of a sample of the images that ``query`` selects."""
    keys = [key for key, _ in list_queue(session, query)]
    images = ((key, session.register.boxes.images[key]) for key in keys[:: len(keys) // MAX_PLOTTED_IMAGES + 1])
    return [(key, image["latitude"], image["longitude"]) for key, image in images if "latitude" in image]


def describe_uninspected_files(session: ReviewSession, query: QueueFilter) -> dict[str, Any]:
    """Return the name and the reason of each file or span that was not inspected, the unreadable ones first."""
    results = [result for result in session.register.uninspected_results if query.matches_tower(result["tower"])]
    results.sort(key=lambda result: result["status"] != "unreadable")
    files = [(format_image_name(result), result.get("error", "")) for result in results[:MAX_LISTED_FILES]]
    return dict(files=files, omitted_count=len(results) - len(files))

"""The register: every defect of a report, computed from its events. No other module decides a defect's state."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from ..geometry.poses import View, triangulate_views
from ..geometry.towers import TowerIndex
from ..structures.defects import PRIORITIES, Closure, Defect, DefectStatus, Observation, get_image_key
from ..structures.poses import Position
from ..structures.results import (
    FORMAT_VERSION,
    STATES,
    ImageReview,
    InspectionResult,
    ReviewedBox,
    TowerFields,
    get_defects,
    omit_keys,
)
from ..structures.towers import Tower, parse_tower
from .database import Store
from .events import Entry, Event, EventLog, Field, Key, get_current_time, has_conflict
from .observations import ImageKeys, ObservationIndex
from .resolution import resolve_boxes, resolve_status
from .schema import Capture

DEFECT_FIELDS: tuple[Field, ...] = (
    "priority",
    "comment",
    "closure",
    "merged_into",
    "placement",
)  # their subjects are defect IDs
_OMITTED_KEYS = ("tower", "tower_distance_m", "tracks", "thresholds")  # from a capture


class FlightInfo(NamedTuple):
    """A flight that the register knows. Tuples of this type sort from the earliest flight to the latest."""

    is_current_or_later: bool  # False for one that was given as --previous, whatever its camera's clock says
    time: str  # of its first image, or else of its report
    id: str
    name: str


def is_previous_flight(entry: Entry, flight_id: str) -> bool:
    """Return whether an import is of a report that was given as --previous to the report of ``flight_id``."""
    return entry.change.value["is_previous"] and entry.change.value["into_flight_id"] == flight_id


def _rank_observation(observation: Observation) -> tuple[Any, ...]:
    box = observation.box
    quality = math.dist(box["xyxy"][:2], box["xyxy"][2:]) if box["state"] == "confirmed" else box["score"] or 0
    flags = not box["is_counted"], "preview" not in observation.image, box["is_propagated"]
    return (
        STATES.index(box["state"]),
        *flags,
        -quality,
        observation.image.get("frame", 0),
        observation.image_key,
        box["id"],
    )


def is_captured_after(observation: Observation, date: str, default: bool) -> bool:
    """Return whether an image is of a later day than ``date``, or ``default`` if it is of that day or has no time."""
    capture_date = observation.image.get("capture_time", date)[:10]
    return default if capture_date == date else capture_date > date


def _contradicts_closure(observation: Observation, closure: Closure) -> bool:
    if observation.box["state"] == "dismissed" or observation.box["defect_id"] in closure["covered_ids"]:
        return False
    return closure["reason"] == "mistake" or is_captured_after(observation, closure["date"], default=True)


class Register:
    """The state of a report in memory. It is not thread-safe.

    Args:
        store: It is only read, and only during construction.
        keeps_all_images: Whether ``boxes.images`` also holds the images that have neither a defect nor a decision.

    Attributes:
        defects: Every defect by ID, including unreviewed and dismissed detections.
        status_counts: The number of defects of each status.
        imports: The imports that are in effect, including those of imported reports.
        previous_imports: Those that gave this report a --previous one.
        earlier_event_ids: The events that came with those.
        conflict_keys: The keys whose heads disagree.
        uninspected_results: With ``keeps_all_images``, those of the files and spans that have no image.
    """

    def __init__(self, store: Store, keeps_all_images: bool = False) -> None:
        self.flight, self.log, self.captures = store.read_flight(), EventLog(store.read_events()), store.read_captures()
        self.roles: dict[str, str] = self.flight.run["model"]["roles"]
        self.grading_rule = store.read_grading_rule()
        self.imports = self.log.list_imports()
        self.previous_imports = [entry for entry in self.imports if is_previous_flight(entry, self.flight.id)]
        self.earlier_event_ids = self.log.find_reachable_ids(
            (entry.event.id for entry in self.previous_imports), self.flight.id
        )
        self.towers = TowerIndex(store.read_towers(), self.flight.tower_radius_m)
        self._assignments: list[tuple[str | None, float | None]] = []
        self.uninspected_results: list[InspectionResult] = []

        references = self._list_tower_references()
        for tower in (tower for tower, is_own in references if tower.listed and not is_own):
            self.towers.adopt_tower(tower)  # before the images, which may have been inspected without a tower list
        images = self._load_images(store, keeps_all_images)
        for tower, _ in references:
            self.towers.adopt_tower(tower)
        self.flights = self._list_flights(store)
        self.boxes = ObservationIndex(self.log, images, self.captures, "insulator" in self.roles.values())

        self.defects: dict[str, Defect] = {}
        self.status_counts = Counter[DefectStatus]()
        self.conflict_keys: dict[Key, None] = {}
        self._tower_defects: dict[str | None, dict[str, Defect]] = defaultdict(dict)
        self._parent_ids: dict[str, str] = {}
        self._child_ids: dict[str, set[str]] = defaultdict(set)
        for defect_id in self.log.list_subjects("merged_into"):
            self._load_parent(defect_id)
        self._update_defects(self.boxes.list_defect_ids())
        self._update_conflicts(self.log.list_contested_keys())

    def _list_tower_references(self) -> list[tuple[Tower, bool]]:
        """Return the towers that the register recorded, the latest first, and whether this flight recorded each."""
        references = []
        for image_key, capture in self.captures.items():
            if capture.tower and self.log.has_image(image_key):
                references.append((capture.revised, capture.tower, capture.flight_id == self.flight.id))
        for _, change in self.imports:
            towers = (parse_tower(entry["tower"]) for entry in change.value["inspected_towers"] if entry["tower"])
            references += [(change.value["created"], tower, change.subject == self.flight.id) for tower in towers]
        for event, change in self.log.iterate_history("tower", self.log.list_subjects("tower")):
            references += [(event.time, parse_tower(change.value), True)] if change.value else []
        return [(tower, is_own) for _, tower, is_own in sorted(references, reverse=True)]

    def _load_images(self, store: Store, keeps_all_images: bool) -> dict[str, InspectionResult]:
        images = {}
        for result in store.iterate_images():
            assignment = self.towers.assign_tower(result, f"{self.flight.name}/{result['path']}")
            self._assignments.append(assignment)
            image_key = get_image_key(result) if "preview" in result else ""
            if image_key and (keeps_all_images or get_defects(result) or self.log.has_image(image_key)):
                result["tower"], result["tower_distance_m"] = assignment
                images[image_key] = result
            elif keeps_all_images:
                self.uninspected_results.append(result | {"tower": assignment[0]})
        return images

    def _list_flights(self, store: Store) -> dict[str, FlightInfo]:
        flights = {}
        for event, (_, flight_id, value, _) in sorted(
            self.imports, key=lambda entry: entry.event.id in self.earlier_event_ids
        ):
            time = value["start_time"] or value["created"]
            flights[flight_id] = FlightInfo(event.id not in self.earlier_event_ids, time, flight_id, value["flight"])
        start_time = store.read_time_range()[0] if flights else None  # it only orders the flights
        flights[self.flight.id] = FlightInfo(True, start_time or self.flight.created, self.flight.id, self.flight.name)
        return flights

    def get_flight(self, image_key: str) -> FlightInfo:
        """Return the flight in which an image was captured."""
        capture = self.captures.get(image_key)
        return self.flights.get(capture.flight_id if capture else "") or self.flights[self.flight.id]

    def get_last_flight(self, defect: Defect) -> FlightInfo:
        """Return the latest flight in which ``defect`` has a box of its own state."""
        return max(self.get_flight(item.image_key) for item in defect.observations if item.box["state"] == defect.state)

    def get_tower_name(self, image_key: str) -> str | None:
        """Return the tower to which a reviewer moved an image, or else the one that its position gives."""
        if self.log.has_image(image_key) and (
            tower := next(filter(None, self.log.get_values("tower", image_key)), None)
        ):
            return self.towers.adopt_tower(parse_tower(tower)).name
        return self._get_assigned_tower_name(image_key)

    def _get_assigned_tower_name(self, image_key: str) -> str | None:
        if image_key in self.boxes.images:
            return self.boxes.images[image_key]["tower"]
        capture = self.captures.get(image_key)
        return self.towers.adopt_tower(capture.tower).name if capture and capture.tower else None

    def _load_parent(self, defect_id: str) -> None:
        """A merge has no effect while it is in conflict, or if its target came from an import that was revoked."""
        if defect_id in self._parent_ids:
            self._child_ids[self._parent_ids.pop(defect_id)].remove(defect_id)
        parent_ids = set(self.log.get_values("merged_into", defect_id))
        if len(parent_ids) == 1 and (parent_id := parent_ids.pop()) in self.boxes.recorded_ids:
            self._parent_ids[defect_id] = parent_id
            self._child_ids[parent_id].add(defect_id)

    def get_parent_id(self, defect_id: str) -> str | None:
        """Return the ID into which ``defect_id`` was merged."""
        return self._parent_ids.get(defect_id)

    def get_root_id(self, defect_id: str) -> str:
        """Return the ID of the defect that ``defect_id`` is a member of."""
        if defect_id not in self._parent_ids:
            return defect_id
        path: list[str] = []
        while defect_id in self._parent_ids:
            if defect_id in path:  # two copies of a report merged the same defects in opposite directions
                return min(path[path.index(defect_id) :])
            path.append(defect_id)
            defect_id = self._parent_ids[defect_id]
        return defect_id

    def find_defect(self, defect_id: str) -> Defect | None:
        """Return the defect that has ``defect_id`` as its ID or as an alias."""
        return self.defects.get(self.get_root_id(defect_id))

    def get_defect(self, box: ReviewedBox) -> Defect:
        """Return the defect of a defect box."""
        return self.defects[self.get_root_id(box["defect_id"])]

    def list_tower_defects(self, tower_name: str | None) -> Iterable[Defect]:
        """Return the defects of one tower, or those that are at none."""
        return self._tower_defects[tower_name].values()

    def _iterate_image_keys(self, defect: Defect) -> Iterator[ImageKeys]:
        yield {item.image_key for item in defect.observations if item.box["state"] != "dismissed"}, ()
        for member_id in defect.member_ids:
            yield from self.boxes.iterate_tracked_keys(member_id)

    def have_common_image(self, first: Defect, second: Defect) -> bool:
        """Return whether one image has a box of each defect. The time is that of a pass over the shorter track."""
        pairs = product(self._iterate_image_keys(first), self._iterate_image_keys(second))
        return any(
            key not in excluded_keys and key not in other_excluded_keys
            for (keys, excluded_keys), (other_keys, other_excluded_keys) in pairs
            for key in min(keys, other_keys, key=len)
            if key in keys and key in other_keys
        )

    def _get_closure(self, member_ids: Sequence[str]) -> Closure | None:
        """Return None while the closures conflict, so that the defect stays open."""
        closures = self.log.get_values("closure", *member_ids)
        if not closures or None in closures:
            return None
        if len(closures) > 1 and any(has_conflict(self.log.get_heads("closure", [id_])) for id_ in member_ids):
            return None
        covered_ids = sorted({covered_id for closure in closures for covered_id in closure["covered_ids"]})
        return max(closures, key=lambda closure: closure["date"]) | {"covered_ids": covered_ids}

    def _locate_observations(self, observations: Sequence[Observation]) -> Position | None:
        """The poses of two flights have different GPS biases, so only those of one flight are triangulated."""
        views = defaultdict[FlightInfo, list[View]](list)
        for item in observations:
            if "pose" in item.image and item.box["state"] != "dismissed":
                views[self.get_flight(item.image_key)].append((item.image, item.box["xyxy"]))
        return next(filter(None, (triangulate_views(views[flight]) for flight in sorted(views, reverse=True))), None)

    def _create_defect(self, root_id: str) -> Defect | None:
        if detection := self.boxes.get_untouched_detection(root_id):  # most of a large report, so it is kept quick
            tower, flight_id = self.get_tower_name(detection.image_key), self.get_flight(detection.image_key).id
            return Defect(root_id, [root_id], [detection], 1, "unreviewed", detection.box["label"], tower, flight_id)
        member_ids, observations, count = [root_id], list[Observation](), 0
        for member_id in member_ids:  # it grows during the loop
            member_ids += sorted(self._child_ids.get(member_id, set()) - {root_id})
            member_observations, omitted_count = self.boxes.list_observations(member_id)
            observations += sorted(member_observations, key=_rank_observation)
            count += omitted_count + sum(item.box["state"] != "dismissed" for item in member_observations)
        if not observations:
            return None
        # The class and the tower are those of the defect into which the others were merged.
        by_member = sorted(observations, key=lambda item: STATES.index(item.box["state"]))
        tower = next(filter(None, (self.get_tower_name(item.image_key) for item in by_member)), None)
        observations.sort(key=_rank_observation)
        position = self._locate_observations(observations)
        if position and not any(self.log.get_values("tower", *(item.image_key for item in observations))):
            tower = self.towers.find_nearest_name(position.latitude, position.longitude) or tower
        state = observations[0].box["state"]
        status: DefectStatus = "open" if state == "confirmed" else state
        closure = self._get_closure(member_ids) if status == "open" else None
        if closure and not any(_contradicts_closure(item, closure) for item in observations):
            status = closure["reason"]
        priorities = self.log.get_values("priority", *member_ids)
        return Defect(
            id=root_id,
            member_ids=member_ids,
            observations=observations,
            observation_count=count,
            status=status,
            label=by_member[0].box["label"],
            tower=tower,
            flight_id=min(self.get_flight(item.image_key) for item in observations).id,
            priority=next((priority for priority in PRIORITIES if priority in priorities), None),
            comment="\n".join(dict.fromkeys(filter(None, self.log.get_values("comment", *member_ids)))),
            closure=closure,
            position=position,
        )

    def _update_defects(self, defect_ids: Iterable[str]) -> list[str]:
        """Compute the defects of ``defect_ids`` again, and return their IDs. Each keeps its index in ``defects``."""
        ids = list(defect_ids)
        updated_ids = list(dict.fromkeys([*ids, *map(self.get_root_id, ids)]))
        for defect_id in updated_ids:
            defect = self._create_defect(defect_id) if self.get_root_id(defect_id) == defect_id else None
            if old_defect := self.defects.get(defect_id):
                self.status_counts[old_defect.status] -= 1
                del self._tower_defects[old_defect.tower][defect_id]
            if defect:
                self.defects[defect_id] = self._tower_defects[defect.tower][defect_id] = defect
                self.status_counts[defect.status] += 1
            elif old_defect:
                del self.defects[defect_id]
        return updated_ids

    def _update_conflicts(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.conflict_keys.pop(key, None)
            if has_conflict(self.log.get_heads(key[0], [key[1]])):
                self.conflict_keys[key] = None

    def apply_event(self, event: Event) -> list[str]:
        """Update the state for a stored event, and return the IDs of the defects that it may have changed or removed.

        An import, or its revocation, needs a new ``Register``.
        """
        keys = self.log.append_event(event)
        defect_ids = self.boxes.reload_boxes([subject for field, subject in keys if field == "box"])
        for field, subject in keys:
            if field == "tower":
                defect_ids.update(self.boxes.list_defect_ids(subject))
            elif field in DEFECT_FIELDS:
                defect_ids.update((subject, self.get_root_id(subject)))
        for field, subject in keys:
            if field == "merged_into":
                self._load_parent(subject)
        self._update_conflicts(keys)
        return self._update_defects(sorted(defect_ids))

    def create_capture(self, image_key: str) -> Capture | None:
        """Return the record of an image that the store should have, or None if it has that one already."""
        old, tower_name = self.captures.get(image_key), self._get_assigned_tower_name(image_key)
        if old is None and image_key not in self.boxes.images:
            return None
        tower = self.towers.towers[tower_name] if tower_name else None
        if old and image_key not in self.boxes.images and tower_name in self.towers.adopted_names:
            tower = old.tower
        result = omit_keys(self.boxes.get_image(image_key), _OMITTED_KEYS)
        capture = Capture(self.get_flight(image_key).id, get_current_time(), tower, result)
        return None if old and old[2:] == capture[2:] else capture

    def review_image(self, image_key: str, result: InspectionResult) -> ImageReview:
        """Return the ``review`` entry of an image. Each defect box has the ID of its whole defect."""
        has_insulator_class = self.boxes.has_insulator_class
        if image_key in self.boxes.images or self.log.has_image(image_key):
            boxes = [self._apply_defect(box) for box in self.boxes.list_boxes(image_key)]
        else:
            boxes = resolve_boxes(result, {}, has_insulator_class)
        annotations = self.boxes.annotations.get(image_key, {})
        marks = self.log.get_values("fully_checked", image_key)
        # Another inspection may have added boxes that the reviewer never saw.
        is_checked = (
            bool(marks)
            and all(marks)
            and all(box["id"] in annotations and box["state"] != "unreviewed" for box in boxes)
        )
        status = resolve_status(result, boxes, is_checked, has_insulator_class)
        has_decisions = any(marks) or bool(annotations) or any(box["is_propagated"] for box in boxes)
        return ImageReview(status=status, is_fully_checked=is_checked, has_decisions=has_decisions, boxes=boxes)

    def _apply_defect(self, box: ReviewedBox) -> ReviewedBox:
        if box["role"] != "defect":
            return box
        defect = self.get_defect(box)
        box = box | {"defect_id": defect.id}
        if defect.status == "mistake":  # as propagated, it is neither a label nor a hard negative
            box.update({"state": "dismissed", "is_propagated": True, "is_counted": False})
        return box

    def iterate_results(self, store: Store) -> Iterator[InspectionResult]:
        """Yield the lines of detections.jsonl. The results in ``store`` must not have changed since construction."""
        for result, (name, distance_m) in zip(store.iterate_images(), self._assignments, strict=True):
            image_key = get_image_key(result) if "preview" in result else ""
            if image_key in self.boxes.images and (moved_name := self.get_tower_name(image_key)) != name:
                name, distance_m = moved_name, None
            fields = TowerFields(tower=name, tower_distance_m=distance_m)
            if name and (attributes := self.towers.towers[name].attributes):
                fields["tower_attributes"] = dict(attributes)
            review = self.review_image(image_key, result)
            yield {**result, **fields, "format_version": FORMAT_VERSION, "review": review}

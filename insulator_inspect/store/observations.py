"""The boxes of a report's images, indexed by defect ID and kept consistent with the event log.

A decision about a video track is stored for a bounded sample of its frames. The other frames inherit it when they are
read, so that no decision takes longer in a longer video.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from ..structures.defects import Annotation, Observation, create_defect_id
from ..structures.results import STATES, InspectionResult, ReviewedBox, get_defects
from .events import EventLog
from .resolution import resolve_boxes
from .schema import Capture

MAX_SAMPLED_FRAMES = 16
SNAPSHOT_KEY_PREFIX = "snapshot-"  # of the stand-in image of a defect from a migrated previous_flight.json

type ImageKeys = tuple[Set[str], Container[str]]  # the keys in the first that are not in the second


@dataclass(slots=True)
class _Track:
    """The detections of one object in one file. Each defect detection of a still image is a track of its own."""

    id: str  # the defect ID, unless an annotation or an association has another
    box_indices: dict[str, int] = field(default_factory=dict)  # by image key, in time order
    sampled_keys: list[str] = field(default_factory=list)
    annotations: dict[str, Annotation] = field(default_factory=dict)  # by image key
    associated_id: str | None = None  # the defect ID that geometry gave it
    inherited: Annotation | None = None  # what applies to the detections that have no annotation

    @property
    def defect_id(self) -> str:
        return (self.inherited and self.inherited["defect_id"]) or self.associated_id or self.id


def create_placeholder_result(name: str = "(image no longer in the report)") -> InspectionResult:
    """Stand in for an image of which there is no record."""
    return InspectionResult(path=name, status="defect", width=None, height=None, boxes=[])


def _rank_annotation(annotation: Annotation | None) -> tuple[bool, bool, int]:
    """In a conflict, the value that keeps a defect on the repair list sorts first."""
    if annotation is None:
        return True, True, 0
    is_open_defect = annotation["state"] == "confirmed" and annotation["role"] == "defect"
    return not is_open_defect, annotation["state"] == "unreviewed", STATES.index(annotation["state"])


class ObservationIndex:
    """Resolves boxes up to their own defect IDs. Merges and closures are the concern of ``Register``.

    Attributes:
        images: The report's images that have a defect detection or a decision, or all of them, by key.
        annotations: The current annotations, by image key and box ID.
        recorded_ids: For each defect ID that an event has stored, whether it was decided in a real image.
    """

    def __init__(
        self,
        log: EventLog,
        images: dict[str, InspectionResult],
        captures: Mapping[str, Capture],
        has_insulator_class: bool,
    ) -> None:
        self.images, self.has_insulator_class = images, has_insulator_class
        self.annotations: dict[str, dict[str, Annotation]] = defaultdict(dict)
        self.recorded_ids: dict[str, bool] = {}
        self._log, self._captures = log, captures
        self._boxes: dict[str, dict[str, ReviewedBox]] = {}
        self._box_tracks: dict[str, dict[int, _Track]] = {}  # by image key and box index
        self._annotated_boxes: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)  # by defect ID
        self._tracks: dict[str, dict[str, _Track]] = defaultdict(dict)  # by defect ID and track ID
        for subject in log.list_subjects("box"):
            self._load_annotation(subject)
        self._create_tracks()

    def _load_annotation(self, subject: str) -> list[str]:
        """Read a box's annotation from the log, and return the defect IDs that it had and has."""
        image_key, _, box_id = subject.partition("/")
        annotations = self.annotations[image_key]
        old, new = (
            annotations.get(box_id),
            min(self._log.get_values("box", subject), key=_rank_annotation, default=None),
        )
        if old and old["defect_id"]:
            del self._annotated_boxes[old["defect_id"]][image_key, box_id]
        if new:
            annotations[box_id] = new
        else:
            annotations.pop(box_id, None)
        if new and new["defect_id"]:
            self._annotated_boxes[new["defect_id"]][image_key, box_id] = None
        for event, (_, _, value, _) in self._log.iterate_history("box", [subject], includes_undone=True):
            if value and (defect_id := value["defect_id"]):
                is_decided = value["state"] != "unreviewed" and self._log.is_active(event.id)
                is_decided &= not image_key.startswith(SNAPSHOT_KEY_PREFIX)
                self.recorded_ids[defect_id] = self.recorded_ids.get(defect_id, False) or is_decided
        return [value["defect_id"] for value in (old, new) if value and value["defect_id"]]

    def _create_tracks(self) -> None:
        tracks: dict[tuple[Any, ...], _Track] = {}
        for image_key, image in self.images.items():
            if not get_defects(image):
                continue
            box_tracks = self._box_tracks[image_key] = {}
            for box in self._get_own_boxes(image_key).values():
                if (index := box["box_index"]) is None or image["boxes"][index]["role"] != "defect":
                    continue
                number = image["tracks"][index] if "tracks" in image else None
                track_key = (image_key, index) if number is None else (image["path"], number)
                if track_key not in tracks:
                    tracks[track_key] = _Track(create_defect_id(f"{image_key} {box['id']}"))
                box_tracks[index] = tracks[track_key]
                box_tracks[index].box_indices[image_key] = index
                if association := image["boxes"][index].get("association"):
                    box_tracks[index].associated_id = association["defect_id"]
            if image_key in self.annotations:
                self._attach_annotations(image_key)
        for track in tracks.values():
            track.sampled_keys = keys = list(track.box_indices)
            if len(keys) > MAX_SAMPLED_FRAMES:
                best_key = max(keys, key=lambda key: self.images[key]["boxes"][track.box_indices[key]]["score"])
                indices = (step * (len(keys) - 1) // (MAX_SAMPLED_FRAMES - 1) for step in range(MAX_SAMPLED_FRAMES))
                posed_keys = [key for key in keys if "pose" in self.images[key]]  # these give the track's position
                posed_keys = posed_keys[:: len(posed_keys) // MAX_SAMPLED_FRAMES + 1]
                track.sampled_keys = list(dict.fromkeys([*(keys[index] for index in indices), best_key, *posed_keys]))
            self._tracks[track.defect_id][track.id] = track
            if track.annotations:
                self._index_track(track)

    def _attach_annotations(self, image_key: str) -> None:
        box_tracks, annotations = self._box_tracks.get(image_key, {}), self.annotations.get(image_key, {})
        for box in self._get_own_boxes(image_key).values() if box_tracks else ():
            if track := box_tracks.get(-1 if box["box_index"] is None else box["box_index"]):
                track.annotations.pop(image_key, None)
                if box["id"] in annotations:
                    track.annotations[image_key] = annotations[box["id"]]

    def _index_track(self, track: _Track) -> None:
        """A propagated annotation is about the whole track, so it is preferred to one about a single frame."""
        self._tracks[track.defect_id].pop(track.id, None)
        track.inherited = min(
            (value for value in track.annotations.values() if value["role"] == "defect"),
            key=lambda value: (
                not value["is_propagated"],
                STATES.index(value["state"]),
                value["defect_id"],
                value["label"],
            ),
            default=None,
        )
        self._tracks[track.defect_id][track.id] = track

    def reload_boxes(self, subjects: Iterable[str]) -> set[str]:
        """Apply the log's values for the box ``subjects``, and return the defect IDs that may have changed."""
        defect_ids, tracks = set[str](), dict[str, _Track]()
        image_keys = {subject.partition("/")[0]: None for subject in subjects}
        for subject in subjects:
            defect_ids.update(self._load_annotation(subject))
        for image_key in image_keys:
            self._boxes.pop(image_key, None)
            self._attach_annotations(image_key)
            tracks |= {track.id: track for track in self._box_tracks.get(image_key, {}).values()}
            defect_ids.update(self.list_defect_ids(image_key))
        for track in tracks.values():
            self._index_track(track)
            defect_ids.add(track.defect_id)
        return defect_ids

    def list_defect_ids(self, image_key: str | None = None) -> list[str]:
        """Return the own defect IDs of the boxes of one image, or of all images."""
        if image_key is None:
            return list(self._tracks | self._annotated_boxes)  # in the order of the files, except for drawn boxes
        annotated_ids = (value["defect_id"] for value in self.annotations.get(image_key, {}).values())
        return [
            *filter(None, annotated_ids),
            *(track.defect_id for track in self._box_tracks.get(image_key, {}).values()),
        ]

    def get_image(self, image_key: str) -> InspectionResult:
        """Return an image of this report, or else the record of an earlier one, or else a placeholder."""
        if image_key in self.images:
            return self.images[image_key]
        return self._captures[image_key].result if image_key in self._captures else create_placeholder_result()

    def _get_own_boxes(self, image_key: str) -> dict[str, ReviewedBox]:
        if image_key not in self._boxes:
            annotations = self.annotations.get(image_key, {})
            boxes = resolve_boxes(self.get_image(image_key), annotations, self.has_insulator_class)
            # Of an image that is not in the report, only the confirmed boxes remain.
            self._boxes[image_key] = {
                box["id"]: box for box in boxes if image_key in self.images or box["state"] == "confirmed"
            }
        return self._boxes[image_key]

    def _apply_track(self, image_key: str, box: ReviewedBox) -> ReviewedBox:
        if box.get("defect_id") != "" or box["box_index"] is None:
            return box
        track = self._box_tracks[image_key][box["box_index"]]
        box = box | {"defect_id": track.defect_id}
        if track.inherited and (state := track.inherited["state"]) != "unreviewed":
            box.update(
                {
                    "state": state,
                    "label": track.inherited["label"],
                    "is_propagated": True,
                    "is_counted": state == "confirmed",
                }
            )
        return box

    def list_boxes(self, image_key: str) -> list[ReviewedBox]:
        """Return the boxes of an image. The caller must not modify them."""
        return [self._apply_track(image_key, box) for box in self._get_own_boxes(image_key).values()]

    def _get_track_box(self, track: _Track, image_key: str) -> Observation:
        box = list(self._get_own_boxes(image_key).values())[track.box_indices[image_key]]
        return Observation(image_key, self.images[image_key], self._apply_track(image_key, box), True)

    def get_untouched_detection(self, defect_id: str) -> Observation | None:
        """Return the only box of ``defect_id``, if it has one box and no event has stored that ID."""
        tracks = self._tracks.get(defect_id, {})
        track = tracks.get(defect_id) if len(tracks) == 1 else None
        if not track or len(track.box_indices) > 1 or track.annotations or defect_id in self.recorded_ids:
            return None
        return self._get_track_box(track, track.sampled_keys[0])

    def list_observations(self, defect_id: str) -> tuple[list[Observation], int]:
        """Return the boxes whose own ID is ``defect_id``, and the number of track frames that are not listed."""
        observations, omitted_count = [], 0
        for image_key, box_id in self._annotated_boxes.get(defect_id, ()):
            box = self._get_own_boxes(image_key).get(box_id)
            is_replaced = image_key.startswith(SNAPSHOT_KEY_PREFIX) and self.recorded_ids[defect_id]
            if box and box["role"] == "defect" and not is_replaced:
                observations.append(Observation(image_key, self.get_image(image_key), box, image_key in self.images))
        for track in self._tracks.get(defect_id, {}).values():
            if frame_count := len(track.box_indices) - len(track.annotations):
                keys = [key for key in track.sampled_keys if key not in track.annotations]
                keys = keys or [next(key for key in track.box_indices if key not in track.annotations)]
                sample = [self._get_track_box(track, key) for key in keys]
                observations += sample
                omitted_count += frame_count - len(sample) if sample[0].box["state"] != "dismissed" else 0
        return observations, omitted_count

    def iterate_tracked_keys(self, defect_id: str) -> Iterator[ImageKeys]:
        """Yield the images in which ``defect_id`` has a box without an annotation, unless its track is dismissed."""
        for track in self._tracks.get(defect_id, {}).values():
            if not track.inherited or track.inherited["state"] != "dismissed":
                yield track.box_indices.keys(), track.annotations

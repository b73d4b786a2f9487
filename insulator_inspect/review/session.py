"""A report under review: its results in memory, kept consistent with the stored decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..defects.decisions import Changes, get_image_key
from ..defects.grouping import Defect, Observation, create_defect, iterate_observations
from ..defects.resolution import apply_decisions
from ..defects.store import ConflictError, commit_changes, read_decisions
from ..report.reading import iterate_reviewed_results, read_summary
from ..structures.results import STATES, InspectionResult, ReviewedBox


class QueueEntry(NamedTuple):
    """A box to decide on. A video track has one entry, for its best frame."""

    image_key: str
    tower: str | None
    box: ReviewedBox


def _rank_box(box: ReviewedBox) -> tuple[int, bool, float]:
    return STATES.index(box["state"]), box["is_propagated"], -(box["score"] or 0)


class ReviewSession:
    """The state of the server. It is not thread-safe, and the caller holds the report's lock.

    Attributes:
        images: The results that have a preview, by image key, in the report's order.
        roles: The role of each class that the reviewer can choose.
        state_counts: The number of queue entries of defects in each state.
    """

    def __init__(self, directory: Path, added_classes: Sequence[str] = ()) -> None:
        """Load the report in ``directory``. ``added_classes`` are defect classes that the model lacks."""
        self.directory, self.summary, self.decisions = directory, read_summary(directory), read_decisions(directory)
        results = iterate_reviewed_results(directory, self.summary, self.decisions)
        self.images = {get_image_key(result): result for result in results if "preview" in result}
        self.roles: dict[str, str] = dict(self.summary["model"]["roles"])
        self.state_counts = Counter[str]()
        self._files: dict[str, list[InspectionResult]] = defaultdict(list)
        self._observations: dict[str, dict[str, Observation]] = defaultdict(dict)  # by defect ID and image key
        self._queue_entries: dict[str, list[QueueEntry]] = {}  # by file
        for result in self.images.values():
            self._files[result["path"]].append(result)
            for box in result["review"]["boxes"]:
                self.roles.setdefault(box["label"], box["role"] or "other")
        for name in added_classes:
            self.roles.setdefault(name, "defect")
        for name in self._files:
            self._index_file(name)

    def _index_file(self, name: str) -> None:
        entries: dict[object, QueueEntry] = {}
        for result in self._files[name]:
            image_key = get_image_key(result)
            for observation in iterate_observations(result):
                self._observations[observation.box["defect_id"]][image_key] = observation
            for box in result["review"]["boxes"]:
                key = box.get("defect_id") or (image_key, box["id"])
                if key not in entries or _rank_box(box) < _rank_box(entries[key].box):
                    entries[key] = QueueEntry(image_key, result["tower"], box)
        self._queue_entries[name] = list(entries.values())
        for entry in entries.values():
            self.state_counts[entry.box["state"]] += entry.box["role"] == "defect"

    def _remove_file_from_index(self, name: str) -> None:
        for result in self._files[name]:
            for observation in iterate_observations(result):
                self._observations[observation.box["defect_id"]].pop(observation.image_key, None)
        for entry in self._queue_entries[name]:
            self.state_counts[entry.box["state"]] -= entry.box["role"] == "defect"

    def get_image(self, image_key: str) -> InspectionResult:
        """Return an image's result, or raise ``ConflictError`` if the page is of another report."""
        if image_key not in self.images:
            raise ConflictError("This image is not in the report. Reload the page.")
        return self.images[image_key]

    def get_box(self, image_key: str, box_id: str) -> ReviewedBox:
        """Return a box, or raise ``ConflictError`` if it has been deleted."""
        for box in self.get_image(image_key)["review"]["boxes"]:
            if box["id"] == box_id:
                return box
        raise ConflictError("This box no longer exists.")

    def get_defect(self, defect_id: str) -> Defect:
        """Return the defect that a current box has as its ``defect_id``."""
        return create_defect(self._observations[defect_id].values(), self.decisions)

    def iterate_queue_entries(self) -> Iterable[QueueEntry]:
        """Return all queue entries, in the order of the files."""
        return (entry for entries in self._queue_entries.values() for entry in entries)

    def commit_changes(self, changes: Changes, client_id: str, base_revision: int) -> str:
        """Store ``changes`` durably, and only then apply them in memory. Return the operation's ID."""
        operation_id, self.decisions.revision = commit_changes(self.directory, changes, client_id, base_revision)
        self.decisions.apply_changes(changes)
        for name in {self.images[subject]["path"] for _, subject, _ in changes if subject in self.images}:
            self._remove_file_from_index(name)
            apply_decisions(self._files[name], self.decisions, self.summary["model"]["roles"])
            self._index_file(name)
        return operation_id

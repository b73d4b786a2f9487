"""A report under review: its register in memory, kept consistent with the store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..store.database import Store
from ..store.events import Event, Key, Values, create_event, create_undo_event
from ..store.opening import connect_store
from ..store.progress import ReviewProgress
from ..store.register import Register
from ..store.schema import STORE_NAME
from ..structures.defects import Observation
from ..structures.results import InspectionResult, ReviewedBox
from ..utils.errors import InputError, OperationFailedError


class ConflictError(InputError):
    """The operation was based on a state that has since changed."""


class ReviewSession:
    """The state of the server. It is not thread-safe, and the caller holds the report's lock.

    Attributes:
        progress: The counts of ``register``.
        roles: The role of each class that the reviewer can choose.
    """

    def __init__(self, store: Store, author: str, added_classes: Sequence[str] = ()) -> None:
        """Load the report of ``store``. ``added_classes`` are defect classes that the model lacks."""
        self.directory: Path = store.directory
        self.register, self.author = Register(store, keeps_all_images=True), author
        self.progress, self.roles = ReviewProgress(self.register), dict(self.register.roles)
        for annotations in self.register.boxes.annotations.values():
            for annotation in annotations.values():
                self.roles.setdefault(annotation["label"], annotation["role"] or "other")
        for name in added_classes:
            self.roles.setdefault(name, "defect")
        self._last_changes: dict[Key, tuple[int, str | None]] = {}  # the revision, and the tab that made it
        for revision, event in enumerate(self.register.log.events.values(), 1):
            self._last_changes |= dict.fromkeys(self.register.log.list_affected_keys(event), (revision, None))

    @property
    def revision(self) -> int:
        """The number of stored events."""
        return len(self.register.log.events)

    def connect_store(self) -> Store:
        """Connect to the store anew, so that one that was replaced or deleted is noticed, and raise if it was."""
        if (self.directory / STORE_NAME).exists():
            store = connect_store(self.directory)
            expected = next(reversed(self.register.log.events), None), self.revision, self.register.flight.id
            if (store.read_last_event_id(), store.count_events(), store.read_flight_id()) == expected:
                return store
            store.close()
        raise OperationFailedError(
            f"{self.directory / STORE_NAME}: was replaced or deleted during the review; put it back, "
            "or start insulator-review again"
        )

    def get_image(self, image_key: str) -> InspectionResult:
        """Return an image's result, or raise ``ConflictError`` if the page is of another report."""
        if image_key not in self.register.boxes.images and not self.register.log.has_image(image_key):
            raise ConflictError("This image is not in the report. Reload the page.")
        return self.register.boxes.get_image(image_key)

    def get_box(self, image_key: str, box_id: str) -> ReviewedBox:
        """Return a box with its own defect ID, or raise ``ConflictError`` if it has been deleted."""
        self.get_image(image_key)
        for box in self.register.boxes.list_boxes(image_key):
            if box["id"] == box_id:
                return box
        raise ConflictError("This box no longer exists.")

    def get_observation(self, image_key: str, box_id: str) -> Observation:
        """Return a defect box with its image."""
        box = self.get_box(image_key, box_id)
        if box["role"] != "defect":
            raise InputError(f"Select a defect; this box has the class {box['label']!r}.")
        return Observation(image_key, self.get_image(image_key), box, image_key in self.register.boxes.images)

    def _commit_event(self, event: Event, client_id: str) -> Event:
        """Store ``event`` durably, and only then apply it in memory."""
        register, boxes = self.register, (change for change in event.changes if change.field == "box" and change.value)
        image_keys = {
            subject.partition("/")[0]
            for _, subject, value, _ in boxes
            if value["role"] == "defect" and value["state"] == "confirmed"
        }
        captures = {
            key: capture for key in image_keys - register.captures.keys() if (capture := register.create_capture(key))
        }
        with self.connect_store() as store, store.open_transaction():
            store.add_events([event])
            store.add_captures(captures)
        register.captures.update(captures)
        self.progress.apply_event(event)
        self._last_changes |= dict.fromkeys(register.log.list_affected_keys(event), (self.revision, client_id))
        return event

    def commit_values(
        self, event_type: str, values: Values, groups: Mapping[Key, Sequence[str]], client_id: str, base_revision: int
    ) -> Event:
        """Store ``values`` as one event. See ``EventLog.create_changes`` for ``groups``.

        Raises:
            ConflictError: Another tab changed one of the keys after ``base_revision``, which this tab displayed.
        """
        for field, subject in values:
            for member in groups.get((field, subject), [subject]):
                revision, author_id = self._last_changes.get((field, member), (0, client_id))
                if revision > base_revision and author_id != client_id:
                    raise ConflictError("This was changed in another tab. Its decision is shown now.")
        return self._commit_event(
            create_event(event_type, self.author, self.register.log.create_changes(values, groups)), client_id
        )

    def undo_event(self, event_id: str, client_id: str) -> Event:
        """Cancel an event, or raise ``ConflictError`` if a later one has superseded it."""
        log = self.register.log
        if not log.is_active(event_id) or any(
            change.field in ("undo", "import") for change in log.events[event_id].changes
        ):
            raise ConflictError("Cannot undo: this report has no such decision.")
        for field, subject, _, _ in log.events[event_id].changes:
            if event_id not in (head.event.id for head in log.get_heads(field, [subject])):
                raise ConflictError("Cannot undo: a later decision has changed the same box.")
        return self._commit_event(create_undo_event("undo", self.author, [event_id]), client_id)

"""The append-only log of what people did, and the current value of each field that it sets.

An event sets fields, and names the earlier events whose values it supersedes. The values that nothing supersedes are a
field's heads. They depend on neither clocks nor the order of the log, so two logs are combined by their union.
"""

import getpass
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

# docs/formats.md gives the subject and the value of each field.
type Field = Literal[
    "box",
    "fully_checked",
    "tower",
    "priority",
    "comment",
    "closure",
    "merged_into",
    "is_different",
    "import",
    "undo",
    "placement",
]
type Key = tuple[Field, str]  # a field and its subject
type Values = dict[Key, Any]  # None clears a field

IMAGE_FIELDS = ("box", "fully_checked", "tower")  # their subjects start with an image key
LINK_EVENT_TYPE = "link"  # a merge that geometry made
SNAPSHOT_EVENT_TYPE = "snapshot"  # from a migrated previous_flight.json; its values yield to those of any other event


class Change(NamedTuple):
    """A value for one field of one subject, with the IDs of the events whose values it replaces."""

    field: Field
    subject: str
    value: Any
    supersedes: list[str]


class Event(NamedTuple):
    """One action. An imported event counts only while an import that lists it is in effect."""

    id: str
    type: str
    author: str
    time: str  # ISO 8601
    changes: list[Change]
    is_imported: bool = False


class Entry(NamedTuple):
    """A change, with its event."""

    event: Event
    change: Change


def get_current_time() -> str:
    """Return the time in UTC, in a form that sorts as text."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def get_default_author() -> str:
    """Return the user's login name, or an empty string in a container that has none."""
    try:
        return getpass.getuser()
    except OSError:
        return ""


def create_event(event_type: str, author: str, changes: list[Change]) -> Event:
    """Create an event with a new ID and the current time."""
    return Event(secrets.token_hex(10), event_type, author, get_current_time(), changes)


def create_undo_event(event_type: str, author: str, event_ids: Iterable[str]) -> Event:
    """Create an event that cancels others."""
    return create_event(event_type, author, [Change("undo", event_id, True, []) for event_id in event_ids])


def _list_undone_ids(events: Iterable[Event]) -> set[str]:
    return {change.subject for event in events for change in event.changes if change.field == "undo"}


def _get_signature(change: Change) -> Any:
    """Return the part of a value in which two heads must differ to be a conflict."""
    if change.value is None:
        return None
    match change.field:
        case "box":
            return [change.value[key] for key in ("state", "label", "xyxy", "defect_id")]
        case "closure":
            return change.value["reason"], change.value["date"]
        case "tower":
            return list(change.value[1:3])
    return change.value


def has_conflict(heads: Sequence[Entry]) -> bool:
    """Return whether the heads of one key disagree. A box that was stored without a decision contradicts nothing."""
    if len(heads) < 2 or heads[0].change.field in ("fully_checked", "is_different", "import", "undo"):
        return False
    changes = [
        change
        for _, change in heads
        if not (change.field == "box" and change.value and change.value["state"] == "unreviewed")
    ]
    signatures = list(map(_get_signature, changes))
    return any(signature != signatures[0] for signature in signatures)


class EventLog:
    """The events of a report, indexed by key.

    Attributes:
        events: Every stored event by ID, in the order of storage.
        visible_ids: The events made in this report, and those that its imports list, directly or through other imports.
    """

    def __init__(self, events: Iterable[Event]) -> None:
        self.events = {event.id: event for event in events}
        own_events = [event for event in self.events.values() if not event.is_imported]
        self._undone_ids = _list_undone_ids(own_events)
        for _ in range(2):  # the first pass finds the imported events that revoke an import
            self.visible_ids = self.find_reachable_ids(event.id for event in own_events)
            self._undone_ids = _list_undone_ids(self.events[event_id] for event_id in self.visible_ids)
        self._history: dict[Field, dict[str, list[Entry]]] = defaultdict(dict)
        self._image_keys: set[str] = set()
        for event in self.events.values():
            self._index_event(event)

    def _index_event(self, event: Event) -> None:
        for change in event.changes:
            self._history[change.field].setdefault(change.subject, []).append(Entry(event, change))
            if change.field in IMAGE_FIELDS and event.id in self.visible_ids:
                self._image_keys.add(change.subject.partition("/")[0])

    def find_reachable_ids(self, event_ids: Iterable[str], excluded_flight_id: str | None = None) -> set[str]:
        """Return ``event_ids``, and the events that the imports among them list, recursively.

        A revoked import is not followed, and neither is one that another flight made of ``excluded_flight_id``.
        """
        reached_ids, pending_ids = set[str](), list(event_ids)
        while pending_ids:
            if (event_id := pending_ids.pop()) in reached_ids or event_id not in self.events:
                continue
            reached_ids.add(event_id)
            if self.events[event_id].type == "import" and event_id not in self._undone_ids:
                _, flight_id, value, _ = self.events[event_id].changes[0]
                if flight_id != excluded_flight_id or value["into_flight_id"] == flight_id:
                    pending_ids += value["event_ids"]
        return reached_ids

    def append_event(self, event: Event) -> list[Key]:
        """Add an event that neither makes nor revokes an import, and return the keys whose heads it may change."""
        self.events[event.id] = event
        self.visible_ids.add(event.id)
        self._undone_ids |= _list_undone_ids([event])
        self._index_event(event)
        return self.list_affected_keys(event)

    def list_affected_keys(self, event: Event) -> list[Key]:
        """Return the keys that ``event`` sets or, for an undo, that its targets set."""
        targets = [self.events[event_id] for event_id in _list_undone_ids([event]) if event_id in self.events]
        return [(change.field, change.subject) for target in targets or [event] for change in target.changes]

    def is_active(self, event_id: str) -> bool:
        """Return whether an event is visible and was not undone."""
        return event_id in self.visible_ids and event_id not in self._undone_ids

    def has_image(self, image_key: str) -> bool:
        """Return whether a visible event is about the image or one of its boxes."""
        return image_key in self._image_keys

    def list_contested_keys(self) -> list[Key]:
        """Return the keys that several events set, which are those that can have a conflict."""
        histories = self._history.items()
        return [(field, subject) for field, history in histories for subject in history if len(history[subject]) > 1]

    def list_subjects(self, field: Field) -> list[str]:
        """Return the subjects for which any event sets ``field``, in the order of storage."""
        return list(self._history[field])

    def iterate_history(self, field: Field, subjects: Iterable[str], includes_undone: bool = False) -> Iterator[Entry]:
        """Yield the active or the visible entries of ``subjects``, including the superseded ones."""
        history, is_selected = (
            self._history[field],
            self.visible_ids.__contains__ if includes_undone else self.is_active,
        )
        return (entry for subject in subjects for entry in history.get(subject, ()) if is_selected(entry.event.id))

    def list_imports(self) -> list[Entry]:
        """Return the imports that are in effect, the oldest first."""
        return sorted(self.iterate_history("import", self._history["import"]), key=lambda entry: entry.event.time)

    def get_heads(self, field: Field, subjects: Sequence[str]) -> list[Entry]:
        """Return the active entries that no other one of ``subjects`` supersedes, even through an undone event.

        The subjects are several for a merged defect. An edit of it supersedes the values of all its members, and a
        member that is split off has its own value again, since the edit is then not among its entries.
        """
        entries = list(self.iterate_history(field, subjects))
        if len(entries) < 2:
            return entries
        parent_ids = defaultdict[str, list[str]](list)
        for subject in subjects:
            for event, change in self._history[field].get(subject, ()):
                parent_ids[event.id] += change.supersedes
        superseded_ids, pending_ids = set[str](), [id_ for entry in entries for id_ in entry.change.supersedes]
        while pending_ids:
            if (event_id := pending_ids.pop()) not in superseded_ids:
                superseded_ids.add(event_id)
                pending_ids += parent_ids[event_id]
        heads = [entry for entry in entries if entry.event.id not in superseded_ids]
        decided_subjects = {change.subject for event, change in heads if event.type != SNAPSHOT_EVENT_TYPE}
        heads = [
            head
            for head in heads
            if head.event.type != SNAPSHOT_EVENT_TYPE or head.change.subject not in decided_subjects
        ]
        return sorted(heads, key=lambda head: (subjects.index(head.change.subject), head.event.time, head.event.id))

    def get_values(self, field: Field, *subjects: str) -> list[Any]:
        """Return the values of ``get_heads``."""
        if self._history[field].keys().isdisjoint(subjects):
            return []
        return [head.change.value for head in self.get_heads(field, subjects)]

    def create_changes(self, values: Values, groups: Mapping[Key, Sequence[str]]) -> list[Change]:
        """Return changes that supersede the current heads. ``groups`` gives the subjects of a key that has several."""
        changes = []
        for (field, subject), value in values.items():
            heads = self.get_heads(field, groups.get((field, subject), [subject]))
            changes.append(Change(field, subject, value, list(dict.fromkeys(head.event.id for head in heads))))
        return changes

"""What the register puts to the reviewer: proposed links between flights, conflicts, and sightings after a repair."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from ..structures.defects import Defect, DefectStatus
from .events import Entry, Key
from .register import DEFECT_FIELDS, Register, is_captured_after

type QuestionItem = tuple[str, str | None]  # an image key, and a box ID unless the question is about the image
type QuestionKind = Literal["conflict", "seen_after_closure", "possibly_seen_before"]


class Conflict(NamedTuple):
    """Events of which none supersedes the others, although they give different values to the same ``keys``."""

    keys: list[Key]
    heads: list[Entry]  # of the first key
    image_keys: list[str]  # of the boxes and images among ``keys``
    defect_ids: list[str]


def get_pair_subject(first_id: str, second_id: str) -> str:
    """Return the subject under which two defects are recorded as different."""
    return " ".join(sorted((first_id, second_id)))


def are_different(register: Register, first: Defect, second: Defect) -> bool:
    """Return whether two defects are both in one image, or a reviewer said that they are not the same."""
    subjects = [get_pair_subject(id_, other_id) for id_ in first.member_ids for other_id in second.member_ids]
    if any(register.log.get_values("is_different", *subjects)):
        return True
    return register.have_common_image(first, second)


def list_conflicts(register: Register) -> list[Conflict]:
    """Return the conflicts. Those between the same events are one, as are the frames of a track."""
    conflicts: dict[frozenset[str], Conflict] = {}
    for field, subject in sorted(register.conflict_keys):
        heads = register.log.get_heads(field, [subject])
        conflict = conflicts.setdefault(frozenset(head.event.id for head in heads), Conflict([], heads, [], []))
        conflict.keys.append((field, subject))
        defect_ids = [subject]
        if field not in DEFECT_FIELDS:
            conflict.image_keys.append(subject.partition("/")[0])
            defect_ids = [change.value["defect_id"] for _, change in heads if field == "box" and change.value]
        conflict.defect_ids.extend(register.get_root_id(defect_id) for defect_id in defect_ids if defect_id)
    return list(conflicts.values())


class LinkProposer:
    """Proposes the earlier defects that a defect may be. It is valid until the register changes."""

    def __init__(self, register: Register) -> None:
        self._register = register
        self._groups: dict[str | None, dict[tuple[str, str, DefectStatus], list[Defect]]] = {}

    def _get_groups(self, tower_name: str | None) -> dict[tuple[str, str, DefectStatus], list[Defect]]:
        """Return a tower's open and repaired defects by class, flight and status."""
        register = self._register
        if tower_name not in self._groups:
            groups = self._groups[tower_name] = defaultdict(list)
            has_candidates = len(register.flights) > 1 or register.status_counts["repaired"]
            for defect in register.list_tower_defects(tower_name) if has_candidates else ():
                if defect.status in ("open", "repaired"):
                    groups[defect.label, defect.flight_id, defect.status].append(defect)
        return self._groups[tower_name]

    def is_candidate(self, defect: Defect, other: Defect) -> bool:
        """Return whether ``defect`` may be ``other``, a confirmed defect of the same tower and class.

        That must be of an earlier flight, or have been repaired before an image of ``defect`` was captured.
        """
        flights = self._register.flights
        is_earlier = flights[other.flight_id] < flights[defect.flight_id]
        if other.closure and other.status == "repaired" and not is_earlier:
            is_earlier = any(is_captured_after(item, other.closure["date"], False) for item in defect.observations)
        if (association := defect.association) and not set(other.member_ids).isdisjoint(association["excluded_ids"]):
            return False
        is_unsettled = defect.status in ("open", "unreviewed")
        return is_unsettled and is_earlier and not are_different(self._register, defect, other)

    def iterate_candidates(self, defect: Defect) -> Iterator[Defect]:
        """Yield the defects for which ``is_candidate`` is true."""
        flights = self._register.flights
        for (label, flight_id, status), group in self._get_groups(defect.tower).items():
            if label == defect.label and (status == "repaired" or flights[flight_id] < flights[defect.flight_id]):
                yield from (candidate for candidate in group if self.is_candidate(defect, candidate))


def find_defect_questions(register: Register, defects: Iterable[Defect]) -> dict[str, QuestionKind]:
    """Return the questions about ``defects`` other than conflicts. They depend only on the defects of their tower."""
    proposer, questions = LinkProposer(register), dict[str, QuestionKind]()
    for defect in (defect for defect in defects if defect.status == "open"):
        if defect.is_seen_after_closure:
            questions[defect.id] = "seen_after_closure"
        elif next(proposer.iterate_candidates(defect), None):
            questions[defect.id] = "possibly_seen_before"
    return questions


def find_questions(register: Register) -> dict[str, QuestionKind]:
    """Return the first question about each defect that has one, by defect ID."""
    conflict_ids = (id_ for conflict in list_conflicts(register) for id_ in conflict.defect_ids)
    conflicts: dict[str, QuestionKind] = {id_: "conflict" for id_ in conflict_ids if id_ in register.defects}
    return find_defect_questions(register, register.defects.values()) | conflicts


def locate_question(defect: Defect) -> QuestionItem:
    """Return the box at which a question about ``defect`` is asked."""
    observation = defect.current_observation or defect.observations[0]
    return observation.image_key, observation.box["id"]


def list_conflict_items(register: Register) -> list[QuestionItem]:
    """Return where the conflicts are put to the reviewer: at their defects, or else at their image."""
    items: list[QuestionItem] = []
    for conflict in list_conflicts(register):
        defects = filter(None, map(register.defects.get, conflict.defect_ids))
        image_keys = [key for key in conflict.image_keys if key in register.boxes.images or key in register.captures]
        items += list(map(locate_question, defects)) or [(key, None) for key in image_keys[:1]]
    return list(dict.fromkeys(items))


def list_question_items(register: Register) -> list[QuestionItem]:
    """Return where each question is asked, the conflicts first."""
    defects = (register.defects[id_] for id_ in find_defect_questions(register, register.defects.values()))
    return list(dict.fromkeys([*list_conflict_items(register), *map(locate_question, defects)]))

"""How far a review has come, in total and at each tower. A decision updates only the counts that it changes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, count
from typing import Literal, get_args

from ..structures.defects import Defect
from ..structures.results import CONCLUSIVE_STATUSES, State
from .events import IMAGE_FIELDS, Event
from .questions import QuestionItem, find_defect_questions, list_conflict_items, locate_question
from .register import Register

type CountName = Literal[
    "detections",  # of this flight. A track, or the boxes that were merged, count once
    "reviewed",
    "unreviewed",
    "open",  # defects, of any flight
    "high_priority",
    "questions",
    "images",
    "fully_checked",
    "not_checked",
    "unjudged",  # images that are not fully checked, and in which the model saw no insulator of a usable size
    "uninspected",  # files and spans of a video that were unreadable or left out
]
type Contribution = tuple[str | None, tuple[CountName, ...]]  # a tower's name, and the counts that an item raises by 1

COUNT_NAMES: tuple[CountName, ...] = get_args(CountName.__value__)


def get_review_state(defect: Defect) -> State | None:
    """Return the state of the defect's best box in this report's images, or None if it is in none of them."""
    if not (observation := defect.current_observation):
        return None
    return "dismissed" if defect.status == "mistake" else observation.box["state"]


class ReviewProgress:
    """The counts of a register that keeps all its images. A tower's name is None for what is at no tower."""

    def __init__(self, register: Register) -> None:
        self._register = register
        self._totals = Counter[CountName]()
        self._tower_counts: dict[str | None, Counter[CountName]] = defaultdict(Counter)
        self._defects: dict[str, Contribution] = {}
        self._images: dict[str, Contribution] = {}
        self._questions: dict[QuestionItem, Contribution] = {}
        self._tower_questions: dict[str | None, list[QuestionItem]] = {}  # by the tower of their defect
        self._conflict_questions: list[QuestionItem] = []  # those that are not among the former
        self._stale_towers: set[str | None] = set()  # whose questions must be found again
        self._versions, self._version_counter = dict[str | None, int](), count(1)
        self._update_defects(register.defects)
        self._update_images(register.boxes.images)
        for result in register.uninspected_results:
            self._add_counts((result["tower"], ("uninspected",)), 1)

    def _add_counts(self, contribution: Contribution, increment: int) -> None:
        tower, names = contribution
        self._versions[tower] = next(self._version_counter)
        for name in names:
            self._totals[name] += increment
            self._tower_counts[tower][name] += increment

    def _replace_contribution(self, items: dict[str, Contribution], key: str, new: Contribution | None) -> None:
        if old := items.pop(key, None):
            self._add_counts(old, -1)
            self._stale_towers.add(old[0])
        if new:
            items[key] = new
            self._add_counts(new, 1)
            self._stale_towers.add(new[0])

    def _update_defects(self, defect_ids: Iterable[str]) -> None:
        for defect_id in defect_ids:
            names, defect = list[CountName](), self._register.defects.get(defect_id)
            if defect and (state := get_review_state(defect)):
                names += ["detections", "unreviewed" if state == "unreviewed" else "reviewed"]
            if defect and defect.status == "open":
                names += ["open", "high_priority"] if defect.priority == "high" else ["open"]
            self._replace_contribution(self._defects, defect_id, (defect.tower, tuple(names)) if defect else None)

    def _update_images(self, image_keys: Iterable[str]) -> None:
        register = self._register
        for key in image_keys:
            image = register.boxes.images[key]
            names: tuple[CountName, ...] = ("images", "not_checked")
            if register.log.has_image(key) and register.review_image(key, image)["is_fully_checked"]:
                names = ("images", "fully_checked")
            elif image["status"] not in CONCLUSIVE_STATUSES:
                names = ("images", "not_checked", "unjudged")
            self._replace_contribution(self._images, key, (register.get_tower_name(key), names))

    def _add_questions(self, items: Iterable[QuestionItem]) -> list[QuestionItem]:
        """Count those of ``items`` that are new, at the tower of their image, and return them."""
        new_items = [item for item in items if item not in self._questions]
        for item in new_items:
            self._questions[item] = self._register.get_tower_name(item[0]), ("questions",)
            self._add_counts(self._questions[item], 1)
        return new_items

    def _update_questions(self) -> None:
        register, towers = self._register, self._stale_towers
        if not towers:
            return
        for item in chain(self._conflict_questions, *(self._tower_questions.get(tower, ()) for tower in towers)):
            self._add_counts(self._questions.pop(item), -1)
        for tower in towers:
            defect_ids = find_defect_questions(register, register.list_tower_defects(tower))
            self._tower_questions[tower] = self._add_questions(
                locate_question(register.defects[id_]) for id_ in defect_ids
            )
        self._conflict_questions = self._add_questions(list_conflict_items(register))
        towers.clear()

    def apply_event(self, event: Event) -> None:
        """Apply a stored event to the register and to the counts."""
        register = self._register
        defect_ids, keys = register.apply_event(event), register.log.list_affected_keys(event)
        self._update_defects(defect_ids)
        image_keys = {subject.partition("/")[0] for field, subject in keys if field in IMAGE_FIELDS}
        if any(field in ("closure", "merged_into") for field, _ in keys):  # a mistake's boxes count as dismissed
            defects = filter(None, map(register.defects.get, defect_ids))
            image_keys.update(item.image_key for defect in defects for item in defect.observations)
        self._update_images(key for key in image_keys if key in register.boxes.images)
        self._stale_towers.update(map(register.get_tower_name, image_keys))

    def get_image_counts(self, image_key: str) -> Contribution:
        """Return the tower of an image of this report, and the counts that include the image."""
        return self._images[image_key]

    def get_totals(self) -> dict[CountName, int]:
        """Return the counts of the whole report."""
        self._update_questions()
        return {name: self._totals[name] for name in COUNT_NAMES}

    def list_tower_counts(self, after_version: int = 0) -> tuple[dict[str | None, dict[CountName, int]], int]:
        """Return the counts of each tower that has changed after ``after_version``, and the current version."""
        self._update_questions()
        towers = (tower for tower, version in self._versions.items() if version > after_version)
        counts = {tower: {name: self._tower_counts[tower][name] for name in COUNT_NAMES} for tower in towers}
        return counts, max(self._versions.values(), default=0)

"""The structures into which every annotation format is read."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypedDict

from insulator_inspect.io.images import UnreadableImageError
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_text_atomically
from insulator_inspect.utils.parallel import map_with_progress
from insulator_inspect.utils.portability import get_relative_path

from .coco_ids import CocoEntry
from .disc_labels import DiscLabels

REPORT_FORMAT = "review"
_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}


class ReadPolicy(TypedDict, total=False):
    """How ambiguous annotations are read. Without the relevant key, they cause a fatal issue."""

    unlabeled: str | None  # "negative" or "skip"
    size_mismatch: str | None  # "rescale" or "keep"


def escape_surrogates(text: str) -> str:
    """Escape the bytes of file names that are not UTF-8, so that ``text`` can be printed."""
    return text.encode(errors="backslashreplace").decode()


class BoxAnnotation(NamedTuple):
    """A class name and a box. ``source`` is the label file, with the line or entry in it."""

    label: str
    xyxy: tuple[float, ...]
    source: str


class ValidationIssue(NamedTuple):
    """Something that reading changed, left out or could not use. Training refuses data with a fatal issue.

    An issue about one box has its ``image_path``, and its ``xyxy`` in pixels of the upright image.
    """

    kind: str
    source: str
    detail: str = ""
    is_fatal: bool = False
    image_path: Path | None = None
    xyxy: tuple[float, ...] = ()

    def __str__(self) -> str:
        return escape_surrogates(f"{self.source}: {self.kind}" + (f" ({self.detail})" if self.detail else ""))


@dataclass
class ImageAnnotation:
    """The annotations of one image. Boxes are in pixels of the upright, full-size image.

    Attributes:
        path: The image file.
        size_wh: Its upright size.
        boxes: The objects.
        splits: The splits that contain the image.
        group: Images of one group are not independent, and stay in one split.
        crowds: Regions in which their class is ignored by losses and scores.
        hard_negatives: False detections that a reviewer dismissed. Training crops are centered on them too.
        name: The image's name in a report. Other images are named by their path below the dataset's root.
        is_partly_checked: Whether a reviewer left part of the image unchecked, which is then in ``crowds``.
        dataset_index: The image's dataset, in a union of several.
        is_rendered: Whether that is a rendered, train-only dataset, which is not searched for near-duplicates.
        coco_entries: The image's ID and name in each COCO file that lists it.
        discs: The centers of single discs, where they are labeled.
    """

    path: Path
    size_wh: tuple[int, int]
    boxes: list[BoxAnnotation] = field(default_factory=list)
    splits: set[str] = field(default_factory=set)
    group: str = ""
    crowds: list[BoxAnnotation] = field(default_factory=list)
    hard_negatives: list[BoxAnnotation] = field(default_factory=list)
    name: str = ""
    is_partly_checked: bool = False
    dataset_index: int = 0
    is_rendered: bool = False
    coco_entries: list[CocoEntry] = field(default_factory=list)
    discs: DiscLabels | None = field(default=None, compare=False)


@dataclass
class AnnotationSet:
    """The annotations of a dataset, and the issues found in reading them. Only a report states ``roles``."""

    root: Path
    format: str
    classes: list[str]
    records: list[ImageAnnotation]
    issues: list[ValidationIssue]
    roles: dict[str, str] = field(default_factory=dict)
    yolo_classes: dict[int, str] = field(default_factory=dict)  # by ID in the first class list, after renaming

    @property
    def splits(self) -> list[str]:
        """Split names: train, val and test, and then the others in alphabetical order."""
        names = {name for record in self.records for name in record.splits}
        return sorted(names, key=lambda name: (_SPLIT_ORDER.get(name, len(_SPLIT_ORDER)), name))

    def copy(self) -> AnnotationSet:
        """Return a copy whose classes, issues and records can be changed independently."""
        records = [
            replace(record, boxes=[*record.boxes], splits={*record.splits}, crowds=[*record.crowds])
            for record in self.records
        ]
        return replace(self, classes=[*self.classes], records=records, issues=[*self.issues])

    def get_image_name(self, record: ImageAnnotation) -> str:
        """Return a name that is unique in this set, and does not change when the dataset moves."""
        if record.name:
            return f"{record.dataset_index}:{record.name}" if record.dataset_index else record.name
        return get_relative_path(record.path, self.root).as_posix()

    def get_split(self, name: str) -> list[ImageAnnotation]:
        """Return the images of a split. ``all`` is every image."""
        records = [record for record in self.records if name == "all" or name in record.splits]
        if not records:
            raise InputError(f"{self.root}: has no split named '{name}'; the choices are {[*self.splits, 'all']}")
        return records

    def check_valid(self) -> None:
        """Raise ``InputError`` for the first fatal issue."""
        if fatal := [issue for issue in self.issues if issue.is_fatal]:
            remainder = f"; `insulator dataset check` lists {len(fatal) - 1} more" if len(fatal) > 1 else ""
            raise InputError(f"{fatal[0]}{remainder}")

    def drop_unreadable_images(self, decode: Callable[[Path], object]) -> None:
        """Replace each image that ``decode`` cannot read by a fatal issue. Reading annotations checks only headers."""

        def check_image(record: ImageAnnotation) -> ValidationIssue | None:
            try:
                decode(record.path)
            except UnreadableImageError as error:
                return ValidationIssue("unreadable image", str(record.path), error.reason, is_fatal=True)
            return None

        errors = map_with_progress(check_image, self.records, "Reading images")
        self.records = [record for record, issue in zip(self.records, errors, strict=True) if issue is None]
        self.issues += filter(None, errors)
        if not self.records:
            self.check_valid()

    def write_issues(self, path: Path) -> None:
        """Write one line for each issue."""
        with write_text_atomically(path) as file:
            file.writelines(f"{issue}\n" for issue in self.issues)

    def summarize_issues(self) -> list[str]:
        """Return one line for each kind of issue, with its count and its first source."""
        first = {issue.kind: issue for issue in reversed(self.issues)}
        counts = Counter(issue.kind for issue in self.issues)
        return [escape_surrogates(f"{count} x {kind}, first: {first[kind].source}") for kind, count in counts.items()]

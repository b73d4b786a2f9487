"""The image and category IDs of a user's COCO files, which results must keep for pycocotools to score them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypedDict

from insulator_inspect.structures.roles import normalize_class_name

from .declared_frame import DeclaredFrame

type CocoId = int | str


class Category(TypedDict):
    """An entry of a COCO file's ``categories``."""

    id: CocoId
    name: str


@dataclass(eq=False)
class CocoFile:
    """What one COCO file defines.

    Attributes:
        path: The file.
        image_ids: The ID of every image that it lists.
        categories: Its categories, as written.
        box_counts: The number of annotations of each category ID.
        rename: New class names, by normalized category name.
    """

    path: Path
    image_ids: list[CocoId]
    categories: list[Category]
    box_counts: Counter[CocoId] = field(default_factory=Counter)
    rename: Mapping[str, str] = field(default_factory=dict)

    def map_classes(self) -> dict[str, Category]:
        """Return the category of each class. Of several, as in Roboflow's files, the one with the most boxes."""
        by_class: dict[str, Category] = {}
        for category in sorted(self.categories, key=lambda category: -self.box_counts[category["id"]]):
            name = normalize_class_name(category["name"])
            by_class.setdefault(self.rename.get(name, name), Category(id=category["id"], name=category["name"]))
        return by_class


class CocoEntry(NamedTuple):
    """An image, as one COCO file lists it. ``frame`` is None if its boxes are in pixels of the upright image."""

    file: CocoFile
    image_id: CocoId
    file_name: str
    frame: DeclaredFrame | None = None


type EntriesByImage = Sequence[Sequence[CocoEntry]]  # for each image, its entry in each file that lists it


def _generate_unused_ids(used_ids: Collection[CocoId], first_id: int) -> Iterator[CocoId]:
    """Yield IDs above ``used_ids``. They are strings if those are, since pycocotools sorts IDs."""
    numbers = count(max((int(used) + 1 for used in used_ids if str(used).isdecimal()), default=first_id))
    return map(str, numbers) if any(isinstance(used, str) for used in used_ids) else numbers


def rank_coco_files(entries_by_image: EntriesByImage) -> list[CocoFile]:
    """Return the files, first the one that lists the most of these images, and then the fewest others."""
    counts = Counter(entry.file for entries in entries_by_image for entry in entries)
    return sorted(counts, key=lambda file: (-counts[file], len(file.image_ids), file.path))


def assign_image_ids(entries_by_image: EntriesByImage, first_id: int) -> list[CocoId]:
    """Return a unique ID for each image: its own, unless a file of a higher rank uses that for another image.

    An image with no usable ID gets one that no file uses. With no file at all, those count from ``first_id``.
    """
    image_ids: dict[int, CocoId] = {}
    used_ids: set[CocoId] = set()
    for file in rank_coco_files(entries_by_image):
        for index, entries in enumerate(entries_by_image):
            for entry in entries:
                if entry.file is file and entry.image_id not in used_ids:
                    image_ids.setdefault(index, entry.image_id)
        used_ids.update(file.image_ids)
    unused_ids = _generate_unused_ids(used_ids, first_id)
    return [image_ids[index] if index in image_ids else next(unused_ids) for index in range(len(entries_by_image))]


def find_frames(entries_by_image: EntriesByImage) -> list[DeclaredFrame | None]:
    """Return each image's frame in the file of the highest rank that lists it."""
    files = rank_coco_files(entries_by_image)
    return [
        min(entries, key=lambda entry: files.index(entry.file)).frame if entries else None
        for entries in entries_by_image
    ]


def map_frames_by_image_id(entries_by_image: EntriesByImage) -> dict[CocoId, DeclaredFrame]:
    """Return the frames of the images that have one, by a dataset's ``img_id``."""
    pairs = zip(assign_image_ids(entries_by_image, first_id=0), find_frames(entries_by_image), strict=True)
    return {image_id: frame for image_id, frame in pairs if frame}


def complete_categories(
    classes: Sequence[str], by_class: Mapping[str, Category], first_id: int, others: Sequence[Category] = ()
) -> list[Category]:
    """Return the category of each of ``classes``. One that ``by_class`` lacks gets an ID that ``others`` lack too."""
    unused_ids = _generate_unused_ids([category["id"] for category in (*by_class.values(), *others)], first_id)
    return [by_class.get(name) or Category(id=next(unused_ids), name=name) for name in classes]


def assign_categories(classes: Sequence[str], file: CocoFile | None) -> list[Category]:
    """Return the category of each of ``classes`` in ``file``, or else a new one. With no file, the ID is the label."""
    by_class, others = (file.map_classes(), file.categories) if file else ({}, [])
    return complete_categories(classes, by_class, 0, others)


def find_main_file(entries_by_image: EntriesByImage) -> CocoFile | None:
    """Return the first of ``rank_coco_files``, if there is one."""
    return next(iter(rank_coco_files(entries_by_image)), None)

"""The names of YOLO's class IDs. labelImg numbers the classes anew in each directory, with a list beside the labels."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError

from .file_index import FileIndex
from .layout import find_data_yaml, read_yaml
from .structures import ValidationIssue, escape_surrogates

NAMES_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt")


class MissingClassNamesError(InputError):
    """YOLO labels have no usable names file, and no names were given."""


class ClassList(NamedTuple):
    """Class names by ID, and the file or the option that gives them."""

    source: Path | str
    names: dict[str, str]

    @property
    def normalized_names(self) -> tuple[str, ...]:
        """The names in the form in which two lists are compared."""
        return tuple(map(normalize_class_name, self.names.values()))


class LabelLocation(NamedTuple):
    """The directories of a label file and of its image."""

    label_directory: Path
    image_directory: Path


def _number_names(names: Sequence[str]) -> dict[str, str]:
    return {str(class_id): name for class_id, name in enumerate(names)}


def read_declared_list(given_names: Sequence[str], data_yaml: Path | None) -> ClassList | None:
    """Return the list for the whole dataset: ``--classes``, or else the ``names`` of ``data_yaml``."""
    if given_names:
        return ClassList("--classes", _number_names(given_names))
    if not data_yaml or not (names := read_yaml(data_yaml).get("names")):
        return None
    by_id = dict(enumerate(names)) if isinstance(names, list) else names
    if isinstance(by_id, str) or not all(str(i).isdigit() and isinstance(n, str) for i, n in by_id.items()):
        raise InputError(f"{data_yaml}: names must be a list, or a map from class id to name")
    return ClassList(data_yaml, {str(int(i)): by_id[i] for i in sorted(by_id, key=int)})


def has_class_names(file_index: FileIndex) -> bool:
    """Return whether a dataset has a names file, or a data.yaml with names."""
    has_names_file = any(path.name.lower() in NAMES_FILES for path in file_index.files)
    return has_names_file or read_declared_list((), find_data_yaml(file_index)) is not None


def _read_names_file(path: Path) -> ClassList:
    """Bytes that are not UTF-8 are kept as surrogates, so that such a list is an error only if it is used."""
    lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    return ClassList(path, _number_names([line.strip() for line in lines if line.strip()]))


def _check_usable(class_list: ClassList, is_only_list: bool) -> None:
    if not class_list.names:
        raise MissingClassNamesError(f"{class_list.source}: is empty; restore it, or give its names with --classes")
    if any(escape_surrogates(name) != name for name in class_list.names.values()):
        alternative = ", or give its names in order with --classes" if is_only_list else ""
        raise MissingClassNamesError(
            f"{class_list.source}: is in GBK or another encoding that is not UTF-8; "
            f"convert it, as with `iconv -f GBK -t UTF-8`{alternative}"
        )


def _select_distinct(class_lists: Collection[ClassList]) -> list[ClassList]:
    first_lists: dict[tuple[str, ...], ClassList] = {}
    for class_list in class_lists:
        first_lists.setdefault(class_list.normalized_names, class_list)
    return list(first_lists.values())


def _find_enclosing_lists(location: LabelLocation, lists: dict[Path, list[ClassList]]) -> list[ClassList]:
    """Return the lists in the innermost directory that has any, and that contains the labels or the images."""
    directories = [*location, *location.label_directory.parents, *location.image_directory.parents]
    directories[2:] = sorted(directories[2:], key=lambda directory: -len(directory.parts))
    return next((lists[directory] for directory in directories if directory in lists), [])


def _find_nearest_lists(location: LabelLocation, lists: dict[Path, list[ClassList]]) -> list[ClassList]:
    """Return the lists whose path has the longest prefix in common with that of the labels."""
    lengths = {directory: len(os.path.commonpath([directory, location.label_directory])) for directory in lists}
    longest = max(lengths.values(), default=0)
    return [class_list for directory in lists if lengths[directory] == longest for class_list in lists[directory]]


def _select_only_list(class_lists: Sequence[ClassList], directory: Path) -> ClassList:
    match _select_distinct(class_lists):
        case []:
            raise MissingClassNamesError(
                f"{directory}: YOLO labels but no data.yaml or classes.txt; name them with --classes"
            )
        case [first, second, *_]:
            raise MissingClassNamesError(
                f"{first.source} and {second.source} list different classes, and either could apply to {directory}; "
                "keep the right one there as its only classes.txt, or give its names with --classes"
            )
    return class_lists[0]


def assign_class_lists(
    file_index: FileIndex,
    locations: Collection[LabelLocation],
    label_files: Collection[Path],
    declared_list: ClassList | None,
    issues: list[ValidationIssue],
) -> dict[LabelLocation, ClassList]:
    """Return the class list of each location of YOLO labels.

    ``declared_list`` replaces the names files if they all number the classes alike. If they do not, no one list can be
    right, so it applies only to the directories that have no list of their own.

    Args:
        file_index: The dataset's files.
        locations: Where the YOLO labels are.
        label_files: The label files, of which one may be named as a list is, such as that of classes.jpg.
        declared_list: The result of ``read_declared_list``.
        issues: Receives a note for each list that is overridden, or that overrides ``declared_list``.
    """
    lists: dict[Path, list[ClassList]] = {}
    for path in file_index.files:
        is_names_file = path.name.lower() in NAMES_FILES and path not in label_files and path.is_file()
        if is_names_file and ((class_list := _read_names_file(path)).names or not declared_list):
            lists.setdefault(path.parent, []).append(class_list)
    candidates = {location: _find_enclosing_lists(location, lists) for location in locations}
    if declared_list:
        for location, class_lists in candidates.items():
            is_at_root = class_lists == lists.get(file_index.root) and file_index.root not in location
            if is_at_root or len(_select_distinct(class_lists)) != 1:
                candidates[location] = [declared_list]
        own_lists = _select_distinct([class_lists[0] for class_lists in candidates.values()])
        differing = [other for other in own_lists if other.normalized_names != declared_list.normalized_names]
        is_overriding = len(own_lists) == 1
        kind = f"class list {'overridden by' if is_overriding else 'used instead of'} {Path(declared_list.source).name}"
        issues += [ValidationIssue(kind, str(class_list.source)) for class_list in differing]
        if is_overriding:
            return dict.fromkeys(locations, declared_list)
    assigned = {
        location: _select_only_list(class_lists or _find_nearest_lists(location, lists), location.label_directory)
        for location, class_lists in candidates.items()
    }
    used_lists = _select_distinct(assigned.values())
    for class_list in used_lists:
        _check_usable(class_list, is_only_list=len(used_lists) == 1)
    return assigned

"""Groups from a user's table, such as the tower in each image."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath

from insulator_inspect.io.tables import read_table
from insulator_inspect.utils.errors import InputError

from ..annotations.structures import AnnotationSet, ValidationIssue

IMAGE_COLUMNS = ("path", "file", "filename", "stem", "image", "photo")
GROUP_COLUMNS = ("group", "tower", "scene")


def apply_user_groups(annotations: AnnotationSet, table_path: Path) -> None:
    """Set each record's ``group``. The table names an image by its stem, its file name or a unique path suffix."""
    records_by_suffix = defaultdict(list)
    for record in annotations.records:
        parts = tuple(annotations.get_image_name(record).casefold().split("/"))
        for suffix in {(record.path.stem.casefold(),), *(parts[start:] for start in range(len(parts)))}:
            records_by_suffix[suffix].append(record)
    group_names: dict[Path, str] = {}
    for line, (name, group) in read_table(table_path, IMAGE_COLUMNS, GROUP_COLUMNS):
        parts = PureWindowsPath(name.casefold()).parts
        matches = next((records_by_suffix[parts[i:]] for i in range(len(parts)) if parts[i:] in records_by_suffix), [])
        group = " ".join(group.casefold().split())
        if len(matches) > 1:
            first_name, second_name = map(annotations.get_image_name, matches[:2])
            raise InputError(f"{table_path}:{line}: '{name}' could mean {first_name} or {second_name}")
        if not matches:
            annotations.issues.append(ValidationIssue("row that names no image", f"{table_path}:{line}", name))
        elif group:
            if group_names.setdefault(matches[0].path, group) != group:
                raise InputError(
                    f"{table_path}:{line}: '{name}' is in both '{group_names[matches[0].path]}' and '{group}'"
                )
            matches[0].group = group
    if not group_names:
        raise InputError(f"{table_path}: gives a group to none of the images in {annotations.root}")

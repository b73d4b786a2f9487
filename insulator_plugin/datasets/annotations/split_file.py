"""A split directory: splits.csv has each image's split, and source.json has the location of the data."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from insulator_inspect.io.tables import escape_formula, read_table
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_atomically, write_json
from insulator_inspect.utils.portability import get_relative_path

from .file_index import list_zip_spellings, normalize_split_name
from .structures import AnnotationSet, ReadPolicy, ValidationIssue


class AnnotationSource(NamedTuple):
    """A data directory or zip, and the options with which its labels are read."""

    path: Path
    classes: Sequence[str]
    rename: Mapping[str, str]
    policy: ReadPolicy


def is_split_directory(path: Path) -> bool:
    """Return whether ``path`` has the files of ``write_splits``."""
    return (path / "splits.csv").is_file() and (path / "source.json").is_file()


def check_output_directory(directory: Path) -> None:
    """Refuse to overwrite a split, or a source.json other than one left by an interrupted ``write_splits``."""
    if (directory / "splits.csv").exists():
        raise InputError(f"{directory}: already holds a split, on which runs may depend; give another --out")
    if (source_path := directory / "source.json").exists():
        with suppress(RecursionError, TypeError, ValueError):
            if set(json.loads(source_path.read_bytes())) == {"data", "classes", "rename", "size_mismatch"}:
                return
        raise InputError(f"{source_path}: exists, and is not part of a split; give another --out")


def write_splits(
    output_directory: Path, annotation_source: AnnotationSource, rows: Iterable[tuple[str, str, str]]
) -> None:
    """Write (path, group, split) ``rows``. The path to the data is relative, so the two can move together."""
    data = get_relative_path(annotation_source.path.resolve(), output_directory.resolve()).as_posix()
    source = dict(data=data, classes=list(annotation_source.classes), rename=dict(annotation_source.rename))
    write_json(
        output_directory / "source.json", {**source, "size_mismatch": annotation_source.policy.get("size_mismatch")}
    )
    with (
        write_atomically(output_directory / "splits.csv") as temp_path,
        temp_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerows([("path", "group", "split"), *(map(escape_formula, row) for row in rows)])


def read_annotation_source(split: AnnotationSource) -> AnnotationSource:
    """Resolve the split directory ``split.path`` to its data. The options in ``split`` override the stored ones."""
    directory = split.path
    try:
        source = json.loads((directory / "source.json").read_bytes())
        # splits.csv omits skipped images. A split without size_mismatch was made with the boxes as written.
        policy = ReadPolicy(unlabeled="negative", size_mismatch=source.get("size_mismatch", "keep")) | split.policy
        rename = {**source["rename"], **split.rename}
        annotation_source = AnnotationSource(
            (directory / source["data"]).resolve(), split.classes or source["classes"], rename, policy
        )
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{directory / 'source.json'}: is damaged ({error}); make the split again") from error
    if not annotation_source.path.exists():
        raise InputError(
            f"{directory / 'source.json'}: the data is no longer at {annotation_source.path}; correct the path there"
        )
    return annotation_source


def apply_splits(annotations: AnnotationSet, directory: Path) -> AnnotationSet:
    """Return the images that splits.csv lists, with its splits and groups."""
    table = directory / "splits.csv"
    records = {annotations.get_image_name(record): replace(record, splits=set()) for record in annotations.records}
    # A split may list the names of a zip as they were unpacked before unflagged UTF-8 was recognized.
    by_name = {spelling: record for name, record in records.items() for spelling in list_zip_spellings(name)[:1]}
    by_name |= records
    issues = list(annotations.issues)
    for line, (name, group, split) in read_table(table, ["path"], ["group"], ["split"]):
        if (record := by_name.get(name.replace("\\", "/"))) is None:
            issues.append(ValidationIssue("listed image is missing", f"{table}:{line}", name))
        elif split:
            record.group = group
            record.splits.add(normalize_split_name(split))
    if not any(record.splits for record in records.values()):
        raise InputError(f"{table}: puts none of the images of {annotations.root} in a split")
    issues += [
        ValidationIssue("image not in splits.csv left out", str(r.path)) for r in records.values() if not r.splits
    ]
    return replace(annotations, records=[record for record in records.values() if record.splits], issues=issues)

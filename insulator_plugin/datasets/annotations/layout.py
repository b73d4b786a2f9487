"""A dataset's metadata files: its data.yaml, and the split of each image."""

import math
import re
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from insulator_inspect.io.tables import read_text
from insulator_inspect.utils.errors import InputError

from .file_index import FileIndex, normalize_split_name
from .structures import ValidationIssue

STANDARD_SPLITS = ("train", "val", "test")
NO_SPLIT = "default"  # CVAT's subset for a task that has none
_DATASET_KEY = re.compile(rb"\b(names|train)\b[\"']?\s*:", re.I)


def read_yaml(path: Path) -> dict[str, Any]:
    """Load a mapping with every value as a string, so that a class called "no" or "007" keeps its name."""
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not valid YAML ({' '.join(str(error).split())})") from error
    except RecursionError as error:
        raise InputError(f"{path}: is nested too deeply") from error
    return {key.strip().lower(): value for key, value in content.items()} if isinstance(content, dict) else {}


def read_data_root(data_yaml: Path) -> str:
    """Return the ``path`` entry of a data.yaml, by default its own directory."""
    if not isinstance(root := read_yaml(data_yaml).get("path") or ".", str):
        raise InputError(f"{data_yaml}: path must be one directory")
    return root


def count_keypoint_values(data_yaml: Path | None) -> int | None:
    """Return the number of values that follow the box in a YOLO pose row, or None without ``kpt_shape``."""
    shape = read_yaml(data_yaml).get("kpt_shape") if data_yaml else None
    match shape:
        case None | "" | "null" | "~":
            return None
        case []:
            return 0
        case [str(count), "2" | "3"] if count.isdecimal():
            return math.prod(map(int, shape))
    raise InputError(f"{data_yaml}: kpt_shape must be [COUNT, 2] or [COUNT, 3]")


def _is_data_yaml(path: Path) -> bool:
    """Other YAML files, such as OpenCV's camera calibrations, need not be valid."""
    if path.stem.lower() != "data" and not _DATASET_KEY.search(path.read_bytes().replace(b"\0", b"")):
        return False
    content = read_yaml(path)
    return "names" in content or "kpt_shape" in content or isinstance(content.get("train"), str | list)


def find_data_yaml(file_index: FileIndex) -> Path | None:
    """Return the dataset's data.yaml, or the only YAML file that has its keys, or None."""
    paths = file_index.filter_by_suffix(".yaml", ".yml")
    matches = [path for path in paths if path.stem.lower() == "data" and _is_data_yaml(path)]
    matches = matches or [path for path in paths if _is_data_yaml(path)]
    if len(matches) > 1:
        raise InputError(
            f"{file_index.root}: holds both {matches[0]} and {matches[1]}; give the one you mean as the data"
        )
    return matches[0] if matches else None


def infer_split_from_path(path: Path, root: Path) -> str | None:
    """Return the innermost split named by a path such as valid/images, train2017 or instances_val.json."""
    for part in reversed(path.parts[len(root.parts) :]):
        names = {normalize_split_name(word) for word in re.findall("[a-z]+", part.lower())} & {*STANDARD_SPLITS}
        if len(names) == 1:
            return names.pop()
    return None


def _resolve_split_entry(entry: str, data_yaml: Path, file_index: FileIndex) -> Path | None:
    """Return the longest existing suffix of ``entry``, which may start with ../ or another machine's path."""
    declared_path = PureWindowsPath(read_data_root(data_yaml), entry)
    parts = [part for part in declared_path.parts if part not in ("..", declared_path.anchor)]
    base = data_yaml.parent if data_yaml.is_relative_to(file_index.root) else file_index.root
    # A bare images/ at the end of a longer entry would put every image in this split.
    starts = [i for i in range(len(parts)) if parts[i:] != ["images"] or len(PureWindowsPath(entry).parts) == 1]
    for start in starts:
        for spelling in ({}, {"val": "valid"}, {"valid": "val"}):
            if path := file_index.find_path(base.joinpath(*(spelling.get(part, part) for part in parts[start:]))):
                return path
    return None


def _read_image_list(path: Path, file_index: FileIndex, issues: list[ValidationIssue]) -> list[Path]:
    image_paths = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if image_path := file_index.find_image(line.strip(), path):
            image_paths.append(image_path)
        elif line.strip():
            issues.append(ValidationIssue("listed image is missing", f"{path}:{number}", line.strip()))
    return image_paths


def read_declared_splits(
    file_index: FileIndex, data_yaml: Path | None, issues: list[ValidationIssue]
) -> dict[Path, set[str]]:
    """Return each image's splits, as data.yaml, ImageSets/Main or lists such as train.txt declare them."""
    sources: list[tuple[str, Path]] = []
    for key, value in read_yaml(data_yaml).items() if data_yaml else ():
        if data_yaml is None or key in ("path", "names", "nc", "download") or isinstance(value, dict):
            continue
        for entry in [value] if isinstance(value, str) else value:
            if not isinstance(entry, str) or entry.strip().lower() in ("", "null", "~") or "\n" in entry:
                continue
            if path := _resolve_split_entry(entry.strip(), data_yaml, file_index):
                sources += [(normalize_split_name(key), path)] if path.is_dir() or path.suffix.lower() == ".txt" else []
            elif normalize_split_name(key) in STANDARD_SPLITS:
                issues.append(
                    ValidationIssue("split is missing", str(data_yaml), f"{key}: {entry}", is_fatal=key != "test")
                )
    if not sources:
        for path in file_index.filter_by_suffix(".txt"):
            name = normalize_split_name(path.stem)
            # CLASS_SPLIT.txt flags each image of a split as having the class or not.
            is_class_list = re.search(f"_(train(ing|val)?|val(id|idation)?|test(ing)?|{NO_SPLIT})$", name)
            is_voc_list = path.parent.name == "Main" and not is_class_list
            if (is_voc_list or name in STANDARD_SPLITS) and not file_index.has_image(path.stem):
                sources.append((name, path))
        if "train" not in dict(sources):
            sources = [("train" if name == "trainval" else name, path) for name, path in sources]
        sources = [(name, path) for name, path in sources if name != "trainval"]

    splits = defaultdict(set)
    for name, path in sources:
        if name == NO_SPLIT:
            continue
        prefix = path.parts
        inside = (image_path for image_path in file_index.images if image_path.parts[: len(prefix)] == prefix)
        for image_path in inside if path.is_dir() else _read_image_list(path, file_index, issues):
            splits[image_path].add(name)
    return dict(splits)

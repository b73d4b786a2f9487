"""Finds the COCO files that list given images, without reading those images as a dataset."""

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import list_files

from .coco_ids import CocoEntry
from .file_index import FileIndex
from .readers.coco import read_coco
from .readers.raw_annotation import PARSE_ERRORS, describe_parse_error

logger = logging.getLogger(__name__)

MAX_LEVELS_ABOVE = 2  # of a dataset's root above an input, as for ROOT/images/val
_ANNOTATION_DIRECTORY = re.compile(r"ann|label|json", re.I)

type EntriesByPath = dict[Path, list[CocoEntry]]


def _get_stem(name: str) -> str:
    return normalize_class_name(PureWindowsPath(name).stem)


def _read_entries(path: Path, content: bytes) -> list[CocoEntry]:
    try:
        raw_annotations = read_coco(path, json.loads(content)) or ()
    except (RecursionError, *PARSE_ERRORS) as error:
        raise InputError(f"{path}: is not a valid COCO file ({describe_parse_error(error)})") from error
    return [entry for raw_annotation in raw_annotations for entry in raw_annotation.coco_entries]


def _pair_entries(entries: Sequence[CocoEntry], file_index: FileIndex, images: Iterable[Path]) -> EntriesByPath:
    """Pair ``entries`` with ``images`` by the rules of the dataset reader."""
    paired: EntriesByPath = {}
    for entry in entries:
        with suppress(InputError):  # the name fits two images
            if image := file_index.find_image(entry.file_name.strip(), entry.file.path):
                paired.setdefault(image.resolve(), []).append(entry)
    return {image: paired[image.resolve()] for image in images if image.resolve() in paired}


def read_coco_entries(path: Path, images: Sequence[Path]) -> EntriesByPath:
    """Return the entries of ``images`` in the COCO file at ``path``, which must list at least one of them."""
    if not path.is_file():
        raise InputError(f"{path}: no such annotation file")
    files = [Path(os.path.abspath(image)) for image in images]
    file_index = FileIndex(Path(os.path.commonpath([file.parent for file in files])), files)
    if not (paired := _pair_entries(_read_entries(path, path.read_bytes()), file_index, images)):
        raise InputError(f"{path}: is not a COCO file that lists any of the images, such as {images[0].name}")
    return paired


def _list_json_files(root: Path) -> list[Path]:
    paths = []
    with suppress(OSError):
        subdirectories = [path for path in root.iterdir() if _ANNOTATION_DIRECTORY.search(path.name) and path.is_dir()]
        for directory in (root, *subdirectories):
            paths += sorted(directory.glob("[!.]*.json", case_sensitive=False))
    return paths


def _list_candidate_roots(inputs: Sequence[Path], images: Sequence[Path]) -> list[Path]:
    """Return the directories from each image's own to ``MAX_LEVELS_ABOVE`` an input, outermost first."""
    input_directories = {Path(os.path.abspath(path if path.is_dir() else path.parent)) for path in inputs}
    roots = {root for path in input_directories for root in (path, *path.parents[:MAX_LEVELS_ABOVE])}
    for directory in {Path(os.path.abspath(image.parent)) for image in images}:
        roots.update(path for path in (directory, *directory.parents) if input_directories.intersection(path.parents))
    return sorted(roots)


def find_coco_entries(inputs: Sequence[Path], images: Sequence[Path], excluded: Sequence[Path]) -> EntriesByPath:
    """Return the entries of ``images`` in the COCO files of the dataset around them.

    Args:
        inputs: The files and directories that the user named.
        images: The images in them.
        excluded: Resolved directories whose files are no part of a dataset.
    """

    def is_included(path: Path) -> bool:
        return not any(map(path.resolve().is_relative_to, excluded))

    stems, read_paths = {_get_stem(image.name) for image in images}, set()
    entries_by_path: EntriesByPath = {}
    for root in _list_candidate_roots(inputs, images):
        file_index = None
        for path in filter(is_included, _list_json_files(root)):
            if path in read_paths or not (path.is_file() and os.access(path, os.R_OK)):
                continue
            read_paths.add(path)
            content = path.read_bytes()
            try:
                entries = _read_entries(path, content) if b'"categories"' in content else []
            except InputError as error:
                logger.warning(f"{error}, so its IDs are not used.")
                continue
            if entries := [entry for entry in entries if _get_stem(entry.file_name.strip()) in stems]:
                if file_index is None:  # it has the namesakes too, which an entry may mean instead
                    files = (file for file in list_files(root, keep_file_links=True) if _get_stem(file.name) in stems)
                    file_index = FileIndex(root, list(filter(is_included, files)))
                for image, image_entries in _pair_entries(entries, file_index, images).items():
                    entries_by_path.setdefault(image, []).extend(image_entries)
    return entries_by_path

"""Finds the COCO files that list given images, without reading those images as a dataset."""

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from insulator_inspect.io.images import UnreadableImageError, read_image_header
from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import list_files

from .coco_ids import CocoEntry
from .coordinate_frames import FrameResolver, PairedAnnotation
from .file_index import FileIndex
from .readers.coco import read_coco
from .readers.raw_annotation import PARSE_ERRORS, RawAnnotation, describe_parse_error

logger = logging.getLogger(__name__)

MAX_LEVELS_ABOVE = 2  # of a dataset's root above an input, as for ROOT/images/val
_ANNOTATION_DIRECTORY = re.compile(r"ann|label|json", re.I)

type EntriesByPath = dict[Path, list[CocoEntry]]
type _AnnotationsByPath = dict[Path, list[RawAnnotation]]


def _get_stem(name: str) -> str:
    return normalize_class_name(PureWindowsPath(name).stem)


def _parse_coco_file(path: Path, content: bytes) -> list[RawAnnotation]:
    try:
        return read_coco(path, json.loads(content)) or []
    except (RecursionError, *PARSE_ERRORS) as error:
        raise InputError(f"{path}: is not a valid COCO file ({describe_parse_error(error)})") from error


def _pair_annotations(
    raw_annotations: Sequence[RawAnnotation], file_index: FileIndex, images: Iterable[Path]
) -> _AnnotationsByPath:
    """Pair ``raw_annotations`` with ``images`` by the rules of the dataset reader."""
    paired: _AnnotationsByPath = {}
    for raw_annotation in raw_annotations:
        with suppress(InputError):  # the name fits two images
            if image := file_index.find_image(raw_annotation.image_name, raw_annotation.source):
                paired.setdefault(image.resolve(), []).append(raw_annotation)
    return {image: paired[image.resolve()] for image in images if image.resolve() in paired}


def _resolve_entries(paired: _AnnotationsByPath, size_mismatch: str | None) -> EntriesByPath:
    """Return the entries of the readable images, with the frames that the dataset reader would find."""
    pairs = []
    for image, raw_annotations in paired.items():
        with suppress(UnreadableImageError):  # the caller reports it when it decodes the image
            header = read_image_header(image)
            pairs += [PairedAnnotation(raw_annotation, image, header) for raw_annotation in raw_annotations]
    resolver = FrameResolver(pairs, size_mismatch)
    if ambiguous := next(filter(resolver.is_ambiguous, pairs), None):
        logger.warning(
            f"{ambiguous.raw_annotation.source} declares another size for {ambiguous.image.name}, and COCO output "
            "uses the declared size. Pass --size-mismatch keep if that size is wrong."
        )
    entries_by_path: EntriesByPath = {}
    for pair in pairs:
        entries_by_path.setdefault(pair.image, []).extend(resolver.list_coco_entries(pair))
    return entries_by_path


def read_coco_entries(path: Path, images: Sequence[Path], size_mismatch: str | None) -> EntriesByPath:
    """Return the entries of ``images`` in the COCO file at ``path``, which must list at least one of them."""
    if not path.is_file():
        raise InputError(f"{path}: no such annotation file")
    files = [Path(os.path.abspath(image)) for image in images]
    file_index = FileIndex(Path(os.path.commonpath([file.parent for file in files])), files)
    if not (paired := _pair_annotations(_parse_coco_file(path, path.read_bytes()), file_index, images)):
        raise InputError(f"{path}: is not a COCO file that lists any of the images, such as {images[0].name}")
    return _resolve_entries(paired, size_mismatch)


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


def find_coco_entries(
    inputs: Sequence[Path], images: Sequence[Path], excluded: Sequence[Path], size_mismatch: str | None
) -> EntriesByPath:
    """Return the entries of ``images`` in the COCO files of the dataset around them.

    Args:
        inputs: The files and directories that the user named.
        images: The images in them.
        excluded: Resolved directories whose files are no part of a dataset.
        size_mismatch: The ``policy`` of ``FrameResolver``.
    """

    def is_included(path: Path) -> bool:
        return not any(map(path.resolve().is_relative_to, excluded))

    stems, read_paths = {_get_stem(image.name) for image in images}, set()
    paired: _AnnotationsByPath = {}
    for root in _list_candidate_roots(inputs, images):
        file_index = None
        for path in filter(is_included, _list_json_files(root)):
            if path in read_paths or not (path.is_file() and os.access(path, os.R_OK)):
                continue
            read_paths.add(path)
            content = path.read_bytes()
            try:
                raw_annotations = _parse_coco_file(path, content) if b'"categories"' in content else []
            except InputError as error:
                logger.warning(f"{error}, so its IDs are not used.")
                continue
            if raw_annotations := [raw for raw in raw_annotations if _get_stem(raw.image_name) in stems]:
                if file_index is None:  # it has the namesakes too, which an entry may mean instead
                    files = (file for file in list_files(root, keep_file_links=True) if _get_stem(file.name) in stems)
                    file_index = FileIndex(root, list(filter(is_included, files)))
                for image, image_annotations in _pair_annotations(raw_annotations, file_index, images).items():
                    paired.setdefault(image, []).extend(image_annotations)
    return _resolve_entries(paired, size_mismatch)

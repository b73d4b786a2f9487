"""Writes and deletes files in a report directory, and only those that its store records as the report's own."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from pathlib import Path

from ..store.database import Store
from ..structures.results import THUMBNAIL_DIRECTORY, InspectionResult, list_thumbnail_names
from ..utils.errors import InputError
from ..utils.manifest import OutputManifest

logger = logging.getLogger(__name__)


def check_absent(directory: Path, names: Iterable[str]) -> None:
    """Raise if one of ``names``, which are not the report's own files, exists in ``directory``."""
    for name in names:
        if os.path.lexists(directory / name):
            raise InputError(
                f"{directory / name}: would be overwritten, but is not a file of this report; "
                "move it or use another --out"
            )


def claim_outputs(store: Store, names: Collection[str]) -> None:
    """Record ``names`` as the report's own, unless a file of the user has one of them."""
    new_names = [name for name in names if not store.is_output(name)]
    check_absent(store.directory, new_names)
    if new_names:
        store.add_outputs(new_names)


def has_file(directory: Path, name: str) -> bool:
    """Return whether a file exists and is not empty."""
    path = os.path.join(directory, name)
    return os.path.isfile(path) and os.path.getsize(path) > 0


def rename_edited_exports(directory: Path, names: Iterable[str]) -> None:
    """Give each export that differs from its recorded content a new name, so that writing it again loses no edit."""
    manifest = OutputManifest(directory)
    for name in names:
        # An export with no recorded hash is from an earlier release.
        if has_file(directory, name) and (path := manifest.find_foreign_file([name], recognize=lambda path: True)):
            candidates = (path.with_stem(f"{path.stem}.edited-{number}") for number in count(1))
            new_path = path.rename(next(candidate for candidate in candidates if not os.path.lexists(candidate)))
            logger.warning("%s was edited since it was exported. The edited file is now %s", path, new_path.name)


def has_all_thumbnails(directory: Path, results: Iterable[InspectionResult]) -> bool:
    """Return whether every preview and crop of ``results`` exists."""
    return all(has_file(directory, name) for result in results for name in list_thumbnail_names(result))


def write_thumbnails(store: Store, thumbnails: Mapping[str, bytes]) -> None:
    """Write JPEG data by relative path."""
    paths = {name: store.directory / name for name in thumbnails}
    # A kill loses the store's uncommitted rows, and leaves complete or truncated thumbnails that they recorded.
    if existing_names := [name for name in thumbnails if paths[name].is_file()]:
        store.add_outputs(name for name in existing_names if thumbnails[name].startswith(paths[name].read_bytes()))
    claim_outputs(store, thumbnails)
    (store.directory / THUMBNAIL_DIRECTORY).mkdir(exist_ok=True)
    for name, data in thumbnails.items():
        paths[name].unlink(missing_ok=True)  # it may be a link, or share its inode with a backup
        paths[name].write_bytes(data)


def delete_outputs(store: Store, names: Collection[str]) -> None:
    """Delete files of the report."""
    for name in names:
        (store.directory / name).unlink(missing_ok=True)
    store.remove_outputs(names)

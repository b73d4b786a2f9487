"""Finds a report's source files by content ID. A report holds no absolute path, so the user's cache holds those."""

import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from ..structures.results import InspectionResult
from ..utils.errors import InputError
from ..utils.files import get_cache_directory, get_file_state, list_files
from .content_id import compute_content_id
from .discovery import InputSource
from .images import decode_image

CACHE_NAME = "source_paths.sqlite"
# Version 0 had only the table "paths", with one path for each content ID.
_CACHE_SCHEMA = """BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS paths (content_id TEXT PRIMARY KEY, path BLOB, state TEXT);
CREATE TABLE IF NOT EXISTS copies (content_id TEXT, path BLOB, state TEXT, PRIMARY KEY (content_id, path));
INSERT OR IGNORE INTO copies SELECT * FROM paths; DROP TABLE paths; PRAGMA user_version = 1; COMMIT"""

type FileState = tuple[int, int, int]


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(get_cache_directory() / CACHE_NAME)) as connection, connection:
        if not connection.execute("PRAGMA user_version").fetchone()[0]:
            connection.executescript(_CACHE_SCHEMA)
        yield connection


def _store_paths(entries: Iterable[tuple[str, Path, FileState | None]]) -> None:
    """Record (content ID, absolute path, file state) in the cache. The state is None if the file was not hashed.

    An unusable cache is no error, because ``--photos`` does the same job.
    """
    rows = [(content_id, os.fsencode(path), str(state)) for content_id, path, state in entries]
    with suppress(OSError, sqlite3.Error), _open_cache() as connection:
        connection.executemany("INSERT OR REPLACE INTO copies VALUES (?, ?, ?)", rows)


def cache_source_paths(sources: Iterable[InputSource], content_ids: Mapping[str, str]) -> None:
    """Record where ``sources`` are. ``content_ids`` are by fingerprint, and a source without one is left out."""
    _store_paths(
        (content_id, source.path, source.state)
        for source in sources
        if (content_id := content_ids.get(source.fingerprint or ""))
    )


def read_cached_paths(content_ids: Iterable[str]) -> dict[str, dict[Path, str]]:
    """Return the state of each recorded copy of each of ``content_ids``, the latest copy first."""
    paths = defaultdict[str, dict[Path, str]](dict)
    with suppress(OSError, sqlite3.Error), _open_cache() as connection:
        query = "SELECT path, state FROM copies WHERE content_id = ? ORDER BY rowid DESC"
        for content_id in content_ids:
            paths[content_id] = {
                Path(os.fsdecode(path)): state for path, state in connection.execute(query, [content_id])
            }
    return paths


def _get_size(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return path.stat().st_size if path.is_file() else None
    return None


class SourceLocator:
    """Looks in the cache, under ``source_directories`` and beside the report. It may be used from several threads."""

    def __init__(self, report_directory: Path, flight_name: str, source_directories: Sequence[Path] = ()) -> None:
        """Check that ``source_directories`` exist. Nothing is listed until a file is not at its recorded path."""
        if missing := [path for path in source_directories if not path.is_dir()]:
            raise InputError(f"--photos {missing[0]}: no such directory; correct the path or reconnect the drive")
        self._source_directories = [path.resolve() for path in source_directories]
        directory = report_directory.resolve()
        self._roots = [*self._source_directories, directory.parent / flight_name, directory.parent, directory]
        self._content_ids: dict[tuple[Path, FileState], str] = {}
        self._hash_lock = threading.Lock()

    @cached_property
    def _listed_files(self) -> dict[str | int | None, list[Path]]:
        """The files under the source directories, both by base name and by size."""
        index = defaultdict[str | int | None, list[Path]](list)
        for directory in self._source_directories:
            for path in list_files(directory):
                index[path.name].append(path)
                index[_get_size(path)].append(path)
        return index

    def iterate_candidates(self, result: InspectionResult, cached_paths: Iterable[Path] = ()) -> Iterator[Path]:
        """Yield the files that may be the source of ``result``, by name or size, the most likely first."""
        size = result.get("file_size")

        def iterate_paths() -> Iterator[Path]:
            yield from cached_paths
            yield from (root / result["path"] for root in self._roots)
            yield from self._listed_files.get(PurePosixPath(result["path"]).name, ())
            yield from self._listed_files.get(size, ()) if size else ()

        for path in iterate_paths():
            if (actual_size := _get_size(path)) is not None and size in (None, actual_size):
                yield path

    def find_source(self, result: InspectionResult) -> Path | None:
        """Return a file that has the content ID of ``result``, or None."""
        if not (content_id := result.get("content_id")):
            return None
        cached_states = read_cached_paths([content_id])[content_id]
        for path in self.iterate_candidates(result, cached_states):
            with suppress(OSError):
                state = get_file_state(path)
                if cached_states.get(path) == str(state):
                    return path
                with self._hash_lock:  # concurrent requests for frames of one video hash it once
                    if (path, state) not in self._content_ids:
                        self._content_ids[path, state] = compute_content_id(path)
                if self._content_ids[path, state] == content_id:
                    _store_paths([(content_id, path, state)])
                    return path
        return None

    def list_missing_files(self, results: Iterable[InspectionResult]) -> list[str]:
        """Return the names of the inspected files that have no candidate, and cache the paths of the others.

        No file is read, so this is quick on a large flight.
        """
        files = {result["path"]: result for result in results if "preview" in result}
        cache = read_cached_paths(result.get("content_id") or "" for result in files.values())
        missing_names, new_entries = [], []
        for name, result in files.items():
            content_id = result.get("content_id") or ""
            path = next(self.iterate_candidates(result, cache[content_id]), None)
            if path is None or not content_id:
                missing_names.append(name)
            elif path not in cache[content_id]:
                new_entries.append((content_id, path, None))
        _store_paths(new_entries)
        return missing_names


def read_source_image(path: Path, time_s: float | None) -> np.ndarray:
    """Return the upright BGR pixels of an image file, or of a video's frame at ``time_s``, at full resolution.

    Raises:
        UnreadableImageError: The image or the frame cannot be decoded.
    """
    if time_s is None:
        return decode_image(path)[0]
    from .video import read_frame_at

    return read_frame_at(path, time_s)

"""File listing, output directory locks and atomic writes."""

import errno
import hashlib
import json
import os
import re
import shutil
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .errors import InputError, OutputLockedError, attribute_write_errors

LOCK_NAME = ".insulator.lock"
_PARTIAL_NAME = re.compile(r"\.partial-\d+-(?P<target>.+?)(?P<lock>\.lock)?")
_IGNORED = {"__macosx", "@eadir", "work_dirs", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}

_output_locks: set[Path] = set()  # the lock files that this process holds through lock_output_directory
_write_observers: list[Callable[[Path, Path], None]] = []


def list_files(
    root: Path, on_error: Callable[[OSError], None] | None = None, keep_file_links: bool = False
) -> list[Path]:
    """List the files below ``root`` in sorted order, except hidden files and system files.

    Symbolic links are followed. A directory that is reached by several paths is listed once, under its real path if
    that is below ``root``. A link to a file is left out if its target is listed already, unless ``keep_file_links``
    is set: in a dataset, the location of a link can assign its image to a split.
    """

    def select_visible(names: list[str]) -> list[str]:
        return sorted(name for name in names if name[0] != "." and name.lower() not in _IGNORED)

    files: list[Path] = []
    visited: set[str] = set()  # real paths of directories and files
    pending = deque([root])  # links go to the back, so every real path is visited before any link to it
    while pending:
        path = pending.popleft()
        is_file_link = path != root and not os.path.isdir(path)
        if (real_path := os.path.realpath(path)) in visited and not (is_file_link and keep_file_links):
            continue
        visited.add(real_path)
        if is_file_link:
            files.append(path)
            continue
        try:
            with os.scandir(path) as iterator:
                entries = {entry.name: entry for entry in iterator}
        except OSError as error:
            if on_error:
                on_error(error)
            continue
        subdirectories = []
        for name in select_visible(list(entries)):
            if entries[name].is_symlink() or entries[name].is_junction():
                pending.append(path / name)
            elif entries[name].is_dir():
                subdirectories.append(path / name)
            elif (real_file := os.path.join(real_path, name)) not in visited or keep_file_links:
                visited.add(real_file)
                files.append(path / name)
        pending.extendleft(subdirectories)
    return sorted(files, key=lambda file: (file.parent.parts, file.name))


def get_file_state(path: Path) -> tuple[int, int, int]:
    """Return (size, mtime, ctime), to detect changes. Copying tools restore the mtime, but cannot restore the ctime."""
    stat_result = path.stat()
    return stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns


def hash_file(path: Path) -> str:
    """Compute the SHA-256 of a file's content, in hexadecimal."""
    with attribute_write_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_cache_directory() -> Path:
    """Return ``$INSULATOR_CACHE``, or else the platform's cache directory for this project."""
    return Path(os.environ.get("INSULATOR_CACHE") or user_cache_path("insulator"))


@contextmanager
def _hold_lock(lock_path: Path, blocking: bool) -> Iterator[None]:
    """Hold an OS lock, which ends with the process. Raises ``Timeout`` if it is taken and ``blocking`` is false."""
    with FileLock(lock_path, blocking=blocking):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file; there filelock deletes it on release
                lock_path.unlink()


@contextmanager
def lock_output_directory(directory: Path, lock_name: str = LOCK_NAME, blocking: bool = False) -> Iterator[None]:
    """Create ``directory``, be its only writer for the duration of the block, and remove stale partial files from it.

    A directory that this call created is removed again if the block leaves it empty. Commands that write disjoint
    parts of one directory use a different ``lock_name`` for each part.

    Raises:
        OutputLockedError: Another process or thread holds the lock, and ``blocking`` is false.
    """
    if os.path.lexists(directory) and not directory.is_dir():
        raise InputError(f"{directory}: is not a directory; use another output directory")
    absolute_directory, existed = directory.resolve(), directory.exists()
    lock_path = absolute_directory / lock_name
    check_output_locks(lock_path)
    with ExitStack() as stack:
        stack.enter_context(attribute_write_errors(directory))
        if not existed:
            stack.callback(_remove_if_empty, absolute_directory)
        try:
            stack.enter_context(_hold_lock(lock_path, blocking))
        except Timeout as error:
            raise OutputLockedError(
                f"{directory}: another command is writing to this directory; wait until it ends, "
                "or use another output directory"
            ) from error
        _output_locks.add(lock_path)
        stack.callback(_output_locks.remove, lock_path)
        remove_partial_files(directory)
        yield


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def check_output_locks(path: Path) -> None:
    """Raise ``FileNotFoundError`` if a locked directory above ``path`` has vanished, as one on a removed card does.

    Without this check, the next write would recreate the directory below the empty mount point.
    """
    parents = path.resolve().parents
    for lock_path in _output_locks.copy():
        if lock_path.parent in parents and not lock_path.exists():
            raise FileNotFoundError(errno.ENOENT, "The output directory has disappeared", str(lock_path.parent))


def _remove_temp_path(path: Path) -> None:
    """Remove a hidden temporary path of ``write_atomically``. No other directory is ever removed with its files."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@contextmanager
def observe_atomic_writes(observer: Callable[[Path, Path], None]) -> Iterator[None]:
    """Within the block, call ``observer(temp_path, path)`` just before ``write_atomically`` replaces a path."""
    _write_observers.append(observer)
    try:
        yield
    finally:
        _write_observers.remove(observer)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, for a file or a directory that replaces ``path`` if the block succeeds.

    The temporary path has a lock file, by which ``remove_partial_files`` tells a killed writer from a live one.
    Each call lists the parent directory once, to remove what killed writers left there.
    """
    check_output_locks(path)
    temp_path = path.with_name(f".partial-{os.getpid()}-{path.name}")
    with attribute_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_partial_files(path.parent, path.name)
        with _hold_lock(Path(f"{temp_path}.lock"), blocking=True):
            try:
                yield temp_path
                if temp_path.is_file():
                    with temp_path.open("rb+") as file:
                        os.fsync(file.fileno())
                for observer in _write_observers.copy():
                    observer(temp_path, path)
                # Cache directories are content-addressed, so that of a concurrent writer is equivalent.
                if not (path.is_dir() and temp_path.is_dir() and path.is_relative_to(get_cache_directory())):
                    if temp_path.is_dir():
                        _remove_if_empty(path)  # Windows cannot rename onto a directory, even an empty one
                    temp_path.replace(path)
            finally:
                _remove_temp_path(temp_path)


@contextmanager
def write_text_atomically(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 text file without newline translation. See ``write_atomically``."""
    with (
        write_atomically(path) as temp_path,
        temp_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        yield file


def remove_partial_files(directory: Path, target_name: str | None = None) -> None:
    """Remove the temporary files and directories that killed processes left in the middle of ``write_atomically``.

    A temporary path is recognized by its lock file, or else by being named after ``target_name``.
    """
    for name in os.listdir(directory):
        if (match := _PARTIAL_NAME.fullmatch(name)) and (match["lock"] or match["target"] == target_name):
            temp_path = directory / name.removesuffix(".lock")
            # Timeout: the writer is alive. PermissionError: the path is another user's, in a shared directory.
            with suppress(Timeout, PermissionError), _hold_lock(Path(f"{temp_path}.lock"), blocking=False):
                _remove_temp_path(temp_path)


def write_json(path: Path, value: Any) -> None:
    """Write ``value`` atomically as indented UTF-8 JSON."""
    with write_text_atomically(path) as file:
        file.write(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def make_unique_stems(paths: Sequence[Path]) -> list[str]:
    """Return the stripped stems of ``paths``, with a numeric suffix on each case-insensitive duplicate.

    A numbered stem is never that of another of ``paths``, so a file named after it cannot be taken for the other's.
    """

    def get_key(stem: str) -> str:
        return unicodedata.normalize("NFC", stem).casefold()

    stems = [path.stem.strip() for path in paths]
    reserved_keys = set(map(get_key, stems))
    numbers: dict[str, Iterator[int]] = {}
    for index in sorted(range(len(paths)), key=lambda index: stems[index] != paths[index].stem):
        if (key := get_key(stems[index])) not in numbers:
            numbers[key] = count(2)
            continue
        number = next(number for number in numbers[key] if f"{key}_{number}" not in reserved_keys)
        stems[index] += f"_{number}"
    return stems

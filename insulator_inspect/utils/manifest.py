"""A manifest of the files that commands wrote in a directory, so that no command overwrites or deletes any other file.

A file is an output only while it has a recorded content. The hash of new content is appended to a journal before the
content appears under its name, so after a kill an output can still be told from a file that was edited since.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from threading import Lock

from .errors import InputError, attribute_write_errors
from .files import check_output_locks, hash_file, list_files, lock_output_directory, observe_atomic_writes, write_json

MANIFEST_NAME = ".insulator-outputs.json"
JOURNAL_NAME = ".insulator-outputs.jsonl"

type Recognizer = Callable[[Path], bool]  # whether a file that the manifest lacks is an earlier output, by its content


def _get_temp_path(path: Path) -> Path:
    return path.with_name(f".partial-{path.name}")


class OutputManifest:
    """The recorded outputs of ``directory``, by relative POSIX path. Only the holder of its lock may change them."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._journal_lock = directory, Lock()
        self._hashes: dict[str, list[str]] = defaultdict(list)  # a file that is being replaced has either content
        self._journaled_names: set[str] = set()
        self._read_manifest()
        self._read_journal()

    def _read_manifest(self) -> None:
        path = self.directory / MANIFEST_NAME
        try:
            entries = dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: is damaged ({error}); delete it, or use another output directory") from error
        # Earlier releases stored null for a file that was being written, and one hash for a whole directory.
        for name, expected_hash in entries.items():
            if expected_hash and (self.directory / name).is_dir():
                hashes = {file: hash_file(file) for file in list_files(self.directory / name)}
                if hashlib.sha256("".join(hashes.values()).encode()).hexdigest() == expected_hash:
                    self._hashes.update({self._get_name(file): [file_hash] for file, file_hash in hashes.items()})
            elif expected_hash:
                self._hashes[name].append(expected_hash)

    def _read_journal(self) -> None:
        path = self.directory / JOURNAL_NAME
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # a line that a kill cut short, whose file was therefore not written
                name, file_hash = json.loads(line)
                self._hashes[name].append(file_hash)
                self._journaled_names.add(name)

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def _is_output(self, path: Path, recognize: Recognizer | None = None) -> bool:
        if hashes := self._hashes.get(self._get_name(path)):
            return path.is_file() and hash_file(path) in hashes
        if recognize and recognize(path):
            return True
        return path.is_dir() and all(self._is_output(file) for file in list_files(path))

    def find_foreign_file(self, names: Collection[str], recognize: Recognizer | None = None) -> Path | None:
        """Return the first of ``names`` that exists and is not an unchanged output, or a file in the way of one."""
        for parent in sorted({parent for name in names for parent in PurePosixPath(name).parents[:-1]}):
            if os.path.lexists(path := self.directory / parent) and not path.is_dir():
                return path
        paths = (self.directory / name for name in names)
        return next((path for path in paths if os.path.lexists(path) and not self._is_output(path, recognize)), None)

    def check(self, names: Collection[str], recognize: Recognizer | None = None) -> None:
        """Raise ``InputError`` if writing ``names`` would overwrite a foreign or edited file."""
        if path := self.find_foreign_file(names, recognize):
            raise InputError(
                f"{path}: would be overwritten, but it was edited or is not recorded as this command's output; "
                "move it, or use another output directory"
            )

    def list_outputs(self, subdirectories: Collection[str]) -> list[str]:
        """Return the recorded names below any of ``subdirectories``."""
        return [name for name in self._hashes if name.partition("/")[0] in subdirectories and "/" in name]

    def record(self, name: str, file_hash: str) -> None:
        """Record a content that ``name`` has, or is about to have."""
        path = self.directory / JOURNAL_NAME
        with self._journal_lock, attribute_write_errors(path), path.open("a", encoding="ascii") as journal:
            journal.write("\n" + json.dumps([name, file_hash]))  # first, to end a line that was cut short
            self._hashes[name].append(file_hash)

    def write_bytes(self, name: str, content: bytes) -> None:
        """Write and record one of many files. Unlike ``write_atomically``, it lists no directory and does not sync."""
        path = self.directory / name
        check_output_locks(path)
        self.record(name, hashlib.sha256(content).hexdigest())
        with attribute_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _get_temp_path(path).write_bytes(content)
            self.check([name])
            _get_temp_path(path).replace(path)

    def remove_outputs(self, names: Iterable[str]) -> None:
        """Delete the files ``names``, which the caller has checked, and the directories that this leaves empty."""
        parents: set[PurePosixPath] = set()
        for name in names:
            (self.directory / name).unlink(missing_ok=True)
            parents.update(PurePosixPath(name).parents[:-1])
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):  # it has other files
                (self.directory / parent).rmdir()

    def merge_journal(self) -> None:
        """Store one hash for each file that exists, and delete the journal and the temporary files that it names."""
        entries = {}
        for name, hashes in self._hashes.items():
            path = self.directory / name
            if name in self._journaled_names:
                _get_temp_path(path).unlink(missing_ok=True)
            if path.is_file():
                current_hash = hash_file(path) if len(set(hashes)) > 1 else None
                entries[name] = current_hash if current_hash in hashes else hashes[-1]
        if entries:
            write_json(self.directory / MANIFEST_NAME, dict(sorted(entries.items())))
        else:
            (self.directory / MANIFEST_NAME).unlink(missing_ok=True)
        (self.directory / JOURNAL_NAME).unlink(missing_ok=True)


def find_foreign_file(directory: Path, names: Sequence[str], recognize: Recognizer | None = None) -> Path | None:
    """Return the first of ``names`` that exists in ``directory`` and is not as a command left it."""
    return OutputManifest(directory).find_foreign_file(names, recognize)


def check_outputs(directory: Path, names: Sequence[str], recognize: Recognizer | None = None) -> None:
    """Raise ``InputError`` if writing ``names`` in ``directory`` would overwrite a foreign or edited file."""
    OutputManifest(directory).check(names, recognize)


@contextmanager
def _record_writes(manifest: OutputManifest, names: Collection[str], check_each_write: bool) -> Iterator[None]:
    """Record each of ``names``, or each file below one, that the block replaces through ``write_atomically``."""
    directory, names = manifest.directory.resolve(), set(names)

    def record_write(temp_path: Path, path: Path) -> None:
        path = path.parent.resolve() / path.name
        if path.is_relative_to(directory) and temp_path.is_file():
            name = path.relative_to(directory).as_posix()
            if name in names or name.partition("/")[0] in names:
                manifest.check([name] if check_each_write else [])
                manifest.record(name, hash_file(temp_path))

    try:
        with observe_atomic_writes(record_write):
            yield
    finally:
        with suppress(OSError):  # on a full disk the journal stays, and the block's own error is reported
            OutputManifest(manifest.directory).merge_journal()  # read again, for the records of enclosed blocks


@contextmanager
def record_outputs(directory: Path, names: Sequence[str]) -> Iterator[None]:
    """Record what the block writes atomically to ``names``. The caller holds the lock and has checked the names."""
    with _record_writes(OutputManifest(directory), names, check_each_write=False):
        yield


@contextmanager
def write_outputs(
    directory: Path,
    names: Sequence[str],
    recognize: Recognizer | None = None,
    blocking: bool = False,
    clear: Collection[str] = (),
) -> Iterator[OutputManifest]:
    """Lock ``directory`` for a block that writes ``names``, by ``write_atomically`` or ``OutputManifest.write_bytes``.

    Args:
        directory: The output directory.
        names: The files. They are checked before the block, and each again just before it is replaced.
        recognize: Recognizes an output that was written without a manifest.
        blocking: Whether to wait for the lock.
        clear: Subdirectories whose recorded outputs are deleted first. If one was edited, none is.
    """
    with lock_output_directory(directory, blocking=blocking):
        manifest = OutputManifest(directory)
        old_names = manifest.list_outputs(clear)
        manifest.check(dict.fromkeys([*old_names, *names]), recognize)
        with _record_writes(manifest, names, check_each_write=True):
            manifest.remove_outputs(old_names)
            for name in names if recognize else ():  # a recognizer may depend on a file that the block replaces
                if (directory / name).is_file():
                    manifest.record(name, hash_file(directory / name))
            yield manifest

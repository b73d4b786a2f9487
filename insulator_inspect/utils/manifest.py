"""A manifest of the files that commands wrote in a directory, so that no command overwrites any other file."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError
from .files import hash_file, list_files, lock_output_directory, write_json

MANIFEST_NAME = ".insulator-outputs.json"

type Manifest = Mapping[str, str | None]  # the SHA-256 of each file, or None for one that is still being written
type Recognizer = Callable[[Path], bool]  # whether a file that the manifest lacks is an earlier output, by its content


def _read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_NAME
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: is damaged ({error}); delete it, or use another output directory") from error


def _hash_output(path: Path) -> str:
    if not path.is_dir():
        return hash_file(path)
    return hashlib.sha256("".join(map(hash_file, list_files(path))).encode()).hexdigest()


def find_foreign_file(directory: Path, names: Sequence[str], recognize: Recognizer | None = None) -> Path | None:
    """Return the first of ``names`` that exists in ``directory`` and is not as a command left it."""
    manifest = _read_manifest(directory)
    for path in (directory / name for name in names):
        if not path.exists():
            continue
        if path.name in manifest:
            expected_hash = manifest[path.name]
            is_own = expected_hash is None or _hash_output(path) == expected_hash
        else:
            is_own = recognize is not None and recognize(path)
        if not is_own:
            return path
    return None


def check_outputs(directory: Path, names: Sequence[str], recognize: Recognizer | None = None) -> None:
    """Raise ``InputError`` if writing ``names`` in ``directory`` would overwrite a foreign or edited file."""
    if path := find_foreign_file(directory, names, recognize):
        raise InputError(
            f"{path}: would be overwritten, but it was edited or is not recorded as this command's output; "
            "move it, or use another output directory"
        )


def _record_hashes(directory: Path, names: Sequence[str]) -> None:
    manifest = {name: file_hash for name, file_hash in _read_manifest(directory).items() if name not in names}
    manifest |= {name: _hash_output(directory / name) for name in names if (directory / name).exists()}
    if manifest:
        write_json(directory / MANIFEST_NAME, manifest)
    else:
        (directory / MANIFEST_NAME).unlink(missing_ok=True)


@contextmanager
def record_outputs(directory: Path, names: Sequence[str]) -> Iterator[None]:
    """Record what the block writes to ``names`` as outputs. The caller holds the lock and has checked the names."""
    write_json(directory / MANIFEST_NAME, {**_read_manifest(directory), **dict.fromkeys(names)})  # outlives a kill
    try:
        yield
    finally:
        with suppress(OSError):  # on a full disk the names stay recorded, and the block's own error is reported
            _record_hashes(directory, names)


@contextmanager
def write_outputs(
    directory: Path, names: Sequence[str], recognize: Recognizer | None = None, blocking: bool = False
) -> Iterator[None]:
    """Lock ``directory`` for a block that writes the files ``names``, check them before it and record them after it."""
    with lock_output_directory(directory, blocking=blocking):
        check_outputs(directory, names, recognize)
        with record_outputs(directory, names):
            yield

"""Telling a shipped config that was edited in place from one that an upgrade replaced, by the release's hashes."""

from collections.abc import Iterable
from pathlib import Path

from insulator_inspect.utils.files import write_json

from ..compat import config_bases
from ..engine.user_modules import hash_source


def write_shipped_hashes(paths: Iterable[Path]) -> Path:
    """Record ``paths`` as the shipped configs, with their present contents. Return the path of the record."""
    directory = config_bases.CONFIG_DIRECTORY
    hashes = {path.relative_to(directory).as_posix(): hash_source(path.read_bytes()) for path in paths}
    write_json(directory / config_bases.SHIPPED_HASHES_FILE, dict(sorted(hashes.items())))
    return directory / config_bases.SHIPPED_HASHES_FILE


def hash_edited_configs(paths: list[Path]) -> dict[str, str]:
    """Return the hash of each shipped config among ``paths`` that differs from the release's, by its relative path."""
    edited = {}
    for name, shipped_hash in config_bases.read_shipped_hashes().items():
        path = config_bases.CONFIG_DIRECTORY / name
        if path in paths and (present_hash := hash_source(path.read_bytes())) != shipped_hash:
            edited[name] = present_hash
    return edited

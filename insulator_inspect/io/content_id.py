"""Identifiers for the contents of a file, and for values."""

import json
from pathlib import Path
from typing import Any

import xxhash

from ..utils.errors import attribute_write_errors

_CHUNK_BYTES = 1 << 20


def compute_content_id(path: Path, byte_count: int | None = None) -> str:
    """Return the XXH3-128 hash, as ``xxh128sum`` prints it, of the file or of its first ``byte_count`` bytes."""
    digest = xxhash.xxh3_128()
    with attribute_write_errors(path), path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES if byte_count is None else min(_CHUNK_BYTES, byte_count - file.tell())):
            digest.update(chunk)
    return digest.hexdigest()


def hash_values(*values: Any) -> str:
    """Return a 20-digit hexadecimal hash of JSON-serializable ``values``."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())[:20]

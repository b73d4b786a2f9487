"""SQLite helpers that depend on the platform."""

from pathlib import PurePath
from typing import Literal

from .portability import format_file_url


def format_sqlite_uri(absolute_path: PurePath, mode: Literal["ro", "rw", "rwc"]) -> str:
    """Return the URI for ``sqlite3.connect(uri, uri=True)``.

    ``Path.as_uri`` makes the server of a UNC path the URI's authority, which SQLite refuses unless it is empty.
    """
    return f"{format_file_url(absolute_path)}?mode={mode}"

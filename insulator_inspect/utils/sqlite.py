"""SQLite helpers that depend on the platform."""

import os
from pathlib import PurePath
from typing import Literal
from urllib.parse import quote


def format_sqlite_uri(absolute_path: PurePath, mode: Literal["ro", "rw", "rwc"]) -> str:
    """Return the URI for ``sqlite3.connect(uri, uri=True)``.

    ``Path.as_uri`` makes the server of a UNC path the URI's authority, which SQLite refuses unless it is empty.
    """
    encoded_path = quote(os.fsencode(absolute_path.as_posix()), safe="/:")
    return f"file:///{encoded_path.removeprefix('/')}?mode={mode}"

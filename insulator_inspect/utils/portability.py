"""Paths and shell commands, in forms that also hold on Windows."""

import os
import shlex
import subprocess
import sys
from pathlib import PurePath
from typing import Literal
from urllib.parse import quote


def get_relative_path[P: PurePath](path: P, start_directory: P) -> P:
    """Return ``path`` relative to ``start_directory``, or unchanged if it is on another Windows drive or share.

    Both paths must be absolute and normalized.
    """
    is_same_drive = path.drive.casefold() == start_directory.drive.casefold()
    return path.relative_to(start_directory, walk_up=True) if is_same_drive else path


def format_file_url(path: PurePath) -> str:
    """Return a relative URL for a relative ``path``, and else a ``file:`` URL with an empty authority."""
    encoded_path = quote(os.fsencode(path.as_posix()), safe="/:" if path.drive else "/")
    return f"file:///{encoded_path.removeprefix('/')}" if path.is_absolute() else encoded_path


def format_sqlite_uri(absolute_path: PurePath, mode: Literal["ro", "rw", "rwc"]) -> str:
    """Return the URI for ``sqlite3.connect(uri, uri=True)``.

    ``Path.as_uri`` makes the server of a UNC path the URI's authority, which SQLite refuses unless it is empty.
    """
    return f"{format_file_url(absolute_path)}?mode={mode}"


def format_command(*arguments: str | PurePath) -> str:
    """Quote a command line for the platform's shell. Windows' cmd does not understand single quotes."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(map(str, arguments))

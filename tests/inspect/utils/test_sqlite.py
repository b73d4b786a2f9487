import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from insulator_inspect.utils.portability import format_sqlite_uri


@pytest.mark.parametrize(
    ("path", "expected_uri"),
    [
        (r"\\server\share\line 7\a.sqlite", "file:////server/share/line%207/a.sqlite?mode=rw"),
        (r"D:\100%#\a.sqlite", "file:///D:/100%25%23/a.sqlite?mode=rw"),
    ],
)
def test_windows_uri_has_an_empty_authority(path, expected_uri):
    assert format_sqlite_uri(PureWindowsPath(path), "rw") == expected_uri


def test_sqlite_opens_the_named_file_in_the_given_mode(tmp_path):
    path = tmp_path / "塔 100%20#1.sqlite"
    with pytest.raises(sqlite3.OperationalError):
        sqlite3.connect(format_sqlite_uri(path, "rw"), uri=True)
    with closing(sqlite3.connect(format_sqlite_uri(path, "rwc"), uri=True)) as connection:
        connection.execute("CREATE TABLE events (id)")
    assert path.stat().st_size > 0

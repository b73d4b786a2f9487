"""The SQLite file that holds a report's decisions, and the log by which they are undone. See docs/formats.md."""

import json
import os
import sqlite3
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from ..utils.errors import InputError, OperationFailedError
from ..utils.sqlite import format_sqlite_uri
from .decisions import Changes, Decisions

STORE_NAME = "review.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"INSR")
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE operations (revision INTEGER PRIMARY KEY, id TEXT UNIQUE, client_id TEXT, time TEXT, changes TEXT)",
    "CREATE TABLE records (kind TEXT, subject TEXT, box_id TEXT, value TEXT, revision INTEGER REFERENCES operations,"
    " PRIMARY KEY (kind, subject, box_id))",
)
_SELECT_RECORD = (
    "SELECT value, revision, client_id FROM records JOIN operations USING (revision)"
    " WHERE kind = ? AND subject = ? AND box_id = ?"
)
_UPSERT_RECORD = (
    "INSERT INTO records VALUES (?, ?, ?, ?, ?)"
    " ON CONFLICT DO UPDATE SET value = excluded.value, revision = excluded.revision"
)


class ConflictError(InputError):
    """The operation was based on a state that has since changed."""


def _has_schema(connection: sqlite3.Connection, path: Path) -> bool:
    """Return False for an empty database, and raise for one that this release cannot use."""
    if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        return False
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path}: is not a file of review decisions; move it out of the report directory")
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise InputError(f"{path}: has format version {version}, and this release reads {FORMAT_VERSION}; upgrade")
    return True


@contextmanager
def _open_transaction(directory: Path, is_writing: bool) -> Iterator[sqlite3.Connection]:
    """Yield a connection in a transaction, which is on disk when the block ends without an error."""
    path = directory.absolute() / STORE_NAME
    # Even a reader needs "rw", to roll back the transaction of a killed writer. SQLite falls back to read-only.
    uri = format_sqlite_uri(path, "rwc" if is_writing else "rw")
    try:
        with closing(sqlite3.connect(uri, timeout=30, autocommit=True, uri=True)) as connection:
            # Unlike WAL, the default rollback journal keeps every committed decision in the one file that users copy.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("BEGIN IMMEDIATE" if is_writing else "BEGIN")
            if is_writing and not _has_schema(connection, path):
                for statement in _SCHEMA:
                    connection.execute(statement)
            yield connection
            connection.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise OperationFailedError(f"{path}: {error}; check the drive's free space and permissions") from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}; restore it from a backup, or move it away to start again") from error


def read_decisions(directory: Path) -> Decisions:
    """Read the decisions of the report in ``directory``. A report that was never reviewed has none."""
    decisions = Decisions()
    if os.path.lexists(directory / STORE_NAME):
        with _open_transaction(directory, is_writing=False) as connection:
            if _has_schema(connection, directory / STORE_NAME):
                rows = connection.execute("SELECT kind, subject, box_id, value FROM records ORDER BY rowid")
                decisions.apply_changes({row[:3]: json.loads(row[3]) for row in rows})
                decisions.revision = connection.execute("SELECT count(*) FROM operations").fetchone()[0]
    return decisions


def commit_changes(directory: Path, changes: Changes, client_id: str, base_revision: int) -> tuple[str, int]:
    """Store ``changes`` as one operation, durably.

    Args:
        directory: The report directory.
        changes: The new values of records.
        client_id: Identifies the browser tab.
        base_revision: The revision that the tab displayed.

    Returns:
        The operation's ID, and the new revision.

    Raises:
        ConflictError: Another client changed one of the records after ``base_revision``.
    """
    with _open_transaction(directory, is_writing=True) as connection:
        log = []
        for key, value in changes.items():
            old_value, revision, author = connection.execute(_SELECT_RECORD, key).fetchone() or ("null", 0, client_id)
            if revision > base_revision and author != client_id:
                raise ConflictError("This was changed in another tab. Its decision is shown now.")
            log.append([key, json.loads(old_value), value])
        operation_id = uuid.uuid4().hex
        operation = operation_id, client_id, datetime.now(UTC).isoformat(timespec="seconds"), json.dumps(log)
        cursor = connection.execute("INSERT INTO operations VALUES (NULL, ?, ?, ?, ?) RETURNING revision", operation)
        [(revision,)] = cursor.fetchall()
        connection.executemany(_UPSERT_RECORD, [(*key, json.dumps(value), revision) for key, value in changes.items()])
    return operation_id, revision


def read_inverse_changes(directory: Path, operation_id: str, decisions: Decisions) -> Changes:
    """Return the changes that undo an operation.

    Raises:
        ConflictError: The operation is unknown, or a record no longer has the value that it set.
    """
    row = None
    if decisions.revision:
        with _open_transaction(directory, is_writing=False) as connection:
            row = connection.execute("SELECT changes FROM operations WHERE id = ?", [operation_id]).fetchone()
    if row is None:
        raise ConflictError("Cannot undo: this report has no such decision.")
    log = json.loads(row[0])
    if any(decisions.get_value(*key) != value for key, _, value in log):
        raise ConflictError("Cannot undo: a later decision has changed the same box.")
    return {tuple(key): old_value for key, old_value, _ in log}


def rename_images(directory: Path, new_keys: Mapping[str, str]) -> None:
    """Move the decisions of each image key in ``new_keys`` to its new key."""
    with _open_transaction(directory, is_writing=True) as connection:
        connection.executemany(
            "UPDATE OR IGNORE records SET subject = ? WHERE kind IN ('annotation', 'fully_checked') AND subject = ?",
            [(new_key, old_key) for old_key, new_key in new_keys.items()],
        )

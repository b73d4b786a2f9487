"""A connection to a SQLite file of a report, whose errors are one line that names the file."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from ..utils.errors import InputError, OperationFailedError
from ..utils.portability import format_sqlite_uri

BUSY_TIMEOUT_S = 30


class Connection:
    """A context manager. Outside ``open_transaction``, each statement is on disk when it returns.

    Args:
        path: The file, which must exist.
        hint: What to do if the file is damaged.
        is_in_memory: Use an empty database in memory in place of the file.
    """

    def __init__(self, path: Path, hint: str, is_in_memory: bool = False) -> None:
        self.path, self._hint, self._commit_time_s = path, hint, time.monotonic()
        # Even a reader needs "rw", to roll back the transaction of a killed writer. SQLite falls back to read-only.
        uri = "file::memory:" if is_in_memory else format_sqlite_uri(path.absolute(), "rw")
        try:
            self._connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, autocommit=True, uri=True)
        except sqlite3.Error as error:
            raise self._convert_error(error) from error
        # Unlike WAL, the default rollback journal keeps every committed change in the one file that users copy.
        try:
            self.run_script("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON")
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, and roll back an unfinished transaction."""
        self._connection.close()

    def _convert_error(self, error: Exception) -> Exception:
        is_schema_error = getattr(error, "sqlite_errorcode", None) in (None, sqlite3.SQLITE_ERROR)
        if isinstance(error, sqlite3.OperationalError) and not is_schema_error:
            return OperationFailedError(f"{self.path}: {error}; check the drive's free space and permissions")
        return InputError(f"{self.path}: is damaged ({str(error)[:100]}); {self._hint}")

    def run_script(self, script: str) -> None:
        """Execute statements that have no parameters."""
        try:
            self._connection.executescript(script)
        except sqlite3.Error as error:
            raise self._convert_error(error) from error

    def run_query(self, statement: str, *parameters: Any) -> list[Any]:
        """Execute one statement, and return all its rows, so that it holds no lock afterwards."""
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._convert_error(error) from error

    def run_for_rows(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Execute one statement for each of ``rows``, atomically."""
        with self.open_transaction():
            try:
                self._connection.executemany(statement, rows)
            except sqlite3.Error as error:
                raise self._convert_error(error) from error

    def parse_json(self, text: str | None) -> Any:
        """Parse a column that holds JSON or NULL."""
        try:
            return None if text is None else json.loads(text)
        except ValueError as error:
            raise self._convert_error(error) from error

    def check_format(self, application_id: int, version: int) -> None:
        """Raise unless the file is complete, has ``application_id``, and is not of a later version than ``version``."""
        with self.open_transaction():
            [(stored_id, stored_version, page_count, page_size)] = self.run_query(
                "SELECT * FROM pragma_application_id, pragma_user_version, pragma_page_count, pragma_page_size"
            )
            if self.path.stat().st_size < max(page_count, 1) * page_size:  # SQLite reads a partial page as zeros
                raise self._convert_error(EOFError("it is empty or truncated"))
        if stored_id != application_id:
            raise InputError(f"{self.path}: was not written by this program; {self._hint}")
        if stored_version > version:
            raise InputError(
                f"{self.path}: has format version {stored_version}, and this release reads {version}; upgrade"
            )

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Make the statements of the block atomic. Transactions can be nested."""
        is_nested = self._connection.in_transaction
        self.run_query("SAVEPOINT block")
        try:
            yield
            self.run_query("RELEASE block")
        except BaseException:
            if self._connection.in_transaction:  # SQLite rolls back by itself after some errors
                self.run_script("ROLLBACK TO block; RELEASE block" if is_nested else "ROLLBACK")
            raise

    @contextmanager
    def open_batch(self) -> Iterator[None]:
        """Defer the commit of the block's statements to ``commit_batch``, and to its end even if it raises."""
        self.run_query("BEGIN")
        try:
            yield
        finally:
            if self._connection.in_transaction:
                self.run_query("COMMIT")

    def commit_batch(self, min_interval_s: float) -> None:
        """Commit what ``open_batch`` has deferred, unless the last commit was less than ``min_interval_s`` ago."""
        if time.monotonic() - self._commit_time_s >= min_interval_s:
            self.run_script("COMMIT; BEGIN")
            self._commit_time_s = time.monotonic()

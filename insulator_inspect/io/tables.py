"""Text and CSV files in the dialects that spreadsheets and GIS tools write."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

from ..utils.errors import InputError
from ..utils.files import write_atomically

MAX_TITLE_LINES = 1000
MAX_LISTED_HEADINGS = 40


def read_text(path: Path) -> str:
    """Read UTF-8 text with an optional byte order mark, or raise ``InputError``."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8 (in Excel, as 'CSV UTF-8')") from error


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else text


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write ``rows`` atomically, with the byte order mark that Excel needs. Text is never a formula."""
    with write_atomically(path) as temp_path, temp_path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([escape_formula(c) if isinstance(c, str) else c for c in row] for row in rows)


@lru_cache(maxsize=1024)
def normalize_heading(heading: str) -> str:
    """Remove case, punctuation and a unit in brackets."""
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|[\W_]", "", heading.casefold())


def format_headings(headings: Sequence[str]) -> str:
    """List ``headings`` for an error message."""
    text = ", ".join(repr(heading[:40]) for heading in headings[:MAX_LISTED_HEADINGS]) or "none"
    return text if len(headings) <= MAX_LISTED_HEADINGS else f"{text} and {len(headings) - MAX_LISTED_HEADINGS} more"


def _has_unclosed_quote(lines: Sequence[str], delimiter: str, column_count: int) -> bool:
    """Return whether a row of several ``lines`` results from a stray quote, and not from a cell with line breaks."""
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # A second stray quote closes the first. The cell between them then holds lines that look like rows of data.
    continuation_lines = (line for cell in cells for line in cell.split("\n")[1:])
    row_like_lines = (line for line in continuation_lines if line.count(delimiter) >= column_count - 1)
    return any(not re.search(f"{delimiter} [^\\W\\d]", line) for line in row_like_lines)


def _parse_rows(
    path: Path, lines: Sequence[str], header_index: int, delimiter: str, column_count: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row below the header."""
    body = [*lines[header_index + 1 :], "\n"]  # the extra line makes an open quote in the last row span two lines
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    while (start := reader.line_num) < len(body):
        line_number = header_index + start + 2
        message = f'{path}:{line_number}: a quote (") is not closed; close it or remove it'
        try:
            row = next(reader)
        except csv.Error as error:
            raise InputError(message if '"' in body[start] else f"{path}:{line_number}: {error}") from error
        if reader.line_num > start + 1 and _has_unclosed_quote(body[start : reader.line_num], delimiter, column_count):
            raise InputError(message)
        yield line_number, row


def read_rows(
    path: Path, is_header: Callable[[list[str]], bool], expected_columns: str
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Read a CSV file whose header is the first line that ``is_header`` accepts; a title may come above it.

    Args:
        path: The file.
        is_header: Receives the cells of a line.
        expected_columns: Describes the header in the error message if there is none.

    Returns:
        The header, and (line number, cells) for each row that is not empty. Each row is as long as the header.
    """
    lines = io.StringIO(read_text(path)).readlines()
    widest_row: list[str] = []
    for (index, line), delimiter in product(enumerate(lines[:MAX_TITLE_LINES]), ",;\t"):
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
        if not is_header(header := [cell.strip() for cell in cells]):
            widest_row = max(widest_row, [cell for cell in header if cell], key=len)
            continue
        headings, rows = list(map(normalize_heading, header)), []
        for line_number, row in _parse_rows(path, lines, index, delimiter, len(header)):
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}:{line_number}: has more cells than the header; quote any with a {delimiter!r}"
                )
            if any(cells) and list(map(normalize_heading, row)) != headings:
                rows.append((line_number, [cell.removeprefix("'") for cell in cells[: len(header)]]))
        return header, rows
    raise InputError(f"{path}: needs a header with the columns {expected_columns}; found {format_headings(widest_row)}")


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the index in ``header`` of the first of ``names`` that it has."""
    headings = list(map(normalize_heading, header))
    return next((headings.index(name) for name in map(normalize_heading, names) if name in headings), None)


def read_table(path: Path, *columns: Sequence[str]) -> list[tuple[int, list[str]]]:
    """Return (line number, cells) for each row of a CSV file. Each of ``columns`` lists its accepted headings."""

    def find_columns(header: list[str]) -> list[int]:
        return [index for names in columns if (index := find_column(header, names)) is not None]

    expected_columns = ", ".join(" or ".join(names[:4]) for names in columns)
    header, rows = read_rows(path, lambda header: len(find_columns(header)) == len(columns), expected_columns)
    indices = find_columns(header)
    return [(line_number, [cells[index] for index in indices]) for line_number, cells in rows]

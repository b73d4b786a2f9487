"""A CSV file of repairs: defect IDs and dates, as a spreadsheet saves them."""

import calendar
import re
import unicodedata
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from ..structures.defects import MAX_TEXT_LENGTH, normalize_defect_id
from ..utils.errors import InputError
from .tables import find_column, read_rows

_ID_HEADINGS = ("defect_id", "defect", "id")
_DATE_HEADINGS = ("repaired_on", "repair date", "date repaired", "repaired date", "date of repair", "repaired", "date")
_NOTE_HEADINGS = ("repair note", "repair notes", "note", "notes", "remarks")
_SERIAL_EPOCH = date(1899, 12, 30)  # of the number that a spreadsheet saves for a date in a cell without a date format
_TIME_OF_DAY = re.compile(r"[T ,]+\d\d?:\d\d.*")
_MONTHS = {name[:3].lower(): number for number, name in enumerate(calendar.month_name) if name}
_WEEKDAY = re.compile(rf"^({'|'.join(name[:3] for name in calendar.day_name)})[a-z]*\W+", re.IGNORECASE)


class RepairRecord(NamedTuple):
    """One row of the file."""

    location: str  # in the file, for error messages
    defect_id: str
    day: date
    note: str


def _parse_date(text: str) -> dict[str, date]:
    """Return each valid reading of a date, under "day first", "month first" or both."""
    text = _WEEKDAY.sub("", _TIME_OF_DAY.sub("", unicodedata.normalize("NFKC", text))).lower()
    if re.fullmatch(r"[3-7]\d{4}([.,]\d+)?", text):
        return dict.fromkeys(("day first", "month first"), _SERIAL_EPOCH + timedelta(int(text[:5])))
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    if len(parts := re.findall(r"[0-9]+|[a-z]+", text)) != 3:
        return {}
    orders = {"day first": (2, 1, 0), "month first": (2, 0, 1)}  # the indices of the year, the month and the day
    if len(parts[0]) == 4 and parts[0].isdigit():
        orders = dict.fromkeys(orders, (0, 1, 2))
    elif parts[0].isalpha():
        orders = dict.fromkeys(orders, orders["month first"])
    elif parts[1].isalpha() or "." in text:
        orders = dict.fromkeys(orders, orders["day first"])
    readings = {}
    for name, indices in orders.items():
        year, month, day = (parts[index] for index in indices)
        with suppress(ValueError, OverflowError):
            if len(year) in (2, 4):
                readings[name] = date(
                    int(year) + 2000 * (len(year) == 2), _MONTHS.get(month[:3]) or int(month), int(day)
                )
    return readings


def read_repair_records(path: Path) -> tuple[list[RepairRecord], int]:
    """Return the rows that have a date, and the number of those that have none.

    A date such as 04/05/2026 is read only if another date in the file shows whether the day or the month comes first.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file; correct the path")

    def is_header(cells: list[str]) -> bool:
        return None not in (find_column(cells, _ID_HEADINGS), find_column(cells, _DATE_HEADINGS))

    header, rows = read_rows(path, is_header, "defect_id and repaired_on")
    indices = [find_column(header, names) for names in (_ID_HEADINGS, _DATE_HEADINGS, _NOTE_HEADINGS)]
    table = [
        (f"{path}:{number}", *("" if index is None else cells[index] for index in indices)) for number, cells in rows
    ]
    dated_rows = [(row, _parse_date(row[2])) for row in table if row[2]]
    for (location, _, text, _), readings in dated_rows:
        if not readings:
            raise InputError(f"{location}: {text!r} is not a date; write it as YYYY-MM-DD")
    orders = {"day first", "month first"}.intersection(*(readings for _, readings in dated_rows))
    records = []
    for (location, defect_id, text, note), readings in dated_rows:
        if len(days := {readings[order] for order in orders or readings}) > 1:
            raise InputError(f"{location}: the date {text!r} can be {min(days)} or {max(days)}; write it as YYYY-MM-DD")
        if len(note) > MAX_TEXT_LENGTH:
            raise InputError(f"{location}: the note has {len(note)} characters, and the limit is {MAX_TEXT_LENGTH}")
        records.append(RepairRecord(location, normalize_defect_id(defect_id), days.pop(), note))
    return records, len(table) - len(records)

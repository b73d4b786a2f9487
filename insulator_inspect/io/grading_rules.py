"""A grading table, as a spreadsheet saves it."""

import re
import unicodedata
from pathlib import Path

from ..structures.defects import PRIORITIES
from ..structures.grading import GradingRow, GradingRule, parse_voltages_kv
from ..utils.errors import InputError
from .tables import find_column, read_rows

DEFAULT_GRADING_PATH = Path(__file__).with_name("default_grading.csv")
# A misspelled condition would otherwise match every string, so each of these columns is required.
_REQUIRED_HEADINGS = (("voltage_kv", "voltage"), ("min_failed_discs",), ("sound_discs_below",), ("priority",))
_OPTIONAL_HEADINGS = (("grade",), ("rule",))


def _parse_count(location: str, heading: str, text: str) -> int | None:
    if text and not re.fullmatch(r"\+?0*[1-9]\d{0,2}([.,]0{1,2})?", text):
        raise InputError(f"{location}: {heading} must be a whole number from 1 to 999, or empty, got {text!r}")
    return int(re.split("[.,]", text)[0]) if text else None


def _parse_row(location: str, voltage: str, failed: str, sound: str, priority: str, grade: str) -> GradingRow:
    voltages_kv = parse_voltages_kv(voltage)
    if voltage and (len(voltages_kv) != 1 or not re.fullmatch(r"\+?[\d., ]+(k?V)?", voltage, re.IGNORECASE)):
        raise InputError(f"{location}: voltage_kv must be one number, or empty for any voltage, got {voltage!r}")
    if not (priorities := [name for name in PRIORITIES if name == priority.casefold()]):
        raise InputError(f"{location}: priority must be one of {', '.join(PRIORITIES)}, got {priority!r}")
    failed_count = _parse_count(location, "min_failed_discs", failed) or 1
    sound_count = _parse_count(location, "sound_discs_below", sound)
    return GradingRow(voltages_kv[0] if voltage else None, failed_count, sound_count, priorities[0], grade)


def read_grading_rule(path: Path = DEFAULT_GRADING_PATH) -> GradingRule:
    """Read a table. The rule's name is the first value of its ``rule`` column, or else the file's name."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; correct the path")
    header, rows = read_rows(
        path,
        lambda cells: all(find_column(cells, names) is not None for names in _REQUIRED_HEADINGS),
        ", ".join(names[0] for names in _REQUIRED_HEADINGS),
    )
    if not rows:
        raise InputError(f"{path}: has no row below its header")
    indices, names, grading_rows = (
        [find_column(header, item) for item in _REQUIRED_HEADINGS + _OPTIONAL_HEADINGS],
        [],
        [],
    )
    for line_number, cells in rows:
        *conditions, grade, name = ("" if index is None else cells[index] for index in indices)
        voltage, failed, sound, priority = (unicodedata.normalize("NFKC", text) for text in conditions)
        grading_rows.append(_parse_row(f"{path}:{line_number}", voltage, failed, sound, priority, grade))
        names.append(name)
    return GradingRule(next(filter(None, names), path.name), grading_rows)

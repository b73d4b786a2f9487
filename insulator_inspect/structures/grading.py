"""The rule that suggests a priority from the failed and the sound discs of a string."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .defects import PRIORITIES, Priority

FAILED_DISC_CLASSES = ("missing-disc", "broken")
MIN_VOLTS = 2000  # a larger number without a unit is in volts, as in OpenStreetMap


class GradingRow(NamedTuple):
    """A grade, with its conditions. None matches any value."""

    voltage_kv: float | None
    min_failed_discs: int
    sound_discs_below: int | None
    priority: Priority
    grade: str


class Grade(NamedTuple):
    """A suggestion. ``note`` names what is missing if a more urgent grade cannot be ruled out."""

    priority: Priority | None = None
    name: str = ""
    note: str = ""


class GradingRule(NamedTuple):
    """A named table, of which the most urgent matching row applies."""

    name: str
    rows: list[GradingRow]

    def grade_string(self, failed_count: int, disc_count: int | None, voltage_kv: float | None) -> Grade:
        """Grade a string of ``disc_count`` discs, which include the failed ones."""
        rows = sorted(self.rows, key=lambda row: PRIORITIES.index(row.priority))
        rows, notes = [row for row in rows if failed_count >= row.min_failed_discs], dict[str, None]()
        is_listed = any(row.voltage_kv == voltage_kv for row in self.rows if row.voltage_kv)
        for row in rows:
            if row.voltage_kv not in (None, voltage_kv) and is_listed:
                continue
            if row.sound_discs_below and disc_count and disc_count - failed_count >= row.sound_discs_below:
                continue
            missing = ["the number of discs is unknown"] if row.sound_discs_below and not disc_count else []
            if row.voltage_kv and not is_listed:
                missing.append(f"the rule lacks {voltage_kv:g} kV" if voltage_kv else "the voltage is unknown")
            if not missing:
                return Grade(row.priority, row.grade, _format_note(notes))
            notes |= dict.fromkeys(missing)
        return Grade(note=_format_note(notes))


def _format_note(reasons: Iterable[str]) -> str:
    text = " and ".join(reasons)
    return text and f"it may be more urgent, since {text}"


def parse_voltages_kv(text: str) -> list[float]:
    """Read values such as ``220``, ``220 kV``, ``220,000`` and ``110000;220000``."""
    text = re.sub(r"(?<=\d)[,. \u00a0\u202f'](?=\d00\b)", "", text)
    values = [float(number.replace(",", ".")) for number in re.findall(r"\d+(?:[.,]\d+)?", text)]
    return [value / 1000 if value >= MIN_VOLTS else value for value in values if value]


def find_voltage_kv(attributes: Iterable[tuple[str, str]]) -> float | None:
    """Return the highest voltage in a tower's fields, which needs the most sound discs."""
    texts = (value for heading, value in attributes if re.search(r"volt|(?<![a-z])kv(?![a-z])", heading, re.IGNORECASE))
    return max((voltage for text in texts for voltage in parse_voltages_kv(text)), default=None)

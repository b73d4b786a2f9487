from pathlib import Path

import pytest

from insulator_inspect.io.grading_rules import read_grading_rule
from insulator_inspect.structures.grading import find_voltage_kv
from insulator_inspect.utils.errors import InputError

HEADER = "voltage_kv,min_failed_discs,sound_discs_below,priority\n"


@pytest.mark.parametrize(
    ("failed_count", "disc_count", "voltage_kv", "priority", "note"),
    [
        (1, None, None, "low", ""),
        (2, 11, 220, "medium", ""),
        (2, 10, 220, "high", ""),
        (2, 30, None, "medium", ""),
        (2, None, 220, "medium", "the number of discs is unknown"),
        (2, 10, None, "medium", "the voltage is unknown"),
        (2, 10, 132, "medium", "the rule lacks 132 kV"),
    ],
)
def test_default_rule_names_what_it_lacks(failed_count, disc_count, voltage_kv, priority, note):
    grade = read_grading_rule().grade_string(failed_count, disc_count, voltage_kv)
    assert (grade.priority, grade.note.removeprefix("it may be more urgent, since ")) == (priority, note)


@pytest.mark.parametrize("text", ["220", "220 kV", "220000", "220,000 V", "110000;220000", "110/220", "220.000"])
def test_voltage_is_read_as_tower_lists_write_it(text):
    assert find_voltage_kv([("height", "500"), ("Line voltage", text)]) == 220


def test_the_next_flight_keeps_the_rule(inspect_visit):
    Path("rule.csv").write_text(HEADER + ",1,,high\n")
    inspect_visit(2024, "--grading", "rule.csv", a=1)
    assert inspect_visit(2025, "--previous", "r2024", b=1).session.register.grading_rule.name == "rule.csv"


def test_spreadsheet_dialect_gives_the_same_rule():
    Path("a.csv").write_text(HEADER + "13.8,2,3,high\n")
    Path("b.csv").write_text("Our rule\nVoltage (kV);Min failed discs;Sound discs below;Priority\n13,8;2,0;3;High\n")
    assert read_grading_rule(Path("b.csv")).rows == read_grading_rule(Path("a.csv")).rows == [(13.8, 2, 3, "high", "")]


@pytest.mark.parametrize(
    ("row", "column"), [("1-2,2,,low", "voltage_kv"), (",1.5,,low", "min_failed"), (",1,,now", "priority")]
)
def test_invalid_cell_is_named(row, column):
    Path("a.csv").write_text(f"{HEADER}{row}\n")
    with pytest.raises(InputError, match=rf"a\.csv:2: {column}"):
        read_grading_rule(Path("a.csv"))

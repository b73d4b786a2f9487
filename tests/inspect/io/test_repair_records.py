"""The CSV file of repairs, and the command that records them."""

import random
from datetime import date, timedelta
from pathlib import Path

import pytest
from helpers import read_error_line
from reviewing import Reviewer, read_csv

from insulator_inspect.io.repair_records import read_repair_records
from insulator_inspect.review.cli import main
from insulator_inspect.utils.errors import InputError

DEFECT_ID = "D-7K3F0-Q2MA1"


def read_dates(*texts):
    Path("repairs.csv").write_text("defect_id;date\n" + "".join(f"{DEFECT_ID};{text}\n" for text in texts), "utf-8")
    return [record.day for record in read_repair_records(Path("repairs.csv"))[0]]


@pytest.mark.parametrize(
    "date_format",
    [
        *(
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%Y%m%d",
            "%Y-%m-%d 00:00:00",
            "%Y-%m-%dT10:30:00Z",
            "%Y年%m月%d日",
            "%d.%m.%Y",
            "%d.%m.%y",
        ),
        *("%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y 9:00 AM", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y"),
    ],
)
def test_dates_as_spreadsheets_write_them(date_format):
    rng = random.Random(date_format)
    days = [date(2026, 5, 24), *(date(2020, 1, 1) + timedelta(rng.randrange(2500)) for _ in range(40))]
    assert read_dates(*(day.strftime(date_format) for day in days)) == days


def test_serial_number_is_a_date():
    assert read_dates("46146", "46146,5") == [date(2026, 5, 4)] * 2


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (["2026-05-24", "04/05/2026"], ":3: the date '04/05/2026' can be 2026-04-05 or 2026-05-04"),
        (["24/05/2026", "05/24/2026", "04/05/2026"], ":4: the date"),
        (["yes"], ":2: 'yes' is not a date"),
        (["2026-02-30"], "is not a date"),
        (["May 2026"], "is not a date"),
    ],
)
def test_ambiguous_or_invalid_date_is_refused(texts, reason):
    with pytest.raises(InputError, match=reason):
        read_dates(*texts)


def test_typed_id_is_corrected():
    Path("repairs.csv").write_text("Repairs of May\nDefect ID,Repaired on,Notes\n d7k3fo-q2mal ,2026-05-04,done\n")
    [record], _ = read_repair_records(Path("repairs.csv"))
    assert (record.defect_id, record.note) == (DEFECT_ID, "done")


def test_repair_list_with_a_column_of_dates_closes_those_defects_once(reviewer, capsys):
    reviewer.merge_boxes("a.jpg", "b.jpg")
    reviewer.confirm_box("d.jpg")
    reviewer.change_box("edit", "a.jpg", priority="high")
    reviewer.export_report()
    header, first, second = Path("report/repairs.csv").read_text("utf-8").splitlines()
    Path("done.csv").write_text(f"{header},repaired_on,note\n{first},2026-05-04,new disc\n{second},,\n", "utf-8")
    assert main(["report", "--repairs", "done.csv", "--export"]) == 0
    assert "1 recorded, 0 known already. Rows without a date: 1" in capsys.readouterr().out
    rows = read_csv("register.csv")
    assert [(row["status"], row["closure_note"]) for row in rows] == [("repaired", "new disc"), ("open", "")]
    Reviewer().change_box("reopen", "a.jpg")
    Path("alias.csv").write_text(f"id,date\n{rows[0]['merged_ids']},2026-05-04\n")
    assert main(["report", "--repairs", "done.csv", "--repairs", "alias.csv", "--export"]) == 0
    assert len(read_csv("repairs.csv")) == 2


def test_file_with_an_invalid_row_records_nothing(reviewer, capsys):
    reviewer.confirm_box("a.jpg")
    confirmed_id, unreviewed_id = (reviewer.get_box(name)["defect_id"] for name in ("a.jpg", "b.jpg"))
    for row, reason in [
        (f"{DEFECT_ID},2026-05-04", "no defect"),
        (f"{unreviewed_id},2026-05-04", "is unreviewed"),
        (f"{confirmed_id},2999-05-04", "in the future"),
    ]:
        Path("done.csv").write_text(f"defect_id,date\n{confirmed_id},2026-05-04\n{row}\n")
        assert main(["report", "--repairs", "done.csv", "--export"]) == 2
        assert reason in (line := read_error_line(capsys)) and "done.csv:3" in line
    assert Reviewer().get_box("a.jpg")["status"] == "open"

"""Copies of a report: their union, their conflicts, and a store that is replaced by another."""

import shutil
from pathlib import Path

import pytest
from helpers import read_error_line, read_tree
from reviewing import Reviewer, read_csv, read_json

from insulator_inspect.review.cli import main
from insulator_inspect.store.opening import open_store

STORE = Path("report/report.sqlite")


@pytest.fixture
def copy(reviewer):
    """A reviewer of a copy of the report, made after the defect of a.jpg was confirmed."""
    reviewer.confirm_box("a.jpg")
    reviewer.export_report()
    shutil.copytree("report", "copy")
    return Reviewer("copy", author="bob")


def import_copy():
    assert main(["report", "--import", "copy", "--export"]) == 0
    return Reviewer()


def list_repaired_paths():
    return [row["path"] for row in read_csv("repairs.csv")]


def test_union_has_the_decisions_of_both_and_is_idempotent(reviewer, copy):
    reviewer.confirm_box("b.jpg")
    copy.confirm_box("b.jpg")
    copy.confirm_box("d.jpg")
    reviewer.change_box("edit", "d.jpg", priority="high")
    files = read_tree("copy")
    merged = import_copy()
    assert list_repaired_paths() == ["d.jpg", "a.jpg", "b.jpg"] and merged.list_queue(view="questions") == []
    assert import_copy().session.revision == merged.session.revision and read_tree("copy") == files
    assert main(["report", "--revoke", "copy", "--export"]) == 0 and list_repaired_paths() == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(
    ("own_operation", "other_operation", "expected_field"),
    [
        (dict(type="move", xyxy=[400, 340, 470, 410]), dict(type="decide", state="dismissed"), ("state", "dismissed")),
        (dict(type="edit", priority="high"), dict(type="edit", priority="low"), ("priority", "low")),
        (dict(type="edit", comment="one"), dict(type="edit", comment="two"), ("comment", "two")),
        (dict(type="close", reason="mistake"), dict(type="close", reason="repaired"), ("status", "repaired")),
    ],
)
def test_conflict_keeps_the_defect_open_until_it_is_settled(
    reviewer, copy, own_operation, other_operation, expected_field
):
    for client, fields in ((reviewer, dict(own_operation)), (copy, dict(other_operation))):
        client.change_box(fields.pop("type"), "a.jpg", **fields)
    merged = import_copy()
    assert [row["question"] for row in read_csv("repairs.csv")] == ["conflict"]
    assert merged.list_queue(view="questions") == ["a.jpg"]
    [entries] = merged.get_image("a.jpg")["conflicts"]
    assert [entry["author"] for entry in entries] == ["ann", "bob"]
    event_ids = [entry["event_id"] for entry in entries]
    merged.post_operation("settle", "a.jpg", event_ids=event_ids, chosen_event_id=event_ids[1])
    assert merged.get_box("a.jpg")[expected_field[0]] == expected_field[1]
    assert main(["copy", "--import", "report", "--export"]) == 0 and Reviewer("copy").list_queue(view="questions") == []


def test_merges_in_opposite_directions_give_one_defect(reviewer, copy):
    reviewer.merge_boxes("b.jpg", "d.jpg")
    copy.merge_boxes("d.jpg", "b.jpg")
    merged = import_copy()
    assert merged.get_box("b.jpg")["defect_id"] == merged.get_box("d.jpg")["defect_id"]
    merged.change_box("split", "b.jpg")
    assert merged.export_report()["confirmed"] == 3


@pytest.mark.parametrize("kind", ["older", "empty", "deleted"])
def test_stale_store_is_refused_and_can_be_recovered(reviewer, copy, run_inspect, capsys, kind):
    reviewer.confirm_box("d.jpg")
    reviewer.export_report()
    STORE.unlink()
    if kind != "deleted":
        STORE.write_bytes(Path("copy/report.sqlite").read_bytes() if kind == "older" else b"")
    files = read_tree("report")
    assert main(["report", "--export"]) == 2 and "--recover" in read_error_line(capsys)
    run_inspect("--fast", status=2)
    assert main(["copy", "--import", "report", "--export"]) == 2 and read_tree("report") == files
    if kind == "empty":
        STORE.unlink()
    assert main(["report", "--recover", "--export"]) == 0 and list_repaired_paths() == ["a.jpg", "d.jpg"]


def test_older_store_is_refused_without_the_exported_events(reviewer, copy):
    reviewer.confirm_box("d.jpg")
    reviewer.export_report()
    shutil.copy("copy/report.sqlite", STORE)
    Path("report/events.jsonl").unlink()
    assert main(["report", "--export"]) == 2 and list_repaired_paths() == ["a.jpg", "d.jpg"]


def test_store_of_a_copy_with_as_many_events_is_exported_and_nothing_is_lost(reviewer, copy):
    reviewer.confirm_box("d.jpg")
    reviewer.export_report()
    copy.dismiss_box("a.jpg")
    shutil.copy("copy/report.sqlite", STORE)
    Reviewer().export_report()
    assert list_repaired_paths() == ["d.jpg"]


def test_deleted_export_is_written_again(reviewer, copy):
    Path("report/repairs.csv").unlink()
    reviewer.export_report()
    assert list_repaired_paths() == ["a.jpg"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_store_that_changes_under_the_server_is_an_error(reviewer, copy, is_deleted):
    reviewer.confirm_box("b.jpg")
    copy.confirm_box("d.jpg")
    box_id = reviewer.get_box("d.jpg")["id"]
    STORE.write_bytes(Path("copy/report.sqlite").read_bytes())
    if is_deleted:
        STORE.unlink()
    response = reviewer.post_operation("decide", "d.jpg", box_id=box_id, state="dismissed", status=500)
    assert "replaced or deleted" in response["error"] and reviewer.client.post("/api/export").status_code == 500


def test_truncated_store_gives_one_line(copy, capsys):
    data = STORE.read_bytes()
    for length in [*range(0, len(data), len(data) // 40), 50, len(data) - 1]:
        STORE.write_bytes(data[:length])
        assert main(["report", "--export"]) == 2 and "report.sqlite" in read_error_line(capsys)


def test_sources_are_found_after_a_copy_of_them_is_removed(run_inspect, reviewer):
    Path("archive").mkdir()
    shutil.move("report", "archive")
    shutil.copytree("flight", "flight_copy")
    run_inspect("--fast", inputs=["flight_copy"], out="other")
    shutil.rmtree("flight_copy")
    assert Reviewer("archive/report").get_json("missing-files")["count"] == 0


def test_inspection_during_a_review_says_to_stop_it(reviewer, run_inspect, capsys):
    with open_store(Path("report")):
        run_inspect("--fast", status=2)
    assert "stop insulator-review" in read_error_line(capsys)


def test_same_in_one_copy_and_different_in_another_is_a_conflict(reviewer, copy):
    reviewer.merge_boxes("b.jpg", "a.jpg")
    copy.confirm_box("b.jpg")
    copy.change_box("distinguish", "b.jpg", other_defect_ids=[copy.get_box("a.jpg")["defect_id"]])
    assert import_copy().list_queue(view="questions") == ["b.jpg"] and list_repaired_paths() == ["a.jpg", "b.jpg"]


def test_store_of_another_report_is_refused(copy, inspect_visit, capsys):
    inspect_visit(2024, x=1).confirm_box("x.jpg")
    shutil.copy("r2024/report.sqlite", STORE)
    assert main(["report", "--export"]) == 2 and "another report" in read_error_line(capsys)
    assert list_repaired_paths() == ["a.jpg"]


def test_revocation_does_not_cancel_another_copy_of_the_same_name(reviewer, capsys):
    for author, name in (("bob", "a.jpg"), ("eve", "d.jpg")):
        shutil.copytree("report", f"{author}/survey")
        Reviewer(f"{author}/survey", author=author).confirm_box(name)
    assert main(["report", "--import", "bob/survey", "--import", "eve/survey", "--export"]) == 0
    assert main(["report", "--revoke", "survey", "--export"]) == 2 and "several" in read_error_line(capsys)
    eve_import_id = read_json("summary.json")["imports"][1]["id"]
    assert main(["report", "--revoke", eve_import_id, "--export"]) == 0 and list_repaired_paths() == ["a.jpg"]


def test_import_outlasts_the_revocation_of_a_report_that_had_brought_the_same_decisions(copy):
    shutil.copytree("report", "other")
    copy.confirm_box("d.jpg")
    assert main(["other", "--import", "copy", "--export"]) == 0
    assert main(["report", "--import", "other", "--import", "copy", "--export"]) == 0
    assert main(["report", "--revoke", "other", "--export"]) == 0 and list_repaired_paths() == ["a.jpg", "d.jpg"]


def test_repair_in_one_copy_and_dismissal_in_another_is_a_conflict(reviewer, copy):
    reviewer.close_defect("a.jpg", "2025-01-02")
    copy.dismiss_box("a.jpg")
    assert import_copy().get_box("a.jpg")["state"] == "confirmed"
    assert [(row["closed_on"], row["question"]) for row in read_csv("register.csv")] == [("2025-01-02", "conflict")]


@pytest.mark.parametrize("is_dismissed_in_copy", [False, True])
def test_priority_in_one_copy_and_dismissal_in_another_is_a_conflict(reviewer, copy, is_dismissed_in_copy):
    editor, dismisser = (reviewer, copy) if is_dismissed_in_copy else (copy, reviewer)
    editor.change_box("edit", "a.jpg", priority="high")
    dismisser.dismiss_box("a.jpg")
    merged = import_copy()
    assert [(row["priority"], row["question"]) for row in read_csv("repairs.csv")] == [("high", "conflict")]
    [entries] = merged.get_image("a.jpg")["conflicts"]
    event_ids = [entry["event_id"] for entry in entries]
    merged.post_operation("settle", "a.jpg", event_ids=event_ids, chosen_event_id=event_ids[0])
    assert main(["copy", "--import", "report", "--export"]) == 0 and read_csv("repairs.csv", "copy") == []
    assert import_copy().list_queue(view="questions") == [] and list_repaired_paths() == []


def test_defect_that_was_drawn_in_two_copies_is_listed_once(reviewer, copy):
    reviewer.post_operation("draw", "c.jpg", label="broken", xyxy=[100, 100, 160, 160])
    reviewer.change_box("edit", "c.jpg", priority="high")
    copy.post_operation("draw", "c.jpg", label="broken", xyxy=[104, 98, 166, 158])
    copy.change_box("edit", "c.jpg", comment="cracked")
    copy.post_operation("draw", "c.jpg", label="broken", xyxy=[150, 100, 210, 160])
    shutil.copytree("report", "other")
    assert main(["copy", "--import", "other", "--export"]) == 0
    merged = import_copy()
    rows = [(row["path"], row["priority"], row["comment"], row["question"]) for row in read_csv("repairs.csv")]
    assert rows == [("c.jpg", "high", "cracked", ""), ("a.jpg", "", "", ""), ("c.jpg", "", "", "")]
    merged.change_box("split", "c.jpg")
    import_copy()
    assert len(list_repaired_paths()) == 4

"""The reviewed reports and the exported model that commit b26e82f wrote."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import read_error_line, read_tree
from reviewing import Reviewer, read_csv, read_json, read_results
from stored_formats.fixtures import FIXTURE_DIRECTORY

from insulator_inspect import Inspector
from insulator_inspect.review.cli import main
from insulator_inspect.review.labels import read_reviewed_images
from insulator_inspect.store import opening

OPTIONS = ["--model", "model.onnx", "--fast", "--towers", "towers.csv", "--frame-stride", "2"]
REPAIR_COLUMNS = ("tower", "label", "priority", "comment", "path", "frame", "observations")


def has_boxes(expected_rows):
    """Return whether defects.csv has these rows, to which a later release may have added columns."""
    return [{column: row[column] for column in expected_rows[0]} for row in read_csv("defects.csv")] == expected_rows


def read_repairs(directory="report"):
    rows = read_csv("repairs.csv", directory)
    return {row["defect_id"]: [row[column] for column in REPAIR_COLUMNS] for row in rows}


def test_exported_model_gives_the_same_boxes(stored_reviews):
    inspector, expected = Inspector("model.onnx", "fast", engine="onnxruntime"), read_json("expected.json", ".")
    assert sum(map(len, expected.values())) >= 4
    for name, expected_boxes in expected.items():
        boxes = inspector.inspect(FIXTURE_DIRECTORY / "data/images/train" / name)["boxes"]
        for box, expected_box in zip(boxes, expected_boxes, strict=True):
            assert box["label"] == expected_box["label"] and box["xyxy"] == pytest.approx(expected_box["xyxy"], abs=0.3)


def test_repeated_inspection_keeps_every_result_and_decision(stored_reviews, run_inspect, blob_backend):
    expected_repairs, expected_boxes = read_repairs(), read_csv("defects.csv")
    run_inspect(*OPTIONS, status=3)
    assert blob_backend.calls == 0 and len(expected_repairs) == 6
    assert read_repairs().items() >= expected_repairs.items() and has_boxes(expected_boxes)


@pytest.mark.parametrize("directory", ["report", "earlier_report", "upgraded_report"])
def test_review_continues(stored_reviews, directory):
    expected_repairs, reviewer = read_repairs(directory), Reviewer(directory)
    reviewer.post_operation("draw", next(iter(reviewer.keys)), label="broken", xyxy=[2, 2, 30, 30])
    reviewer.export_report()
    assert read_repairs(directory).items() > expected_repairs.items()


def test_decisions_are_read_for_training(stored_reviews):
    files = read_tree("report")
    images = read_reviewed_images(Path("report"))
    assert read_tree("report") == files
    assert [(image.name, image.frame, len(image.confirmed), len(image.dismissed)) for image in images] == [
        ("a.jpg", None, 1, 0),
        ("b.jpg", None, 1, 0),
        ("c.jpg", None, 2, 0),
        ("clip.avi", 2, 1, 0),
        ("clip.avi", 4, 1, 0),
        ("d.jpg", None, 1, 1),
        ("no_position.jpg", None, 1, 0),
    ]


def test_migration_replaces_the_old_stores_and_keeps_every_column(stored_reviews):
    names = ("photos.csv", "defects.csv", "repairs.csv", "changes.csv")
    old_columns, old_summary = {name: list(read_csv(name)[0]) for name in names}, read_json("summary.json")
    old_images, old_lines = read_csv("photos.csv"), read_results()
    assert main(["report", "--export"]) == 0
    assert not any(
        Path("report", name).exists() for name in (".journal.jsonl", "review.sqlite", "previous_flight.json")
    )
    assert all(read_csv(name)[0].keys() >= set(columns) for name, columns in old_columns.items())
    summary = read_json("summary.json")
    assert summary.keys() >= old_summary.keys() and summary["review"].keys() >= old_summary["review"].keys()
    assert read_csv("photos.csv") == old_images
    assert read_results() == [line | dict(format_version=3) for line in old_lines]


def test_defects_that_the_old_repair_list_had_lost_are_open(stored_reviews, run_inspect):
    old_ids, earlier_repairs = read_repairs().keys(), read_repairs("earlier_report")
    assert main(["report", "--export"]) == 0
    assert sorted(row[:4] for defect_id, row in read_repairs().items() if defect_id not in old_ids) == [
        ["", "broken", "", ""],  # in the pruned image, whose position the report did not keep
        ["T1", "broken", "", ""],
        ["T3", "broken", "high", "urgent since 2025"],
    ]
    earlier_reviewer = Reviewer("earlier_report")
    earlier_reviewer.dismiss_box("x.jpg")
    earlier_reviewer.change_box("edit", "y.jpg", priority="low")
    Path("pruned.jpg").rename("flight/pruned.jpg")
    run_inspect(*OPTIONS, "--previous", "earlier_report", status=3)
    repairs = read_repairs()
    assert [repairs[defect_id][:5] for defect_id in earlier_repairs if defect_id in repairs] == [
        ["T3", "broken", "low", "urgent since 2025", "y.jpg"]
    ]
    assert ["T2", "broken", "", "", "pruned.jpg", "", "1"] in repairs.values()
    assert all(Path("report", row["crop"]).is_file() for row in read_csv("repairs.csv"))


def test_migrated_comparison_can_be_revoked(stored_reviews):
    assert main(["report", "--revoke", "earlier_flight", "--export"]) == 0
    assert not Path("report/changes.csv").exists() and "T3" not in [row[0] for row in read_repairs().values()]


def test_two_copies_migrate_to_the_same_events(stored_reviews):
    shutil.copytree("report", "copy")
    Reviewer("copy").change_box("edit", "d.jpg", "flashover", comment="from the copy")
    assert main(["report", "--import", "copy", "--export"]) == 0
    assert read_json("summary.json")["review"]["question_count"] == 1  # the link to the earlier flight's defect at T1
    assert Reviewer().session.revision == Reviewer("copy").session.revision + 1  # the import itself


def test_old_report_is_a_previous_flight_without_being_modified(stored_reviews, run_inspect):
    files, expected = read_tree("earlier_report"), read_csv("repairs.csv", "earlier_report")
    shutil.rmtree("earlier_flight")
    run_inspect(*OPTIONS, "--previous", "earlier_report", inputs=["flight/c.jpg"], out="new")
    assert read_tree("earlier_report") == files
    assert [(row["defect_id"], row["crop"]) for row in read_csv("repairs.csv", "new")] == [
        (row["defect_id"], row["crop"]) for row in expected
    ]
    assert all(
        Path("new", row["crop"]).read_bytes() == Path("earlier_report", row["crop"]).read_bytes() for row in expected
    )


def test_failed_migration_changes_nothing(stored_reviews, monkeypatch, capsys):
    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    files = read_tree("report")
    with monkeypatch.context() as patch:
        patch.setattr(opening, "save_captures", raise_disk_full)
        assert main(["report", "--export"]) == 1
    assert "No space" in read_error_line(capsys) and read_tree("report") == files


def test_older_or_damaged_decisions_stop_the_migration(stored_reviews, capsys):
    path = Path("report/review.sqlite")
    for data in (b"", path.read_bytes()[:-100], Path("earlier_report/review.sqlite").read_bytes()):
        path.write_bytes(data)
        files = read_tree("report")
        assert main(["report", "--export"]) == 2
        assert "review.sqlite" in read_error_line(capsys) and read_tree("report") == files


def test_decisions_whose_image_keys_were_renamed_are_migrated_once(stored_reviews):
    """b26e82f renamed the records of an image when it identified its file, and left its log as it was."""
    with closing(sqlite3.connect("report/review.sqlite")) as connection, connection:
        key = f"{read_results()[0]['content_id']}-0"
        connection.execute("UPDATE operations SET changes = replace(changes, ?, 'preview-0123-0')", [key])
    expected = read_repairs()
    assert main(["report", "--export"]) == 0
    assert read_repairs().items() >= expected.items() and len(read_repairs()) == len(expected) + 3


@pytest.mark.parametrize("line_count", [0, 1, 12, -2])
def test_damaged_journal_is_completed_from_the_exports(stored_reviews, line_count):
    path, expected = Path("report/.journal.jsonl"), read_csv("defects.csv")
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:line_count]))
    assert main(["report", "--export"]) == 0 and has_boxes(expected)


def test_intact_journal_of_an_older_copy_loses_no_result(stored_reviews):
    path, expected = Path("report/.journal.jsonl"), read_csv("defects.csv")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:2], lines[-1]]))
    assert main(["report", "--export"]) == 0 and has_boxes(expected)


def test_old_reports_carry_forward_their_own_previous_flights(stored_reviews, inspect_visit):
    shutil.copytree(FIXTURE_DIRECTORY / "report", "version_1_report")
    old_ids = read_repairs().keys() | read_repairs("earlier_report").keys() | read_repairs("upgraded_report").keys()
    options = [text for name in ("report", "upgraded_report", "version_1_report") for text in ("--previous", name)]
    inspect_visit(2027, *options, new=2)
    assert read_repairs("r2027").keys() >= old_ids and len(old_ids) == 10


def test_defect_of_a_pruned_image_is_not_attributed_to_the_next_flight(stored_reviews, inspect_visit):
    inspect_visit(2027, "--previous", "report", new=2)
    [row] = [row for row in read_csv("repairs.csv", "r2027") if row["path"] == "(image no longer in the report)"]
    assert (row["flight"], row["last_seen_flight"], row["question"]) == ("flight", "flight", "")

"""Decisions across moves, inspections and format versions, and what training reads of them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from blobs import BROKEN_IMAGE, HEALTHY_IMAGE, save_image
from helpers import limit_file_size, read_error_line, read_tree
from reviewing import Reviewer, read_csv, read_json

from insulator_inspect import cli as inspect_cli
from insulator_inspect.review.cli import main
from insulator_inspect.review.labels import read_reviewed_images
from insulator_inspect.store.opening import is_report_directory
from insulator_inspect.utils.files import lock_output_directory

STORED_OPTIONS = ["--model", "model.onnx", "--frame-stride", "2", "--engine", "onnxruntime"]


def list_repairs(directory="report"):
    return [(row["path"], row["defect_id"], row["label"], row["comment"]) for row in read_csv("repairs.csv", directory)]


@pytest.fixture
def repairs(reviewer):
    """The repair list after a review."""
    reviewer.confirm_box("a.jpg", label="flashover")
    reviewer.dismiss_box("b.jpg")
    reviewer.post_operation("draw", "c.jpg", label="broken", xyxy=[500, 350, 540, 390])
    reviewer.confirm_box("d.jpg", "flashover")
    reviewer.change_box("edit", "d.jpg", "flashover", comment="soot")
    reviewer.export_report()
    assert len(list_repairs()) == 3
    return list_repairs()


def test_decisions_survive_an_inspection_that_gives_other_boxes(repairs, run_inspect, blob_backend, monkeypatch):
    detect = type(blob_backend).__call__
    monkeypatch.setattr(type(blob_backend), "__call__", lambda *args: [detect(*args)[0] + 2, detect(*args)[1]])
    results = run_inspect("--fast", "--min-score", 0.7)
    assert results["a.jpg"]["boxes"][1]["xyxy"] != results["a.jpg"]["review"]["boxes"][1]["xyxy"]
    assert list_repairs() == repairs and Reviewer().list_queue(state="unreviewed") == ["d.jpg"]
    assert all(Path("report", row["crop"]).is_file() for row in read_csv("repairs.csv"))
    assert [row["status"] for row in read_csv("photos.csv")] == ["defect", "no_defect_found", "defect", "defect"]


def test_decisions_survive_prune_and_replace(repairs, run_inspect, capsys):
    shutil.copytree("flight", "backup")
    Path("flight/d.jpg").unlink()
    save_image(Path("flight/a.jpg"), np.roll(HEALTHY_IMAGE, 8, axis=0))
    run_inspect("--fast", "--prune", "--replace")
    assert list_repairs() == repairs
    assert all(Path("report", row["crop"]).is_file() for row in read_csv("repairs.csv"))
    assert "no longer in the report: 2" in capsys.readouterr().out
    run_inspect("--fast", "--replace", inputs=["backup"])
    assert list_repairs() == repairs


def test_report_copied_without_hidden_files_or_sources_exports_its_repairs(repairs, empty_cache, capsys):
    shutil.copytree("report", "archive/copy", ignore=shutil.ignore_patterns(".*"))
    shutil.rmtree(empty_cache)
    reviewer = Reviewer("archive/copy")
    assert reviewer.get_json("missing-files")["count"] == 4
    assert "--photos" in reviewer.get_source("a.jpg").json()["error"]
    reviewer.post_operation("draw", "b.jpg", label="broken", xyxy=[10, 10, 50, 50])
    assert main(["archive/copy", "--export"]) == 0
    assert "Source files not found: 4" in capsys.readouterr().err
    assert set(list_repairs("archive/copy")) > set(repairs)
    assert all(Path("archive/copy", row["crop"]).is_file() for row in read_csv("repairs.csv", "archive/copy"))


def test_sources_are_found_by_content(reviewer, empty_cache):
    expected_data = Path("flight/a.jpg").read_bytes()
    Path("archive").mkdir()
    shutil.move("report", "archive")
    assert Reviewer("archive/report").get_source("a.jpg").content == expected_data
    Path("card").mkdir()
    Path("flight/a.jpg").rename("card/renamed.jpg")
    for name in ("flight/a.jpg", "card/a.jpg"):
        Path(name).write_bytes(expected_data[:-3] + b"\0\xff\xd9")
    assert Reviewer("archive/report").get_source("a.jpg").status_code == 404
    assert Reviewer("archive/report", ["card"]).get_source("a.jpg").content == expected_data
    assert Reviewer("archive/report").get_source("a.jpg").content == expected_data
    shutil.rmtree(empty_cache)
    shutil.move("flight", "archive")
    assert Reviewer("archive/report").get_source("b.jpg").is_success


def test_reviewed_report_holds_no_absolute_path(repairs, tmp_path):
    assert [path for path, data in read_tree("report").items() if tmp_path.name.encode() in data] == []


def test_reviewed_images_are_listed_for_training(repairs, reviewer):
    reviewer.post_operation("mark", "c.jpg", is_fully_checked=True)
    files = read_tree("report")
    images = read_reviewed_images(Path("report"))
    labels = [[[box.label for box in boxes] for boxes in image[6:9]] + [image.is_fully_checked] for image in images]
    assert labels == [
        [["flashover"], [], ["insulator"], False],
        [[], ["broken"], ["insulator"], False],
        [["insulator", "broken"], [], [], True],
        [["flashover"], [], ["insulator", "broken"], False],
    ]
    assert (images[2].confirmed[1].xyxy, images[2].size_wh) == ((500, 350, 540, 390), (1280, 960))
    assert images[0].source_path == Path("flight/a.jpg").resolve()
    assert np.abs(images[0].read_pixels().astype(int) - BROKEN_IMAGE).mean() < 2
    assert is_report_directory(Path("report")) and not is_report_directory(Path("flight"))
    assert read_tree("report") == files


def test_decision_that_cannot_be_stored_is_not_shown(repairs, reviewer):
    with limit_file_size(100):
        assert "report.sqlite" in reviewer.confirm_box("d.jpg", status=500)["error"]
    assert reviewer.get_box("d.jpg")["state"] == Reviewer().get_box("d.jpg")["state"] == "unreviewed"
    reviewer.confirm_box("d.jpg")


def test_unusable_store_stops_both_commands_and_is_left_alone(repairs, run_inspect, capsys):
    path = Path("report/report.sqlite")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    for data, expected_text in ((path.read_bytes(), "format version 2"), (b"my notes" * 99, "not a database")):
        path.write_bytes(data)
        assert main(["report", "--export"]) == 2 and expected_text in read_error_line(capsys)
        run_inspect("--fast", status=2)
        assert expected_text in read_error_line(capsys) and path.read_bytes() == data


def test_command_rejects_unusable_input(reviewer, capsys):
    for arguments, expected_text in [
        (["flight"], "is not a report"),
        (["report", "--photos", "none"], "no such directory"),
        (["report", "--port", "70000"], "--port"),
        (["report", "--previous", "report"], "is this report"),
    ]:
        assert main([*arguments, "--export"]) == 2 and expected_text in read_error_line(capsys)
    with lock_output_directory(Path("report")):
        assert main(["report", "--export"]) == 2 and "another command" in read_error_line(capsys)


def test_version_1_report_is_reviewed_with_its_recorded_paths(stored_files, empty_cache):
    Path("archive").mkdir()
    shutil.move("report", "archive")
    reviewer = Reviewer("archive/report")
    assert all(reviewer.get_source(name).is_success for name in reviewer.keys) and len(reviewer.keys) == 7
    reviewer.confirm_box("DJI_0002.JPG", "pollution-flashover")
    assert reviewer.export_report()["confirmed"] == 1
    assert [row["tower"] for row in read_csv("repairs.csv", "archive/report")] == ["T2"]


def test_version_1_decisions_made_without_sources_survive_an_inspection(stored_files, empty_cache):
    shutil.move("flight", "unplugged")
    reviewer = Reviewer()
    assert reviewer.get_json("missing-files")["count"] == 5
    reviewer.confirm_box("no_gps.jpg", "pollution-flashover")
    reviewer.post_operation("draw", "clip.avi@2", label="broken", xyxy=[50, 60, 70, 80])
    reviewer.export_report()
    repairs = list_repairs()
    assert inspect_cli.main(["unplugged", "--out", "report", "--fast", *STORED_OPTIONS]) == 3
    assert list_repairs() == repairs and read_json("summary.json")["review"]["absent_image_count"] == 0
    assert [image.frame for image in read_reviewed_images(Path("report"))] == [2, None]


def test_version_1_report_keeps_a_user_file_with_a_new_output_name(stored_files, empty_cache, capsys):
    Path("report/repairs.csv").write_text("mine")
    assert main(["report", "--export"]) == 2 and "repairs.csv" in read_error_line(capsys)
    assert Path("report/repairs.csv").read_text() == "mine"

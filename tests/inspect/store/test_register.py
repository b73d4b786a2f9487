"""A defect from its first decision to its closure: through flights, inspections, merges and repairs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from blobs import BROKEN_IMAGE, BROKEN_XYXY, HEALTHY_IMAGE, draw_blobs, save_image
from helpers import read_error_line, read_tree
from media import write_video
from reviewing import TOWER_LIST, Reviewer, read_csv, read_json, write_visit

from insulator_inspect import inspector
from insulator_inspect.review.box_operations import annotate_box
from insulator_inspect.review.cli import main
from insulator_inspect.review.labels import read_reviewed_images
from insulator_inspect.store.observations import MAX_SAMPLED_FRAMES


def list_repairs(directory, *columns, name="repairs.csv"):
    return [tuple(row[column] for column in columns) for row in read_csv(name, directory)]


def get_fields(reviewer, name, label="broken"):
    box = reviewer.get_box(name, label)
    return box["defect_id"], box["priority"], box["comment"]


@pytest.fixture
def first_visit(inspect_visit):
    """A reviewer of r2024, in which a.jpg at T2 has a confirmed, urgent defect."""
    reviewer = inspect_visit(2024, a=2, other=1)
    reviewer.confirm_box("a.jpg")
    reviewer.dismiss_box("other.jpg")
    reviewer.change_box("edit", "a.jpg", priority="high", comment="urgent")
    return reviewer


def test_defect_at_a_tower_that_later_flights_skip_stays_open(first_visit, inspect_visit):
    defect_id = first_visit.get_box("a.jpg")["defect_id"]
    for year in (2025, 2026):
        inspect_visit(year, "--previous", f"r{year - 1}", b=1)
        shutil.rmtree(f"r{year - 1}")
        shutil.rmtree(f"flight{year - 1}")
        assert list_repairs(f"r{year}", "defect_id", "tower", "priority", "comment", "last_seen", "change") == [
            (defect_id, "T2", "high", "urgent", "2024-05-04T10:00:00", "not_photographed")
        ]
    shutil.rmtree("r2026/pictures")
    assert main(["r2026", "--export"]) == 0
    orders = Path("r2026/work_orders.html").read_text(encoding="utf-8")
    assert "Last seen on 2024-05-04 in flight flight2024" in orders
    assert orders.count("data:image/jpeg") == 3 and len(list(Path("r2026/pictures").iterdir())) == 2


def test_previous_can_be_repeated_and_carries_defects_without_a_position(first_visit, inspect_visit):
    inspect_visit(2025, b=None).confirm_box("b.jpg")
    inspect_visit(2026, "--previous", "r2024", "--previous", "r2025", c=1)
    assert list_repairs("r2026", "tower", "path") == [("T2", "a.jpg"), ("", "b.jpg")]
    assert ("", "not_photographed") in list_repairs("r2026", "tower", "change", name="changes.csv")


def test_later_flight_is_refused_as_previous(first_visit, run_inspect, capsys):
    write_visit("flight2023", 2023, b=1)
    run_inspect("--previous", "r2024", inputs=["flight2023"], out="r2023", status=2)
    assert "after this flight's last one" in read_error_line(capsys) and not Path("r2023").exists()
    run_inspect("--fast", inputs=["flight2023"], out="r2023")
    assert main(["r2023", "--previous", "r2024", "--export"]) == 2


def test_many_defects_compared_with_a_copy_are_unchanged(run_inspect, empty_cache):
    boxes = [
        (16 + 32 * column, 16 + 32 * row, 32 + 32 * column, 32 + 32 * row) for column in range(10) for row in range(6)
    ]
    for index in range(10):
        save_image(Path(f"flight/{index}.png"), draw_blobs((640, 240 + index), broken=boxes), position=(45, 7))
    run_inspect("--fast")
    session = Reviewer().session
    values = {}
    for defect in session.register.defects.values():
        item = defect.observations[0]
        values |= annotate_box(session, item.image_key, item.box, state="confirmed")
    session.commit_values("decide", values, {}, "tab", 0)
    shutil.copytree("report", "copy")
    run_inspect("--fast", "--previous", "copy")
    rows = list_repairs("report", "change", "defect_id", "previous_defect_id", name="changes.csv")
    assert len(rows) == 600 and all(change == "seen_before" and first == second for change, first, second in rows)


def test_link_is_a_proposal_until_the_reviewer_answers(first_visit, inspect_visit):
    fields = get_fields(first_visit, "a.jpg")
    reviewer = inspect_visit(2025, "--previous", "r2024", same=2, different=2)
    assert reviewer.list_matches("same.jpg", group="earlier") == ["a.jpg"]
    reviewer.confirm_box("same.jpg")
    reviewer.confirm_box("different.jpg")
    assert reviewer.export_report()["question_count"] == 2
    assert list_repairs("r2025", "path", "change", "question") == [
        ("a.jpg", "possibly_seen_again", ""),
        ("different.jpg", "possibly_seen_before", "possibly_seen_before"),
        ("same.jpg", "possibly_seen_before", "possibly_seen_before"),
    ]
    reviewer.merge_boxes("a.jpg", "same.jpg")
    reviewer.change_box("distinguish", "different.jpg", other_defect_ids=[fields[0]])
    assert reviewer.export_report()["question_count"] == 0 and get_fields(reviewer, "same.jpg") == fields
    assert list_repairs("r2025", "change", "last_seen_flight", "observations") == [
        ("seen_before", "flight2025", "2"),
        ("new", "flight2025", "1"),
    ]


def test_no_earlier_defect_is_named_if_several_are_possible(inspect_visit):
    reviewer = inspect_visit(2024, a=1, b=1)
    reviewer.confirm_box("a.jpg")
    reviewer.confirm_box("b.jpg")
    inspect_visit(2025, "--previous", "r2024", c=1)
    rows = list_repairs("r2025", "change", "previous_state", name="changes.csv")
    assert rows == [("possibly_seen_before", ""), *[("possibly_seen_again", "confirmed")] * 2]


def test_unreviewed_detections_of_the_previous_flight_are_compared(inspect_visit):
    inspect_visit(2024, a=1, b=2)
    inspect_visit(2025, "--previous", "r2024", c=1, d=3)
    assert sorted(list_repairs("r2025", "tower", "change", "previous_state", name="changes.csv")) == [
        ("T1", "possibly_seen_before", ""),
        ("T2", "not_photographed", "unreviewed"),
        ("T3", "no_earlier_image", ""),
    ]


def test_undetected_defect_counts_as_not_photographed_without_poses(inspect_visit, run_inspect, capsys):
    inspect_visit(2024, a=1).confirm_box("a.jpg")
    save_image(Path("flight2025/b.jpg"), HEALTHY_IMAGE, position=(45, 7))
    run_inspect("--fast", "--towers", "towers.csv", "--previous", "r2024", inputs=["flight2025"], out="r2025")
    assert list_repairs("r2025", "change", "spot_in_view", name="changes.csv") == [("not_photographed", "unknown")]
    assert list_repairs("r2025", "tower", "reason", name="revisit.csv")[0] == ("T1", "view_unknown")
    assert "1 may be in images that have no camera pose" in capsys.readouterr().out
    assert "without camera poses" in Path("r2025/work_orders.html").read_text(encoding="utf-8")


def test_tower_keeps_its_defects_when_it_is_renamed_or_not_listed(first_visit, run_inspect):
    write_visit("flight2025", 2025, b=1)
    for tower_list, expected_name in [
        (TOWER_LIST.replace("T2", "T9").replace("T3", "T2"), "T9"),
        (TOWER_LIST.replace("45.01,", "45.0103,"), "T2"),
        ("tower,lat,lon\nT2,46,7\n", "T2 (earlier)"),
    ]:
        shutil.rmtree("r2025", ignore_errors=True)
        Path("towers.csv").write_text(tower_list)
        run_inspect("--fast", "--towers", "towers.csv", "--previous", "r2024", inputs=["flight2025"], out="r2025")
        assert list_repairs("r2025", "tower", "priority") == [(expected_name, "high")]


def test_sites_of_two_flights_are_paired_by_position(run_inspect, empty_cache):
    write_visit("flight2024", 2024, a=1, b=2)
    write_visit("flight2025", 2025, c=2)
    run_inspect("--fast", inputs=["flight2024"], out="r2024")
    for name in ("a.jpg", "b.jpg"):
        Reviewer("r2024").confirm_box(name)
    run_inspect("--fast", "--previous", "r2024", inputs=["flight2025"], out="r2025")
    assert sorted(list_repairs("r2025", "path", "tower")) == [("a.jpg", "Site 1 (earlier)"), ("b.jpg", "Site 1")]


def test_repair_closes_the_defect_and_makes_no_hard_negative(first_visit):
    assert "future" in first_visit.close_defect("a.jpg", "2999-01-01", status=400)["error"]
    first_visit.close_defect("a.jpg", "2024-06-01", note="=disc replaced")
    assert "Reopen it first" in first_visit.dismiss_box("a.jpg", status=400)["error"]
    assert first_visit.export_report()["repaired"] == 1 and read_csv("repairs.csv", "r2024") == []
    assert list_repairs("r2024", "status", "closed_on", "closure_note", name="register.csv") == [
        ("repaired", "2024-06-01", "'=disc replaced")
    ]
    image = read_reviewed_images(Path("r2024"))[0]
    assert (image.name, len(image.confirmed), image.dismissed) == ("a.jpg", 1, [])
    first_visit.change_box("reopen", "a.jpg")
    assert [(entry["author"], entry["text"]) for entry in first_visit.get_box("a.jpg")["history"][-2:]] == [
        ("ann", "repaired on 2024-06-01: =disc replaced"),
        ("ann", "reopened"),
    ]


def test_mistake_is_neither_a_repair_nor_a_label(first_visit, inspect_visit):
    first_visit.close_defect("a.jpg", reason="mistake")
    assert first_visit.export_report()["mistakes"] == 1 and read_csv("repairs.csv", "r2024") == []
    assert [image.name for image in read_reviewed_images(Path("r2024"))] == ["other.jpg"]
    assert inspect_visit(2025, "--previous", "r2024", b=2).list_matches("b.jpg", group="earlier") == []


@pytest.mark.parametrize(("repair_date", "expected_status"), [("2024-06-01", "open"), ("2025-06-01", "repaired")])
def test_repaired_defect_in_a_later_image_is_put_to_the_reviewer(
    first_visit, inspect_visit, repair_date, expected_status
):
    reviewer = inspect_visit(2025, "--previous", "r2024", b=2)
    reviewer.merge_boxes("b.jpg", "a.jpg")
    first_visit.close_defect("a.jpg", repair_date)
    assert main(["r2025", "--import", "r2024", "--export"]) == 0
    reviewer = Reviewer("r2025")
    assert reviewer.get_box("b.jpg")["status"] == expected_status
    assert reviewer.list_queue(view="questions") == ["b.jpg"] * (expected_status == "open")
    reviewer.close_defect("b.jpg", repair_date)
    assert reviewer.get_box("b.jpg")["status"] == "repaired"


def test_boxes_of_an_earlier_flight_cannot_be_dismissed(first_visit, inspect_visit):
    reviewer = inspect_visit(2025, "--previous", "r2024", b=1)
    assert reviewer.list_queue(view="register", status="open") == ["a.jpg"]
    assert "Close the defect" in reviewer.dismiss_box("a.jpg", status=400)["error"]
    assert reviewer.client.get(f"/api/images/{reviewer.keys['a.jpg']}/preview").is_success


@pytest.mark.parametrize("split_name", ["a.jpg", "b.jpg"])
def test_split_gives_each_defect_back_its_id_priority_and_comment(reviewer, split_name):
    for name, priority in (("a.jpg", "low"), ("b.jpg", "high")):
        reviewer.confirm_box(name)
        reviewer.change_box("edit", name, priority=priority, comment=f"on {name}")
    expected = [get_fields(reviewer, name) for name in ("a.jpg", "b.jpg")]
    reviewer.merge_boxes("b.jpg", "a.jpg")
    assert get_fields(reviewer, "b.jpg") == (expected[0][0], "high", "on a.jpg\non b.jpg")
    reviewer.change_box("split", split_name)
    assert [get_fields(reviewer, name) for name in ("a.jpg", "b.jpg")] == expected
    reviewer.merge_boxes("b.jpg", "a.jpg")
    reviewer.change_box("edit", "b.jpg", priority="medium")
    assert get_fields(Reviewer(), "b.jpg")[1] == "medium"
    reviewer.change_box("split", split_name)
    assert get_fields(reviewer, "b.jpg") == expected[1]


@pytest.mark.parametrize("names", [("b.jpg", "a.jpg"), ("a.jpg", "b.jpg")])
def test_dismissed_box_leaves_its_defect(reviewer, names):
    reviewer.merge_boxes(*names)
    reviewer.change_box("edit", "a.jpg", priority="high")
    fields = get_fields(reviewer, "a.jpg")
    reviewer.dismiss_box("b.jpg")
    assert get_fields(reviewer, "a.jpg") == fields and reviewer.get_box("b.jpg")["defect_id"] != fields[0]
    reviewer.post_operation("draw", "b.jpg", label="flashover", xyxy=[700, 440, 740, 480])
    reviewer.merge_boxes("b.jpg", "a.jpg", "flashover", label="flashover")
    assert get_fields(reviewer, "b.jpg", "flashover") == fields


def test_reclassifying_as_an_insulator_and_back_changes_nothing(reviewer):
    reviewer.confirm_box("a.jpg")
    reviewer.change_box("edit", "a.jpg", priority="high", comment="cracked")
    box_id, fields = reviewer.get_box("a.jpg")["id"], get_fields(reviewer, "a.jpg")
    for label, expected_count in (("insulator", 0), ("broken", 1)):
        reviewer.post_operation("decide", "a.jpg", box_id=box_id, state="confirmed", label=label)
        assert reviewer.export_report()["confirmed"] == expected_count
    assert get_fields(reviewer, "a.jpg") == fields


def test_image_moves_to_another_tower_and_defects_merge_across_towers(reviewer, run_inspect):
    reviewer.confirm_box("a.jpg")
    reviewer.merge_boxes("b.jpg", "d.jpg")
    assert "no tower named" in reviewer.post_operation("assign", "a.jpg", tower="T7", status=400)["error"]
    reviewer.post_operation("assign", "a.jpg", tower="T3")
    assert reviewer.get_json("defect", id=reviewer.get_box("a.jpg")["defect_id"].lower())["name"] == "a.jpg"
    Path("towers.csv").write_text(TOWER_LIST.replace("T3", "T30"))
    assert run_inspect("--fast", "--towers", "towers.csv")["a.jpg"]["tower"] == "T30"
    assert sorted(list_repairs("report", "tower", "observations")) == [("T2", "2"), ("T30", "1")]


def write_pan(frame_count):
    frames = [np.roll(BROKEN_IMAGE[280:480, 180:500], index // 2, axis=1) for index in range(frame_count)]
    write_video(Path("flight/v.avi"), frames, "mjpeg")


def test_decided_frames_survive_another_frame_stride(run_inspect, empty_cache):
    write_pan(31)
    run_inspect("--fast", "--frame-stride", 15)
    reviewer = Reviewer()
    reviewer.post_operation("draw", "v.avi@15", label="flashover", xyxy=[50, 50, 80, 80])
    reviewer.confirm_box("v.avi@15")
    reviewer.export_report()
    expected = list_repairs("report", "defect_id", "frame", "crop")
    assert list(run_inspect("--fast", "--frame-stride", 10)) == [f"v.avi@{number}" for number in (0, 10, 15, 20, 30)]
    assert list_repairs("report", "defect_id", "frame", "crop") == expected and len(expected) == 2
    assert Reviewer().list_queue(state="unreviewed") == []


def test_dismissed_track_stays_dismissed_when_it_gains_frames(run_inspect, blob_backend, empty_cache, monkeypatch):
    write_pan(6)
    detect = type(blob_backend).__call__

    def detect_weakly_at_odd_offsets(*arguments):
        boxes, scores = detect(*arguments)
        return [boxes, scores * (0.2 if round(boxes[0, -1, 0]) % 4 else 1)]

    monkeypatch.setattr(type(blob_backend), "__call__", detect_weakly_at_odd_offsets)
    first_count = sum(result["status"] == "defect" for result in run_inspect("--fast", "--frame-stride", 1).values())
    reviewer = Reviewer()
    [name] = reviewer.list_queue()
    reviewer.dismiss_box(name)
    run_inspect("--fast", "--frame-stride", 1, "--min-score", 0.05)
    assert first_count < 6 and list_repairs("report", "state", name="defects.csv") == [("dismissed",)] * 6


def test_decision_about_a_long_track_is_stored_for_a_bounded_number_of_frames(run_inspect, empty_cache):
    write_pan(40)
    run_inspect("--fast", "--frame-stride", 1)
    reviewer = Reviewer()
    event = reviewer.session.register.log.events[reviewer.confirm_box("v.avi@3")["operation_id"]]
    assert len(event.changes) <= MAX_SAMPLED_FRAMES + 2
    reviewer.change_box("split", "v.avi@4")
    reviewer.export_report()
    assert list_repairs("report", "observations") == [("39",)] and reviewer.list_queue(state="unreviewed") == [
        "v.avi@4"
    ]
    reviewer.dismiss_box("v.avi@3")
    assert reviewer.export_report()["confirmed"] == 0


def test_image_with_new_boxes_is_no_longer_fully_checked(run_inspect, blob_backend, empty_cache, monkeypatch):
    save_image(Path("flight/a.jpg"), BROKEN_IMAGE)
    run_inspect("--fast")
    reviewer = Reviewer()
    reviewer.confirm_box("a.jpg")
    reviewer.post_operation("mark", "a.jpg", is_fully_checked=True)
    detect = type(blob_backend).__call__

    def detect_another_insulator(*arguments):
        boxes, scores = detect(*arguments)
        box = np.array(BROKEN_XYXY, np.float32) / 2 + (-20, -100, 20, 100)
        return [np.hstack([boxes, [[box]]]), np.hstack([scores, [[[0.99, 0, 0]]]])]

    monkeypatch.setattr(type(blob_backend), "__call__", detect_another_insulator)
    boxes = run_inspect("--fast", "--min-score", 0.4)["a.jpg"]["review"]["boxes"]
    assert [(box["state"], box["number"]) for box in boxes[:2]] == [("unreviewed", 2), ("confirmed", 1)]
    assert Reviewer().list_queue(view="images", image_state="not_checked") == ["a.jpg"]
    assert list_repairs("report", "insulator") == [("1",)]


def test_wrong_import_is_revoked_here_and_in_later_reports(first_visit, inspect_visit, capsys):
    reviewer = inspect_visit(2025, "--previous", "r2024", b=2)
    own_id = reviewer.get_box("b.jpg")["defect_id"]
    reviewer.merge_boxes("b.jpg", "a.jpg")
    inspect_visit(2026, "--previous", "r2025", c=1)
    files = read_tree("r2026")
    assert main(["r2026", "--revoke", "r2023", "--export"]) == 2
    assert "matches no import" in read_error_line(capsys) and read_tree("r2026") == files
    assert main(["r2025", "--revoke", "r2024", "--export"]) == 0
    assert "previous" not in read_json("summary.json", "r2025") and not Path("r2025/changes.csv").exists()
    assert main(["r2026", "--import", "r2025", "--export"]) == 0
    for directory in ("r2025", "r2026"):
        assert list_repairs(directory, "defect_id", "priority") == [(own_id, "")]
    assert main(["r2025", "--previous", "r2024", "--export"]) == 0
    assert list_repairs("r2025", "priority", "observations") == [("high", "2")]


def test_repaired_defect_is_proposed_for_a_later_image_that_was_appended(first_visit, run_inspect):
    first_visit.close_defect("a.jpg", "2024-06-01")
    write_visit("flight2025", 2025, b=2)
    run_inspect("--fast", "--append", inputs=["flight2025"], out="r2024")
    assert Reviewer("r2024").list_matches("flight2025/b.jpg", group="earlier") == ["flight2024/a.jpg"]


def test_keys_that_a_detection_gains_are_stored_and_exported(run_inspect, monkeypatch):
    strings = [dict(end_points=[[1.5, 2], [3, 4]], disc_count=16, failed_positions=[4], is_whole=True)]
    build_result = inspector.build_result

    def build_result_with_strings(*arguments):
        result = build_result(*arguments)
        result["boxes"][0]["strings"] = strings
        return result

    save_image(Path("flight/a.jpg"), BROKEN_IMAGE)
    with monkeypatch.context() as patch:
        patch.setattr(inspector, "build_result", build_result_with_strings)
        run_inspect("--fast")
    assert run_inspect("--fast")["a.jpg"]["boxes"][0]["strings"] == strings


def test_revocation_keeps_what_was_decided_after_a_link_to_the_wrong_report(first_visit, inspect_visit):
    reviewer = inspect_visit(2025, "--previous", "r2024", b=2, c=2)
    for name in ("b.jpg", "c.jpg"):
        reviewer.merge_boxes(name, "a.jpg")
    reviewer.change_box("edit", "b.jpg", priority="medium")
    assert main(["r2025", "--revoke", "r2024", "--export"]) == 0
    assert list_repairs("r2025", "priority", "comment", "observations") == [("medium", "", "2")]


def test_revocation_keeps_a_repair_that_was_recorded_after_a_link(first_visit, inspect_visit):
    reviewer = inspect_visit(2025, "--previous", "r2024", b=2)
    reviewer.merge_boxes("b.jpg", "a.jpg")
    reviewer.close_defect("b.jpg", "2025-06-01")
    assert main(["r2025", "--revoke", "r2024", "--export"]) == 0
    assert list_repairs("r2025", "path", "status", name="register.csv") == [("b.jpg", "repaired")]

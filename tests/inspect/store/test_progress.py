"""The counts that the review's page shows, through its HTTP interface."""

from pathlib import Path

from blobs import BROKEN_IMAGE, EMPTY_IMAGE, save_image
from reviewing import Reviewer, write_flight


def get_tower_counts(reviewer, after_version=0):
    towers = reviewer.get_json("progress", after_version=after_version)["towers"]
    return {name: {key: count for key, count in counts.items() if count} for name, counts in towers}


def test_decision_changes_only_the_counts_of_its_tower(reviewer):
    version = reviewer.get_json("progress")["version"]
    assert get_tower_counts(reviewer, version) == {}
    reviewer.confirm_box("a.jpg")
    reviewer.change_box("edit", "a.jpg", priority="high")
    reviewer.post_operation("mark", "c.jpg", is_fully_checked=True)
    expected = dict(detections=2, reviewed=1, unreviewed=1, open=1, high_priority=1, images=3)
    assert get_tower_counts(reviewer, version) == dict(T1=dict(expected, fully_checked=1, not_checked=2))
    reviewer.post_operation("assign", "a.jpg", tower="T3")
    assert {name: counts.get("open") for name, counts in get_tower_counts(reviewer).items()} == dict(
        T1=None, T2=None, T3=1
    )


def test_what_is_at_no_tower_or_was_not_judged_is_counted_and_listed(run_inspect, empty_cache):
    write_flight()
    save_image(Path("flight/no_gps.jpg"), BROKEN_IMAGE)
    save_image(Path("flight/sky.jpg"), EMPTY_IMAGE)
    Path("flight/cut.jpg").write_bytes(b"\xff\xd8")
    run_inspect("--fast", "--towers", "towers.csv", status=3)
    reviewer = Reviewer()
    assert get_tower_counts(reviewer)[""] == dict(
        detections=1, unreviewed=1, images=2, not_checked=2, unjudged=1, uninspected=1
    )
    assert reviewer.list_queue(tower="") == ["no_gps.jpg"]
    assert reviewer.list_queue(view="images", image_state="unjudged") == ["sky.jpg"]
    assert [name for name, _ in reviewer.get_json("uninspected-files")["files"]] == ["cut.jpg"]
    assert reviewer.get_json("uninspected-files", tower="T1")["files"] == []


def test_earlier_defect_is_open_but_no_detection_and_its_question_is_counted(inspect_visit):
    inspect_visit(2024, a=1).confirm_box("a.jpg")
    reviewer = inspect_visit(2025, "--previous", "r2024", b=1)
    assert get_tower_counts(reviewer)["T1"] == dict(detections=1, unreviewed=1, open=1, images=1, not_checked=1)
    reviewer.confirm_box("b.jpg")
    assert get_tower_counts(reviewer)["T1"]["questions"] == 1
    reviewer.merge_boxes("b.jpg", "a.jpg")
    assert get_tower_counts(reviewer)["T1"] == dict(detections=1, reviewed=1, open=1, images=1, not_checked=1)

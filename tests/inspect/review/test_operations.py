"""The queue and the reviewer's operations, through the HTTP interface."""

import json
from pathlib import Path

import numpy as np
import pytest
from blobs import BROKEN_IMAGE, BROKEN_XYXY, draw_blobs, save_image
from helpers import create_texture
from media import write_video
from reviewing import Reviewer, read_csv

from insulator_inspect.review.defect_operations import merge_comments
from insulator_inspect.review.labels import read_reviewed_images


def test_queue_is_sorted_by_score_and_filtered(reviewer):
    assert reviewer.list_queue() == ["a.jpg", "b.jpg", "d.jpg", "d.jpg"]
    assert reviewer.list_queue(tower="T2", label="flashover") == ["d.jpg"]
    assert len(reviewer.list_queue(min_score=0.8)) == 3 and len(reviewer.list_queue(label="insulator")) == 4
    reviewer.confirm_box("b.jpg")
    assert reviewer.list_queue(state="confirmed") == ["b.jpg"]
    assert reviewer.list_queue(view="images", image_state="no_detection") == ["c.jpg"]


def test_drawn_box_is_clipped_linked_to_its_insulator_and_deleted_by_dismissal(reviewer):
    reviewer.post_operation("draw", "c.jpg", label="flashover", xyxy=[1200, -20, 1400, 50])
    reviewer.post_operation("draw", "c.jpg", label="broken", xyxy=[500, 350, 540, 390])
    outside, inside = reviewer.get_box("c.jpg", "flashover"), reviewer.get_box("c.jpg")
    assert (outside["xyxy"], outside["insulator_number"]) == ([1200, 0, 1280, 50], None)
    assert (inside["state"], inside["score"], inside["insulator_number"]) == ("confirmed", None, 1)
    assert reviewer.get_image("c.jpg")["status"] == "Defect found"
    reviewer.dismiss_box("c.jpg", "flashover")
    assert [box["label"] for box in reviewer.get_image("c.jpg")["boxes"]] == ["insulator", "broken"]


def test_box_drawn_over_a_detection_leaves_it_in_the_queue(reviewer):
    reviewer.post_operation("draw", "a.jpg", label="broken", xyxy=BROKEN_XYXY)
    assert [box["state"] for box in Reviewer().get_image("a.jpg")["boxes"][1:]] == ["unreviewed", "confirmed"]


def test_marking_as_fully_checked_needs_a_decision_on_each_defect(reviewer):
    assert "unreviewed" in reviewer.post_operation("mark", "d.jpg", is_fully_checked=True, status=400)["error"]
    reviewer.post_operation("dismiss_remaining", "d.jpg")
    reviewer.post_operation("mark", "d.jpg", is_fully_checked=True)
    image = reviewer.get_image("d.jpg")
    assert [box["state"] for box in image["boxes"]] == ["confirmed", "dismissed", "dismissed"]
    assert image["status"] == "No defect found"
    assert reviewer.list_queue(view="images", image_state="fully_checked") == ["d.jpg"]


def test_merge_keeps_the_confirmed_id_and_both_comments_and_split_reverses_it(reviewer):
    reviewer.confirm_box("a.jpg")
    reviewer.change_box("edit", "a.jpg", priority="low", comment="top string")
    reviewer.change_box("edit", "b.jpg", priority="high", comment="third disc")
    defect_id = reviewer.get_box("a.jpg")["defect_id"]
    reviewer.merge_boxes("a.jpg", "b.jpg")
    box = reviewer.get_box("b.jpg")
    assert (box["defect_id"], box["state"], box["observation_count"]) == (defect_id, "confirmed", 2)
    assert (box["priority"], box["comment"]) == ("high", "top string\nthird disc")
    reviewer.confirm_box("b.jpg", label="flashover")
    assert reviewer.get_box("a.jpg", "flashover")["defect_id"] == defect_id
    reviewer.change_box("split", "b.jpg", "flashover")
    assert reviewer.get_box("b.jpg", "flashover")["defect_id"] != defect_id
    assert reviewer.get_box("a.jpg", "flashover")["observation_count"] == 1


def test_merge_of_two_classes_needs_a_choice_and_undo_restores_both(reviewer):
    reviewer.confirm_box("a.jpg", label="flashover")
    for label in (None, "insulator"):
        assert (
            "one of ['broken', 'flashover']"
            in reviewer.merge_boxes("b.jpg", "a.jpg", other_label="flashover", label=label, status=400)["error"]
        )
    merge = reviewer.merge_boxes("b.jpg", "a.jpg", other_label="flashover", label="broken")
    assert reviewer.get_box("a.jpg")["defect_label"] == reviewer.get_box("b.jpg")["defect_label"] == "broken"
    reviewer.post_operation("undo", operation_id=merge["operation_id"])
    assert reviewer.get_box("a.jpg", "flashover")["observation_count"] == 1


@pytest.mark.parametrize(
    ("stored", "previous", "edited", "expected"),
    [
        ("crack", "crack", "soot", "soot"),
        ("crack", "crack", "", ""),
        ("crack, top", "crack", "crack on disc 3", "crack, top\non disc 3"),
        ("crack, top", "crack", "soot", "crack, top\nsoot"),
        ("crack, top", "crack", "", "crack, top"),
        ("no", "", "not sure", "no\nnot sure"),
        ("crack", "", "crack on disc 3", "crack on disc 3"),  # the response to the first part was lost
        ("crack\nsoot", "", "soot", "crack\nsoot"),  # the response to the whole was lost
    ],
)
def test_concurrent_comments_are_both_kept(stored, previous, edited, expected):
    assert merge_comments(stored, previous, edited) == expected


def test_repeated_comment_is_stored_once(reviewer):
    for client_id in ("first", "second"):
        reviewer.change_box("edit", "a.jpg", comment="crack", previous_comment="", client_id=client_id)
    assert Reviewer().session.revision == 1 and reviewer.get_box("a.jpg")["comment"] == "crack"


def test_defects_of_one_image_are_never_merged(reviewer):
    reviewer.post_operation("draw", "a.jpg", label="flashover", xyxy=[700, 350, 740, 390])
    assert "one image" in reviewer.merge_boxes("a.jpg", "a.jpg", "flashover", status=400)["error"]
    reviewer.merge_boxes("a.jpg", "b.jpg")
    assert "one image" in reviewer.merge_boxes("a.jpg", "b.jpg", "flashover", status=400)["error"]
    assert reviewer.list_matches("a.jpg", "flashover") == []


def test_proposals_are_ranked_by_the_surrounding_pixels(run_inspect, empty_cache):
    for name, seed, shift in (("a", 1, 0), ("b", 2, 0), ("c", 3, 0), ("d", 1, 70), ("e", 4, 0)):
        image = np.maximum(draw_blobs(broken=[BROKEN_XYXY]), np.tile(create_texture(seed, (320, 240)) // 2, (4, 4, 1)))
        save_image(Path(f"flight/{name}.jpg"), np.roll(image, shift, axis=1), position=(45, 7))
    run_inspect("--fast")
    assert Reviewer().list_matches("a.jpg")[0] == "d.jpg"


def test_stale_tab_cannot_overwrite_the_decision_of_another(reviewer):
    first = reviewer.confirm_box("a.jpg", client_id="first")
    assert "another tab" in reviewer.dismiss_box("a.jpg", client_id="second", status=409)["error"]
    reviewer.dismiss_box("b.jpg", client_id="second")
    reviewer.change_box("edit", "a.jpg", comment="cracked", client_id="second")
    assert reviewer.get_box("a.jpg")["state"] == "confirmed"
    reviewer.dismiss_box("a.jpg", client_id="second", revision=reviewer.get_image("a.jpg")["revision"])
    reviewer.post_operation("undo", operation_id=first["operation_id"], client_id="first", revision=99, status=409)
    assert reviewer.get_box("a.jpg")["state"] == "dismissed"


def test_one_decision_applies_to_a_video_track_but_trains_only_its_frame(run_inspect, empty_cache):
    write_video(Path("flight/v.avi"), [np.roll(BROKEN_IMAGE, 40 * index, axis=1) for index in range(4)], "mjpeg")
    run_inspect("--fast", "--frame-stride", 1)
    reviewer = Reviewer()
    assert len(reviewer.list_queue()) == 1
    reviewer.confirm_box("v.avi@1")
    assert reviewer.list_queue(state="unreviewed") == []
    assert [(image.frame, len(image.confirmed)) for image in read_reviewed_images(Path("report"))] == [(1, 1)]
    reviewer.change_box("split", "v.avi@3")
    assert reviewer.list_queue(state="unreviewed") == ["v.avi@3"]
    reviewer.export_report()
    assert [row["observations"] for row in read_csv("repairs.csv")] == ["3"]


def test_invalid_operations_are_rejected_with_the_reason(reviewer):
    box_id = reviewer.get_box("a.jpg")["id"]
    for operation, expected_text in [
        (dict(type="draw", label="bird", xyxy=[0, 0, 9, 9]), "label must be one of"),
        (dict(type="draw", label="broken", xyxy=[2000, 0, 2100, 9]), "at least 2 px"),
        (dict(type="draw", label="broken", xyxy=[0, 0, 9, float("nan")]), "finite"),
        (dict(type="edit", box_id=box_id, priority="0.8"), "priority"),
        (dict(type="edit", box_id=box_id, comment="x" * 10_001), "10000"),
        (dict(type="split", box_id=box_id), "only one observation"),
    ]:
        body = dict(client_id="tab", revision=0, operation=dict(operation, image_key=reviewer.keys["a.jpg"]))
        headers = {"Content-Type": "application/json"}
        response = reviewer.client.post("/api/operations", content=json.dumps(body), headers=headers)
        assert response.status_code == 400 and expected_text in response.json()["error"]
    assert Reviewer().session.revision == 0

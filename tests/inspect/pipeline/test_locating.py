"""From rendered images of a tower to the repair list."""

import csv
import io
import math
import re
from pathlib import Path

import blobs
import numpy as np
import pytest
from blobs import BROKEN_IMAGE, save_image
from media import encode_jpeg, write_video
from reviewing import Reviewer, read_csv, read_json, read_results

from benchmarks.synthetic_tower import FOCAL_MM, create_orbit, locate_disc, render_view
from insulator_inspect.cli import main
from insulator_inspect.geometry import features
from insulator_inspect.geometry.cameras import LocalFrame
from insulator_inspect.pipeline import locating
from insulator_inspect.review import cli as review_cli

FRAME = LocalFrame(45, 7)
FIRST, SECOND, THIRD = locate_disc(2, 5), locate_disc(3, 9), locate_disc(0, 8)
BEARINGS = (70, 90, 110)


@pytest.fixture(autouse=True)
def small_features(monkeypatch, empty_cache):
    monkeypatch.setattr(features, "RECTIFIED_SIDE_PX", 420)
    monkeypatch.setattr(features, "MAX_FEATURES", 600)
    latitude, longitude = FRAME.convert_to_degrees(20, 0)  # of a parallel line, which is nearer to the cameras
    Path("towers.csv").write_text(f"tower,lat,lon,voltage\nT1,45,7,220\nP1,{latitude},{longitude},110\nT2,46,7,220\n")


def write_views(directory, defects, bearings=BEARINGS, day=4, gps_bias_m=0, turn_deg=0):
    Path(directory).mkdir(exist_ok=True)
    for bearing, camera in zip(bearings, create_orbit(bearings), strict=True):
        camera[3] += math.radians(turn_deg)
        image = render_view(camera, np.reshape(defects, (-1, 3)), (800, 600))
        latitude, longitude = FRAME.convert_to_degrees(camera[0], camera[1] + gps_bias_m)
        xmp = dict(GpsLatitude=latitude, GpsLongitude=longitude, RelativeAltitude=camera[2])
        xmp.update(FlightYawDegree=math.degrees(camera[3]) + 5, GimbalPitchDegree=math.degrees(camera[4]))
        exif_tags = {36867: f"2024:05:{day:02} 10:00:00", 41989: FOCAL_MM}
        data = encode_jpeg(np.ascontiguousarray(image[..., ::-1]), None, exif_tags, xmp, quality=90, subsampling=0)
        Path(directory, f"{bearing}.jpg").write_bytes(data)


def group_paths(directory="report", state=None):
    groups = {}
    for row in read_csv("defects.csv", directory):
        if state in (None, row["state"]):
            groups.setdefault(row["defect_id"], []).append(int(Path(row["path"]).stem))
    return {defect_id: sorted(bearings) for defect_id, bearings in groups.items()}


def confirm_all(directory):
    reviewer = Reviewer(directory)
    names = {key: name for name, key in reviewer.keys.items()}
    for key, box_id in reviewer.get_json("queue", state="unreviewed"):
        reviewer.post_operation("decide", names[key], box_id=box_id, state="confirmed")
    reviewer.export_report()
    return reviewer


def test_one_decision_gives_one_located_row_at_the_nearest_tower(run_inspect, monkeypatch):
    write_views("flight", [FIRST])
    results = run_inspect("--towers", "towers.csv")
    assert {(result["tower"], result["pose"]["source"]) for result in results.values()} == {("P1", "images")}
    assert list(group_paths().values()) == [list(BEARINGS)]
    reviewer = confirm_all("report")
    [row] = read_csv("repairs.csv")
    position = (
        *FRAME.convert_to_meters(float(row["defect_latitude"]), float(row["defect_longitude"])),
        float(row["defect_height_m"]),
    )
    assert math.dist(position, FIRST) < 1
    assert (row["tower"], row["observations"], row["located_by"], row["side"]) == ("T1", "3", "images", "south-east")
    assert (row["priority"], row["suggested_priority"], row["disc_number"]) == ("", "low", "")
    point = read_json("repairs.geojson")["features"][0]["geometry"]["coordinates"]
    assert point == [float(row["defect_longitude"]), float(row["defect_latitude"])]
    assert [row["tower"] for row in read_csv("revisit.csv")] == ["T1", "T2"]

    corrections = dict(
        circuit="<b>2", disc_number="4", disc_count=10, failed_disc_count=2, view=reviewer.keys["70.jpg"]
    )
    reviewer.change_box("place", "90.jpg", corrections=corrections | dict(disc_count=4), status=400)
    reviewer.change_box("place", "90.jpg", corrections=corrections)
    reviewer.export_report()
    page = Path("report/work_orders.html").read_text()
    for text in ("circuit &lt;b&gt;2", "Discs 4 to 5 of 10 from the tower end", "high (suggested)", "Q/GDW", "<svg"):
        assert text in page
    assert re.search(r"looking west \(25\d°\): 70.jpg", page)
    assert re.findall(r'src="(.{15})', page) == ["data:image/jpeg"] * 3

    monkeypatch.setattr(locating, "TowerSurvey", None)  # a repeat reuses the survey
    Path("rule.csv").write_text("voltage_kv,min_failed_discs,sound_discs_below,priority\n,1,,medium\n")
    run_inspect("--grading", "rule.csv")
    assert [(row["suggested_priority"], row["grade_rule"]) for row in read_csv("repairs.csv")] == [
        ("medium", "rule.csv")
    ]


def test_a_split_stands_and_a_dismissal_covers_no_later_image(run_inspect):
    write_views("flight", [FIRST])
    run_inspect()
    reviewer = Reviewer()
    reviewer.change_box("split", "70.jpg")
    reviewer.dismiss_box("90.jpg")
    write_views("flight", [FIRST], bearings=(80, 100))
    run_inspect()
    assert list(group_paths(state="dismissed").values()) == [[90, 110]]
    assert list(group_paths(state="unreviewed").values()) == [[70, 80, 100]]


def test_two_decided_defects_are_not_merged_and_dismissing_an_image_spares_the_others(run_inspect):
    write_views("flight", [FIRST])
    run_inspect("--fast")
    assert len(group_paths()) == 3
    assert not any("pose" in result for result in read_results())
    reviewer = Reviewer()
    reviewer.confirm_box("70.jpg")
    reviewer.confirm_box("90.jpg")
    run_inspect()
    assert not any({70, 90} <= set(bearings) for bearings in group_paths().values())

    run_inspect(out="second")
    reviewer = Reviewer("second")
    reviewer.post_operation("dismiss_remaining", "70.jpg")
    reviewer.export_report()
    assert list(group_paths("second", "unreviewed").values()) == [[90, 110]]


def test_the_next_flight_keeps_ids_and_tells_what_it_did_not_photograph(run_inspect):
    write_views("first", [FIRST, SECOND])
    run_inspect(inputs=["first"], out="r1")
    confirm_all("r1")
    rows = sorted(read_csv("repairs.csv", "r1"), key=lambda row: float(row["defect_latitude"]))
    first_id, second_id = (row["defect_id"] for row in rows)

    def inspect_next(name, defects, **options):
        write_views(name, defects, bearings=(80, 100), day=5, gps_bias_m=3, **options)
        run_inspect("--previous", "r1", inputs=[name], out=f"r-{name}")
        return {row["previous_defect_id"]: row["change"] for row in read_csv("changes.csv", f"r-{name}")}

    assert inspect_next("second", [FIRST, THIRD]) == {first_id: "seen_before", second_id: "not_seen_again", "": "new"}
    assert group_paths("r-second", "unreviewed")[first_id] == [80, 100]
    assert not read_csv("revisit.csv", "r-second")
    assert inspect_next("third", [], turn_deg=-42) == {first_id: "not_seen_again", second_id: "not_photographed"}
    assert [row["defect_id"] for row in read_csv("revisit.csv", "r-third")] == [second_id]


def test_only_boxes_at_a_repaired_position_are_questioned_and_they_get_a_new_id(run_inspect, monkeypatch):
    write_views("first", [FIRST])
    run_inspect(inputs=["first"], out="r1")
    confirm_all("r1").close_defect("70.jpg")
    [repaired_id] = group_paths("r1")

    def inspect_next(name, defects):
        write_views(name, defects, bearings=(80, 100), day=5)
        run_inspect("--previous", "r1", inputs=[name], out=f"r-{name}")
        return [(row["change"], row["previous_defect_id"]) for row in read_csv("changes.csv", f"r-{name}")]

    assert inspect_next("same", [FIRST]) == [("possibly_seen_before", repaired_id)]
    [(defect_id, bearings)] = group_paths("r-same", "unreviewed").items()
    assert defect_id != repaired_id and bearings == [80, 100]
    assert inspect_next("other", [THIRD]) == [("new", "")]
    monkeypatch.setattr(locating, "TowerSurvey", None)  # a repaired defect alone causes no survey
    assert inspect_next("sound", []) == []


@pytest.mark.parametrize(("is_repaired", "expected_bearings"), [(False, [[80, 100]]), (True, [])])
def test_weak_boxes_join_an_earlier_defect_only_if_it_is_open(run_inspect, monkeypatch, is_repaired, expected_bearings):
    write_views("first", [FIRST, SECOND])
    run_inspect(inputs=["first"], out="r1")
    confirm_all("r1")
    if is_repaired:
        row = min(read_csv("repairs.csv", "r1"), key=lambda row: float(row["defect_latitude"]))
        Path("repairs.csv").write_text(f"defect_id,repaired_on\n{row['defect_id']},2024-05-04\n")
        assert review_cli.main(["r1", "--repairs", "repairs.csv", "--export"]) == 0
    monkeypatch.setattr(blobs, "SCORES", (0.9, 0.6, 0.4))
    write_views("second", [FIRST], bearings=(80, 100), day=5)
    run_inspect("--previous", "r1", inputs=["second"], out="r2")
    assert list(group_paths("r2").values()) == expected_bearings


def test_a_box_in_one_image_of_several_comes_last(run_inspect):
    write_views("flight", [FIRST])
    write_views("flight", [FIRST, SECOND], bearings=[100])
    run_inspect()
    reviewer = Reviewer()
    defects = [
        reviewer.session.register.get_defect(reviewer.session.get_box(*item)) for item in reviewer.get_json("queue")
    ]
    assert [(defect.observation_count, defect.association["view_count"]) for defect in defects] == [(4, 4), (1, 4)]


def test_a_mistake_that_is_imported_later_hides_no_linked_box(run_inspect):
    write_views("first", [FIRST], bearings=(70, 100))
    run_inspect(inputs=["first"], out="r1")
    reviewer = confirm_all("r1")
    write_views("second", [FIRST], bearings=[85], day=5)
    run_inspect(inputs=["second"], out="r2")
    assert review_cli.main(["r2", "--previous", "r1", "--export"]) == 0
    assert [row["change"] for row in read_csv("changes.csv", "r2")] == ["seen_before"]
    assert (
        read_json("summary.json", "r2")["review"]["unreviewed"]
        == len(Reviewer("r2").get_json("queue", state="unreviewed"))
        == 1
    )
    reviewer.close_defect("70.jpg", reason="mistake")
    run_inspect("--previous", "r1", inputs=["second"], out="r2")
    assert list(group_paths("r2", "unreviewed").values()) == [[85]]


def test_a_video_track_is_located_from_its_subtitles(run_inspect):
    cameras, cues = create_orbit(range(80, 104, 3)), []
    for index, camera in enumerate(cameras):
        latitude, longitude = FRAME.convert_to_degrees(*camera[:2])
        angles = f"gb_yaw: {math.degrees(camera[3]):.1f} gb_pitch: {math.degrees(camera[4]):.1f}"
        fields = (
            f"[focal_len: 260] [latitude: {latitude}] [longitude: {longitude}] [rel_alt: {camera[2]:.1f}] [{angles}]"
        )
        cues.append(f"{index + 1}\n00:00:00,{index}00 --> 00:00:00,{index + 1}00\n{fields}\n")
    Path("flight").mkdir()
    write_video(Path("flight/a.mp4"), [render_view(camera, FIRST[None], (800, 600)) for camera in cameras])
    Path("flight/a.srt").write_text("\n".join(cues))
    run_inspect("--frame-stride", 2)
    rows = read_csv("defects.csv")
    assert len(rows) == 4 and len({row["defect_id"] for row in rows}) == 1
    assert float(rows[0]["defect_height_m"]) == pytest.approx(FIRST[2], abs=1)


def test_images_without_tags_keep_their_own_ids_and_are_proposed_by_appearance(run_inspect):
    for name, shift in (("1", 0), ("2", 64)):
        save_image(Path(f"flight/{name}.jpg"), np.roll(BROKEN_IMAGE, shift, axis=0), position=(45, 7))
    run_inspect()
    assert [row["located_by"] for row in read_csv("defects.csv")] == ["", ""]
    assert Reviewer().list_matches("1.jpg") == ["2.jpg"]


def test_the_real_flight_has_one_id_at_each_labeled_position(real_data):
    assert main([str(real_data / "flight/images"), "--out", "report"]) == 0
    labels = csv.DictReader(io.StringIO((real_data / "flight/defects.csv").read_text()))
    located = {row["defect_id"]: row for row in read_csv("defects.csv") if row["located_by"]}
    for label in {label["defect"]: label for label in labels}.values():
        frame = LocalFrame(float(label["latitude"]), float(label["longitude"]))
        distances_m = [
            math.hypot(
                *frame.convert_to_meters(float(row["defect_latitude"]), float(row["defect_longitude"])),
                float(row["defect_height_m"]) - float(label["height_m"]),
            )
            for row in located.values()
        ]
        assert sum(distance_m < 1.5 for distance_m in distances_m) == 1

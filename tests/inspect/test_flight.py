import csv
import io
import json
import os
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import blobs
import cv2
import numpy as np
import pytest
from blobs import BROKEN_IMAGE, BROKEN_XYXY, EMPTY_IMAGE, HEALTHY_IMAGE, TWO_DEFECT_IMAGE, save_image
from helpers import read_error_line, write_files
from media import add_subtitle_tracks, create_frames, encode_jpeg, list_packets, overwrite_bytes, write_video

from insulator_inspect import InputError, Inspector
from insulator_inspect.cli import main
from insulator_inspect.io import images
from insulator_inspect.store.migrations.files import VERSION_1_FILES

FLIGHT = Path("flight")
TOWERS = 'tower,lat,lon,line "<a>"\nT1,46.503,-91.25,\nT2,46.5,-91.25,=north\n'
GPS_AT_T1 = {1: "N", 2: (46.503, 0, 0), 3: "W", 4: (91.25, 0, 0)}
SRT = """1
00:00:00,000 --> 00:00:01,400
2026-05-04 10:00:00.000 [latitude: 46.503] [longitude: -91.25]

2
00:00:01,400 --> 00:00:04,000
2026-05-04 10:00:01.400 [latitude: 46.5] [longitude: -91.25]
"""


def get_statuses(results):
    return {name: result["status"] for name, result in results.items()}


def read_rows(name):
    with Path("report", name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_every_file_is_accounted_for(run_inspect):
    data = save_image(FLIGHT / "a/DJI_0001.JPG", BROKEN_IMAGE).read_bytes()
    save_image(FLIGHT / "b/DJI_0001.JPG", HEALTHY_IMAGE)
    save_image(FLIGHT / "天空 (1).png", EMPTY_IMAGE)
    files = {"cut.jpg": data[:-900], "empty.jpg": b"", "lone.dng": b"raw", "bad.mp4": b"no video"}
    write_files(FLIGHT, files | {"a/DJI_0001.DNG": b"raw", "notes.txt": "x", "._x.jpg": b"x", "Thumbs.db": b"x"})
    (FLIGHT / "gone.jpg").symlink_to("nowhere")
    before = {path: path.stat().st_mtime_ns for path in FLIGHT.rglob("*") if path.exists()}
    results = run_inspect(status=3)
    expected = {"a/DJI_0001.JPG": "defect", "b/DJI_0001.JPG": "no_defect_found", "天空 (1).png": "no_insulator_seen"}
    assert get_statuses(results) == expected | dict.fromkeys([*files, "gone.jpg"], "unreadable")
    assert all(results[name]["error"] and os.getcwd() not in results[name]["error"] for name in files)
    assert json.loads(Path("report/summary.json").read_bytes())["other_files"] == ["a/DJI_0001.DNG", "notes.txt"]
    assert {row["path"]: row["defects"] for row in read_rows("photos.csv")}["cut.jpg"] == ""
    assert before == {path: path.stat().st_mtime_ns for path in FLIGHT.rglob("*") if path.exists()}


def test_undecodable_file_name_is_escaped(run_inspect):
    save_image(FLIGHT / os.fsdecode(b"caf\xe9.jpg"), BROKEN_IMAGE)
    assert get_statuses(run_inspect()) == {"caf\\xe9.jpg": "defect"}


@pytest.mark.parametrize("options", [[], ["--fast"], ["--tiles"]])
def test_boxes_and_crops_refer_to_the_upright_image(run_inspect, options):
    save_image(FLIGHT / "a.jpg", np.rot90(BROKEN_IMAGE), orientation=6)
    results = run_inspect(*options)["a.jpg"]
    insulator, defect = results["boxes"]
    assert (results["width"], results["height"], insulator["label"], defect["insulator"]) == (1280, 960, "insulator", 0)
    assert defect["xyxy"] == pytest.approx(BROKEN_XYXY, abs=3)
    crop = cv2.imread(f"report/{defect['crop']}")
    assert crop[len(crop) // 2, len(crop) // 2, 2] > 200 > crop[2, 2, 2]


def test_oversized_image_is_unreadable(run_inspect, monkeypatch):
    save_image(FLIGHT / "a.jpg", BROKEN_IMAGE)
    monkeypatch.setattr(images, "MAX_PIXELS", 10**6)
    assert "above the limit of 1 MP" in run_inspect(status=3)["a.jpg"]["error"]


def test_thresholds_filter_boxes_without_changing_inference(run_inspect, blob_backend, capsys):
    save_image(FLIGHT / "a.jpg", TWO_DEFECT_IMAGE)
    assert len(run_inspect()["a.jpg"]["boxes"]) == 3
    assert [box["label"] for box in run_inspect("--min-score", 0.7)["a.jpg"]["boxes"]] == ["insulator", "broken"]
    assert get_statuses(run_inspect("--min-score", 0.99)) == {"a.jpg": "no_insulator_seen"}
    assert blob_backend.calls == 3 * 2
    assert run_inspect("--recall", 0.8)["a.jpg"]["thresholds"] == dict(insulator=0.5, flashover=0.3, broken=0.3)
    run_inspect("--recall", 1.1, status=2)
    assert "up to 1" in read_error_line(capsys)


def test_csv_and_gis_outputs(run_inspect):
    save_image(FLIGHT / "=1+1 <&>.jpg", TWO_DEFECT_IMAGE, position=(-33.5, -70.25))
    save_image(FLIGHT / "near.jpg", HEALTHY_IMAGE, position=(-33.5005, -70.25))
    save_image(FLIGHT / "far.jpg", BROKEN_IMAGE, position=(-34, -70.25))
    save_image(FLIGHT / "no gps.jpg", BROKEN_IMAGE)
    write_files(Path(), {"towers.csv": "tower,lat,lon\nunvisited,10,10\n@T1,-33.5,-70.25\n"})
    results = run_inspect("--towers", "towers.csv")
    assert [result["tower"] for result in results.values()] == ["@T1", "Site 1", "@T1", None]
    assert results["near.jpg"]["tower_distance_m"] == pytest.approx(55.6, abs=0.1)
    summary = json.loads(Path("report/summary.json").read_bytes())
    assert [(tower["name"], tower["defects"]) for tower in summary["towers"]] == [
        ("@T1", 2),
        ("Site 1", 1),
        ("unvisited", 0),
    ]
    first = read_rows("defects.csv")[0]
    assert (first["path"], first["tower"], first["latitude"]) == ("'=1+1 <&>.jpg", "'@T1", "-33.5")
    features = json.loads(Path("report/photos.geojson").read_bytes())["features"]
    assert len(features) == 3 and features[0]["geometry"]["coordinates"] == [-70.25, -33.5]
    placemark = ElementTree.parse("report/photos.kml").find(".//{*}Placemark")
    assert placemark.findtext("{*}name") == "=1+1 <&>.jpg"
    assert placemark.findtext(".//{*}coordinates") == "-70.2500000,-33.5000000"
    for name in VERSION_1_FILES:
        text = Path("report", name).read_text(encoding="utf-8")
        assert summary["model"]["sha256"] in text and "threshold" in text and "severity" not in text.lower()


def test_video_frames_have_their_times(run_inspect):
    write_video(FLIGHT / "线.avi", [HEALTHY_IMAGE] * 10 + [BROKEN_IMAGE] * 10, "mjpeg")
    results = run_inspect("--frame-stride", 6, "--fast")
    assert [(result["frame"], result["time_s"], result["status"] == "defect") for result in results.values()] == [
        (0, 0, False),
        (6, 0.6, False),
        (12, 1.2, True),
        (18, 1.8, True),
    ]


def test_lost_spans_are_reported_with_their_towers(run_inspect):
    path = write_video(FLIGHT / "a.mp4", create_frames(40))
    for _, offset, size in (list_packets(path)[10], list_packets(path)[39]):
        overwrite_bytes(path, offset, b"\x7f" * size)
    write_files(FLIGHT, {"a.SRT": SRT, "no_index.mp4": path.read_bytes()[:500], "no_index.srt": SRT})
    write_files(Path(), {"towers.csv": TOWERS})
    run_inspect("--fast", "--frame-stride", 5, "--towers", "towers.csv", status=3)
    lost = [row for row in read_rows("photos.csv") if row["status"] == "unreadable"]
    assert (float(lost[0]["time_s"]), lost[0]["tower"]) == (pytest.approx(1, abs=0.15), "T1")
    assert [(row["end_time_s"], row["tower"]) for row in lost][-2:] == [("4.0", "T2"), ("", "T1")]
    assert "35" in [row["frame"] for row in read_rows("photos.csv")]


def test_srt_added_later_updates_positions_without_inference(run_inspect, blob_backend):
    write_video(FLIGHT / "a.mp4", create_frames(30), metadata=dict(creation_time="2026-05-04T08:00:00Z"))
    write_files(Path(), {"towers.csv": TOWERS})
    results = run_inspect("--fast", "--towers", "towers.csv")
    assert (results["a.mp4@15"]["tower"], results["a.mp4@15"]["capture_time"]) == (
        None,
        "2026-05-04T08:00:01.500+00:00",
    )
    write_files(FLIGHT, {"a.SRT": SRT})
    results = run_inspect("--fast")
    assert [result["tower"] for result in results.values()] == ["T1", "T2"] and blob_backend.calls == 2
    assert results["a.mp4@15"]["capture_time"] == "2026-05-04T10:00:01.500"
    (FLIGHT / "a.SRT").unlink()
    assert run_inspect("--fast") == results


def test_positions_come_from_the_subtitle_track(run_inspect):
    texts = ["GPS (11.4000, 46.2500, 19)", "GPS (11.4001, 46.2500, 19)"]
    add_subtitle_tracks(write_video(Path("a.mp4"), create_frames(20)), FLIGHT / "a.mp4", texts)
    assert [result["longitude"] for result in run_inspect("--fast").values()] == [11.4, 11.4001]


def test_video_that_cannot_be_converted_does_not_stop_the_flight(run_inspect):
    write_video(FLIGHT / "a.mp4", [BROKEN_IMAGE], codec_options={"x264-params": "colormatrix=YCgCo"})
    write_video(FLIGHT / "b.mp4", [BROKEN_IMAGE])
    results = run_inspect(status=3)
    assert get_statuses(results) == {"a.mp4": "unreadable", "b.mp4@0": "defect"}
    assert "cannot be converted" in results["a.mp4"]["error"]


def test_capture_time_and_tower_attributes_reach_every_output(run_inspect):
    target = dict(LRFStatus="Normal", LRFTargetLat=46.5, LRFTargetLon=-91.25)
    data = encode_jpeg(BROKEN_IMAGE[..., ::-1], GPS_AT_T1, {36867: "2026:05:04 10:00:00"}, target)
    far_target = encode_jpeg(gps=GPS_AT_T1, xmp=target | dict(LRFTargetLat=46.6))
    write_files(FLIGHT, {"a.jpg": data, "cut.jpg": data[:3000], "far.jpg": far_target})
    write_files(Path(), {"towers.csv": TOWERS})
    results = run_inspect("--towers", "towers.csv", status=3)
    assert [result["tower"] for result in results.values()] == ["T2", "T2", "T1"]
    for name in ("detections.jsonl", "photos.csv", "defects.csv", "photos.geojson", "photos.kml", "report.html"):
        text = Path("report", name).read_text(encoding="utf-8")
        assert "2026-05-04T10:00:00" in text and "=north" in text and "target" in text
    assert read_rows("defects.csv")[0]['tower.line "<a>"'] == "'=north"
    assert ElementTree.parse("report/photos.kml").findtext(".//{*}when") == "2026-05-04T10:00:00"


def test_thermal_files_are_not_inspected_unless_requested(run_inspect, blob_backend):
    write_files(
        FLIGHT, {"a.jpg": encode_jpeg(BROKEN_IMAGE[..., ::-1], GPS_AT_T1, xmp=dict(ImageSource="InfraredCamera"))}
    )
    write_video(FLIGHT / "DJI_0002_T.MP4", [BROKEN_IMAGE])
    results = run_inspect()
    assert set(get_statuses(results).values()) == {"not_inspected"} and blob_backend.calls == 0
    assert "thermal" in results["a.jpg"]["error"] and results["a.jpg"]["tower"] == "Site 1"
    assert (
        get_statuses(run_inspect("--thermal"))
        == get_statuses(run_inspect())
        == {"DJI_0002_T.MP4@0": "defect", "a.jpg": "defect"}
    )


def test_report_inside_the_inputs_is_not_inspected(run_inspect):
    save_image(FLIGHT / "a.jpg", BROKEN_IMAGE)
    for out in ("flight/report", "flight/report", "flight", "elsewhere"):
        assert list(run_inspect(out=out)) == ["a.jpg"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--min-score", 50], "from 0 to 1"),
        (["--min-score", "nan"], "from 0 to 1"),
        (["--frame-stride", 0], "1 or more"),
        (["--model", "none.onnx"], "no such model"),
        (["--towers", "none.csv"], "no such file"),
    ],
)
def test_invalid_options_are_refused(run_inspect, capsys, options, reason):
    save_image(FLIGHT / "a.jpg", BROKEN_IMAGE)
    run_inspect(*options, status=2)
    assert reason in read_error_line(capsys) and not Path("report").exists()


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"insulator-inspect {version('insulator-plugin')}\n"


@pytest.mark.parametrize(("name", "expected"), [("线", rb"\u7ebf"), (os.fsdecode(b"caf\xe9"), b"caf\xe9")])
def test_non_ascii_output_under_an_ascii_locale(run_inspect, name, expected):
    save_image(FLIGHT / "a.jpg", BROKEN_IMAGE)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)) as stdout:
        run_inspect("--fast", out=name)
    assert b"Report: " + expected in stdout.buffer.getvalue()


def test_inspector_api(blob_backend):
    inspector = Inspector()
    results = inspector.inspect_many([save_image(Path("a.jpg"), BROKEN_IMAGE), blobs.HEALTHY_IMAGE, "none.jpg"] * 5)
    assert [result["status"] for result in results] == ["defect", "no_defect_found", "unreadable"] * 5
    with pytest.raises(InputError, match="uint8 BGR"):
        inspector.inspect(np.zeros((9, 9)))

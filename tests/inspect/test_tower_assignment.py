"""Which tower an image goes to, and what the command says about it."""

from pathlib import Path

import numpy as np
import pytest
from blobs import BROKEN_IMAGE, save_image
from helpers import read_error_line, write_files
from media import create_frames, encode_jpeg, write_video
from reviewing import TOWER_LIST, read_csv

OPTIONS = ("--fast", "--towers", "towers.csv")
GPS_150_M_FROM_T1 = {1: "N", 2: (45.00135, 0, 0), 3: "E", 4: (7, 0, 0)}
FOCAL_LENGTH, FOCAL_LENGTH_35MM = 37386, 41989


@pytest.fixture(autouse=True)
def tower_list(isolated_working_directory):
    Path("towers.csv").write_text(TOWER_LIST)


def test_tower_that_is_missing_from_the_list_becomes_a_named_site(run_inspect, capsys):
    write_files(Path("flight"), {"a.jpg": encode_jpeg(gps=GPS_150_M_FROM_T1, exif_tags={FOCAL_LENGTH_35MM: 24})})
    assert run_inspect(*OPTIONS)["a.jpg"]["tower"] == "Site 1"
    for text in (capsys.readouterr().out, Path("report/report.html").read_text(encoding="utf-8")):
        assert "0 of 3 listed towers" in text and "Site 1 (1 image at 45.00135 7.00000)" in text


def test_radius_grows_with_the_focal_length_but_not_around_a_target(run_inspect):
    target = dict(LRFStatus="Normal", LRFTargetLat=45.01135, LRFTargetLon=7)
    files = {
        "47.jpg": encode_jpeg(gps=GPS_150_M_FROM_T1, exif_tags={FOCAL_LENGTH_35MM: 47}),
        "50.jpg": encode_jpeg(gps=GPS_150_M_FROM_T1, exif_tags={FOCAL_LENGTH_35MM: 50}),
        "physical.jpg": encode_jpeg(gps=GPS_150_M_FROM_T1, exif_tags={FOCAL_LENGTH: 85}),
        "target.jpg": encode_jpeg(exif_tags={FOCAL_LENGTH_35MM: 200}, xmp=target),
    }
    write_files(Path("flight"), files)
    assert [result["tower"] for result in run_inspect(*OPTIONS).values()] == ["Site 1", "T1", "T1", "Site 2"]


@pytest.mark.parametrize(("text", "expected"), [("240", "Site 1"), ("24.00", "Site 1"), ("560", "T1"), ("56.0", "T1")])
def test_focal_length_of_a_video_comes_from_its_telemetry(run_inspect, text, expected):
    write_video(Path("flight/a.mp4"), create_frames(1))
    cue = f"1\n00:00:00,000 --> 00:00:01,000\n[focal_len : {text}] [latitude: 45.00135] [longitude: 7.0]\n"
    Path("flight/a.SRT").write_text(cue)
    assert run_inspect(*OPTIONS)["a.mp4@0"]["tower"] == expected


def test_given_radius_is_kept_until_another_list_is_given(run_inspect, capsys):
    write_files(Path("flight"), {"a.jpg": encode_jpeg(gps=GPS_150_M_FROM_T1)})
    for options, expected in [((*OPTIONS, "--tower-radius", 200), "T1"), (["--fast"], "T1"), (OPTIONS, "Site 1")]:
        assert run_inspect(*options)["a.jpg"]["tower"] == expected
    for value in (0, -5, "nan", "inf"):
        run_inspect("--tower-radius", value, status=2)
        assert "--tower-radius must be" in read_error_line(capsys)


def test_image_without_a_position_goes_to_the_tower_of_its_directory(run_inspect):
    for index, name in enumerate(["t2/north/a.jpg", "T1/T3/b.jpg", "T10/c.jpg", "T1.jpg"]):
        save_image(Path("flight", name), np.roll(BROKEN_IMAGE, 8 * index, axis=0))
    save_image(Path("flight/T3/located.jpg"), BROKEN_IMAGE, position=(45, 7))
    towers = {name: result["tower"] for name, result in run_inspect(*OPTIONS).items()}
    assert towers == {"t2/north/a.jpg": "T2", "T1/T3/b.jpg": "T3", "T10/c.jpg": None, "T1.jpg": None} | {
        "T3/located.jpg": "T1"
    }
    assert run_inspect(*OPTIONS, inputs=["flight/t2"], out="one")["north/a.jpg"]["tower"] == "T2"


def test_repeat_names_the_confirmed_defects_that_it_moves(reviewer, run_inspect, capsys):
    reviewer.confirm_box("d.jpg")
    Path("towers.csv").write_text(TOWER_LIST.replace("45.01,", "45.5,").replace("45.02,", "45.01,"))
    run_inspect(*OPTIONS)
    [row] = read_csv("repairs.csv")
    for text in (capsys.readouterr().out, Path("report/report.html").read_text(encoding="utf-8")):
        assert f"moved (1): {row['defect_id']} from T2 to T3." in text
    run_inspect(*OPTIONS)
    assert "moved" not in capsys.readouterr().out

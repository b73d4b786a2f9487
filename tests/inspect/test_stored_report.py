"""The report that commit 005a90e wrote."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from helpers import create_texture, read_error_line, read_tree, write_image

from insulator_inspect.cli import main
from insulator_inspect.utils.files import get_file_state

OPTIONS = ["--model", "model.onnx", "--towers", "towers.csv", "--frame-stride", "2", "--engine", "onnxruntime"]


def read_results():
    return [json.loads(line) for line in Path("report/detections.jsonl").read_text().splitlines()]


def test_repeated_inspection_keeps_every_stored_result(stored_files):
    expected_results = read_results()
    assert main(["flight", "--out", "report", *OPTIONS]) == 3
    assert len(expected_results) == 8
    for result, expected in zip(read_results(), expected_results, strict=True):
        for key in ("path", "status", "frame", "tower", "latitude", "longitude"):
            assert result.get(key) == expected.get(key)
        assert "preview" not in expected or Path("report", result["preview"]).is_file()
        for box, expected_box in zip(result["boxes"], expected["boxes"], strict=True):
            assert box["label"] == expected_box["label"]
            assert box["xyxy"] == pytest.approx(expected_box["xyxy"], abs=1)


def read_summary():
    return json.loads(Path("report/summary.json").read_bytes())


def test_migration_reuses_results_and_removes_absolute_paths(stored_files):
    expected_results, images = read_results(), set(Path("report/pictures").iterdir())
    shutil.move("flight", "moved")
    assert main(["moved/day1", "--out", "report", "--model", "model.onnx", "--engine", "onnxruntime"]) == 3
    assert [result["path"] for result in read_results() if result["content_id"]] == ["day1/DJI_0001.JPG"]
    assert not [path for path, data in read_tree("report").items() if Path.cwd().name.encode() in data]
    for result, expected in zip(read_results(), expected_results, strict=True):
        assert result.items() >= (expected | dict(format_version=3)).items()
    assert main(["moved", "--out", "report", *OPTIONS]) == 3
    assert read_summary()["reused"] == 7 and all(result["content_id"] for result in read_results())
    assert set(Path("report/pictures").iterdir()) == images


def test_other_image_of_the_same_name_and_size_is_refused(stored_files, capsys):
    path, before = Path("flight/DJI_0002.JPG"), read_tree("report").items()
    size = path.stat().st_size
    path.write_bytes(write_image(path, create_texture(0, (80, 64))).read_bytes().ljust(size, b"\0"))
    assert path.stat().st_size == size
    assert main(["flight", "--out", "report", *OPTIONS]) == 2
    assert "DJI_0002.JPG" in read_error_line(capsys) and read_tree("report").items() >= before


def test_stopped_run_continues(stored_files):
    summary, journal_path = read_summary(), Path("report/.journal.jsonl")
    lines = journal_path.read_text().splitlines(keepends=True)
    # A key includes the file's ctime, which a checkout changes.
    settings = {key: summary[key] for key in ("format_version", "model", "mode", "thresholds")}
    identity = ["DJI_0001.JPG", get_file_state(Path("flight/DJI_0001.JPG")), json.dumps([settings, False])]
    key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]
    journal_path.write_text("".join(lines[:5]).replace(f'"key": "{json.loads(lines[0])["key"]}"', f'"key": "{key}"'))
    for path in Path("report").glob("[a-z]*.*"):
        path.unlink()
    assert main(["flight", "--out", "report", *OPTIONS]) == 3
    assert read_summary()["reused"] == 1 and len(read_results()) == 8

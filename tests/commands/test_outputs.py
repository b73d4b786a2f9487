"""test, predict, heatmap, table and export overwrite only their own files, and stop cleanly."""

import csv
import multiprocessing
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import main_thread

import pytest
from helpers import limit_file_size, read_error_line, read_tree, run_insulator, write_files
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_inspect.utils.manifest import MANIFEST_NAME
from insulator_plugin.engine.checkpoint import read_checkpoint, write_shared_checkpoint
from insulator_plugin.experiments import paper_tables, table_runner
from insulator_plugin.experiments.paper_tables import PaperRow
from insulator_plugin.experiments.rows import read_row

MODEL = ["run/config.py", "run/best.pth"]
COMMANDS = {
    "out/worst.jpg": ["test", *MODEL, "--work-dir", "out"],
    "out/metrics.json": ["test", "model.onnx", "--data", "split", "--work-dir", "out"],
    "out/table.tex": ["test", "run", "--work-dir", "out"],
    "out/no_gps.heatmap.png": ["heatmap", *MODEL, "flight/no_gps.jpg", "--out", "out"],
    "out/drawn": ["predict", "model.onnx", "flight/no_gps.jpg", "--out", "out"],
    "out/p.pkl": ["test", *MODEL, "--out", "out/p.pkl"],
    "out/ac-3-test/table.md": ["table", "ac-3", "--work-dir", "out", "--results", "rows", "--rows", "ac_yolo_s"],
    "rows/ac-3.md": ["table", "ac-3", "--work-dir", "out", "--results", "rows", "--rows", "ac_yolo_s"],
    "out/model.onnx": ["export", *MODEL, "--out", "out/model.onnx"],
    "out/shared.pth": ["export", *MODEL, "--out", "new.onnx", "--share", "out/shared.pth"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_user_file_is_not_overwritten(name, stored_files, capsys):
    files = read_tree(write_files(stored_files, {name: "user content"}))
    assert run_insulator(*COMMANDS[name]) == 2
    assert name in read_error_line(capsys)
    assert read_tree(stored_files) == files


@pytest.mark.parametrize("name", ["out/no_gps.heatmap.png", "rows/ac-3.md"])
def test_own_output_is_replaced_unless_it_was_edited(name, stored_files, capsys):
    assert run_insulator(*COMMANDS[name]) == 0
    assert run_insulator(*COMMANDS[name]) == 0
    with open(name, "ab") as file:
        file.write(b"my notes")
    assert run_insulator(*COMMANDS[name]) == 2
    assert name in read_error_line(capsys)


@pytest.mark.parametrize("name", ["out/worst.jpg", "out/ac-3-test/table.md"])
def test_output_without_a_manifest_is_recognized(name, stored_files):
    assert run_insulator(*COMMANDS[name]) == 0
    manifests = list(stored_files.rglob(MANIFEST_NAME))
    for path in manifests:
        path.unlink()
    assert run_insulator(*COMMANDS[name]) == 0
    assert manifests and all(path.exists() for path in manifests)


@pytest.mark.parametrize("share_path", ["run/last.pth", "run/best.pth", "copy.pth", "other_run/last.pth"])
def test_share_replaces_no_checkpoint(share_path, stored_files, capsys):
    shutil.copy("run/best.pth", "copy.pth")
    shutil.copytree("run", "other_run", ignore=shutil.ignore_patterns("last.pth"))
    files = read_tree(stored_files)
    assert run_insulator("export", *MODEL, "--out", "new.onnx", "--share", share_path) == 2
    assert share_path in read_error_line(capsys)
    assert read_tree(stored_files) == files


def test_export_replaces_its_own_files_and_removes_partial_ones(stored_files):
    write_shared_checkpoint(Path("run/last.pth"), Path("shared.pth"))
    write_files(stored_files, {".partial-1-model.onnx": "", ".partial-2-old.onnx": "", ".partial-2-old.onnx.lock": ""})
    assert run_insulator("export", *MODEL, "--out", "model.onnx", "--share", "shared.pth") == 0
    assert not list(stored_files.glob(".partial-*"))
    assert read_checkpoint("shared.pth")["meta"]["thresholds"] == read_checkpoint("run/best.pth")["meta"]["thresholds"]
    assert not any(os.fsencode(stored_files) in Path(name).read_bytes() for name in ("model.onnx", "shared.pth"))


@pytest.mark.parametrize("name", ["out/no_gps.heatmap.png", "out/model.onnx"])
def test_full_disk_names_the_file(name, stored_files, capsys):
    with limit_file_size(100_000):
        assert run_insulator(*COMMANDS[name]) == 1
    assert read_error_line(capsys).startswith(f"error: {name}: File too large; free space")
    assert read_tree("out") == {}


@pytest.fixture
def table_command(synthetic_dataset, monkeypatch):
    monkeypatch.setitem(paper_tables.PAPER_TABLES, "ac-4", dict.fromkeys(["ac_yolo_s", "yolov5_s"], PaperRow("", 0)))
    options = [f"{key}={value}" for key, value in NARROW_OPTIONS.items()]
    return [
        "table",
        "ac-4",
        "--data",
        synthetic_dataset,
        "--work-dir",
        "out",
        "--image-size",
        64,
        "--cfg-options",
        *options,
    ]


def test_concurrent_commands_lock_rows_separately(table_command, stored_files, monkeypatch, capsys):
    statuses = []

    def run_other_commands(name, *_):
        if name == "ac_yolo_s":
            statuses.extend(run_insulator(*table_command, *rows) for rows in ([], ["--rows", "yolov5_s"]))

    monkeypatch.setattr(table_runner, "train_in_subprocess", run_other_commands)
    monkeypatch.setattr(table_runner, "evaluate_run", lambda *_: read_row(Path("rows/ac_yolo_s.json"), ["test"]))
    assert run_insulator(*table_command, "--rows", "ac_yolo_s") == 0
    assert statuses == [2, 0]
    assert "out: another command is writing" in read_error_line(capsys)
    with open("out/ac-4-test/table.csv", encoding="utf-8-sig") as file:
        assert [row["Run"] for row in csv.DictReader(file)] == ["ac_yolo_s", "yolov5_s"]


def test_removed_table_directory_stops_the_table(table_command, monkeypatch, capsys):
    def remove_work_dir(*_):
        shutil.rmtree("out")
        raise RuntimeError("training ended early")

    monkeypatch.setattr(table_runner, "train_in_subprocess", remove_work_dir)
    assert run_insulator(*table_command) == 1
    assert "out: The output directory has disappeared; reconnect" in capsys.readouterr().err.splitlines()[-1]
    assert not Path("out").exists()


def test_sigterm_saves_the_row_and_leaves_no_process(table_command, capfd):
    def terminate_when_training():
        while not Path("out/ac_yolo_s/batch.jpg").exists():
            if statuses:
                return
            time.sleep(0.02)
        signal.pthread_kill(main_thread().ident, signal.SIGTERM)

    statuses = []
    with ThreadPoolExecutor() as pool:
        pool.submit(terminate_when_training)
        statuses.append(run_insulator(*table_command, "--epochs", 1000))
    assert statuses == [1]
    assert read_error_line(capfd) == "error: out: stopped by a signal; repeat the command to continue the table"
    assert multiprocessing.active_children() == []
    assert read_checkpoint("out/ac_yolo_s/last.pth")["meta"]["loop"]["progress"] > 0
    assert not Path("out/yolov5_s").exists()


def test_full_disk_stops_the_table_at_its_first_row(table_command, capfd):
    with limit_file_size(2**20):
        assert run_insulator(*table_command, "--epochs", 1) == 1
    assert "out/ac_yolo_s/last.pth: File too large; free space" in read_error_line(capfd)
    assert not Path("out/yolov5_s").exists()

"""One writer for a run directory, the files that a run may overwrite, and storage failures."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import call_at_step, limit_file_size, read_error_line, read_tree, run_insulator, train_narrow, write_files

from insulator_inspect.utils.files import lock_output_directory
from insulator_plugin.apis.config import load_config
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.run_directory import reserve_run_directory


def test_concurrent_runs_get_separate_directories():
    cfg = load_config("ac_yolo_s")
    with reserve_run_directory(cfg, None, False) as first, reserve_run_directory(cfg, None, False) as second:
        assert (first, second) == (Path("work_dirs/ac_yolo_s"), Path("work_dirs/ac_yolo_s-2"))


def test_default_directory_skips_user_files_and_resume_takes_the_latest_run(synthetic_dataset):
    user_files = read_tree(write_files(Path("work_dirs/ac_yolo_s"), {"history.json": "mine"}))
    with call_at_step(1):
        assert train_narrow("--data", synthetic_dataset) == 1
    assert train_narrow("--resume") == 0
    assert read_checkpoint("work_dirs/ac_yolo_s-2/best.pth")["meta"]["images_seen"] == 8
    assert read_tree("work_dirs/ac_yolo_s") == user_files


def test_run_is_locked_while_it_trains(synthetic_dataset, capsys):
    statuses = []
    with call_at_step(2, lambda: statuses.append(train_narrow("--work-dir", "run", "--resume"))):
        assert train_narrow("--data", synthetic_dataset, "--work-dir", "run") == 0
    assert statuses == [2]
    assert "run: another command is writing" in read_error_line(capsys)
    with lock_output_directory(Path("run")):  # released
        assert Path("run/best.pth").exists()


@pytest.mark.parametrize("resume_option", [[], ["--resume"]])
@pytest.mark.parametrize("name", ["config.py", "history.json", "batch.jpg", "data_notes.txt", "last.pth"])
def test_user_file_in_work_dir_is_not_overwritten(name, resume_option, synthetic_dataset, capsys):
    user_files = read_tree(write_files(Path("run"), {name: "_base_ = 'mine.py'\n"}))
    assert train_narrow("--data", synthetic_dataset, "--work-dir", "run", *resume_option) == 2
    assert "run" in read_error_line(capsys)
    assert read_tree("run") == user_files


def test_copied_run_config_is_not_overwritten(stored_files, capsys):
    Path("mine").mkdir()
    shutil.copy("run/config.py", "mine")
    assert run_insulator("train", "mine/config.py", "--work-dir", "mine") == 2
    assert "mine/config.py: would be overwritten" in read_error_line(capsys)


def test_user_config_in_an_emptied_run_directory_is_not_overwritten(synthetic_dataset, capsys):
    assert train_narrow("--data", synthetic_dataset, "--work-dir", "run") == 0
    for name in ("last.pth", "best.pth"):
        os.remove(f"run/{name}")
    write_files(Path("run"), {"config.py": "mine = 1"})
    assert train_narrow("--data", synthetic_dataset, "--work-dir", "run") == 2
    assert "run/config.py: would be overwritten" in read_error_line(capsys)


def test_only_a_split_that_training_made_is_replaced(stored_files, capsys):
    shutil.copytree("split", "mine/split")
    assert train_narrow("--data", "data", "--work-dir", "mine") == 2
    assert "mine/split: would be overwritten" in read_error_line(capsys)
    assert Path("mine/split/splits.csv").read_bytes() == Path("split/splits.csv").read_bytes()

    assert train_narrow("--data", "data", "--work-dir", "new", options=["model.backbone.color=red"]) == 2
    assert Path("new/split").is_dir()
    with call_at_step(1):
        assert train_narrow("--data", "data", "--work-dir", "new") == 1


def test_full_disk_reports_one_line_and_keeps_the_last_checkpoint(synthetic_dataset, capsys):
    with call_at_step(1):
        assert train_narrow("--data", synthetic_dataset, "--work-dir", "run") == 1
    with limit_file_size(2**20):
        assert train_narrow("--work-dir", "run", "--resume") == 1
    assert capsys.readouterr().err.endswith(
        f"error: {Path('run/last.pth').resolve()}: File too large; free space on that drive, then repeat the command\n"
    )
    assert not list(Path("run").glob(".partial-*"))
    assert train_narrow("--work-dir", "run", "--resume") == 0


def test_removed_run_directory_is_not_recreated(synthetic_dataset, capsys):
    with call_at_step(2, lambda: os.rename("card", "removed")):
        assert train_narrow("--data", synthetic_dataset, "--work-dir", "card/run") == 1
    line = read_error_line(capsys)
    assert "card/run" in line and "reconnect the drive" in line
    assert not Path("card").exists()


def test_removed_data_reports_one_line(synthetic_dataset, capsys):
    shutil.copytree(synthetic_dataset, "card")
    options = ["train_dataloader.num_workers=1", "train_cfg.validations=1"]
    with call_at_step(1, lambda: os.rename("card", "removed")):
        assert train_narrow("--data", "card", "--work-dir", "run", "--epochs", 5, options=options) == 1
    line = read_error_line(capsys)
    assert line.startswith(f"error: {Path.cwd()}/card/images/train/") and "reconnect the drive" in line

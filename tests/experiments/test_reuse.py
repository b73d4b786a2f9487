"""A table or a resume reuses a run or a row only if its config, its modules and its data are unchanged."""

import json
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from helpers import read_error_line, read_tree, run_insulator
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_plugin.apis.shipped_edits import write_shipped_hashes
from insulator_plugin.apis.train import train_detector
from insulator_plugin.compat import config_bases
from insulator_plugin.experiments import table_runner

TABLE = ["table", "mine.py", "--work-dir", "out", "--data", "data", "--epochs", 1]
STORED_TABLE = [*TABLE, "--results", "results"]
RESUME = ["train", "mine.py", "--work-dir", "out/mine", "--resume"]
CONFIG = (
    "_base_ = 'insulator_plugin::ac_yolo_s'\ncustom_imports = dict(imports=['my_reused_module'])\nimage_size = 64\n"
)


def train_in_process(config, dataset_spec, directory, overrides, device):
    train_detector(config, dataset_spec, work_dir=directory, resume=True, cfg_options=overrides)


@pytest.fixture(scope="module")
def measured_table(synthetic_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    with pytest.MonkeyPatch.context() as patch, chdir(directory):
        shutil.copytree(synthetic_dataset, "data")
        Path("mine.py").write_text(CONFIG + "".join(f"_base_.{k} = {v}\n" for k, v in NARROW_OPTIONS.items()))
        Path("my_reused_module.py").write_text("SCALE = 1\n")
        patch.syspath_prepend(directory)
        patch.setattr(table_runner, "train_in_subprocess", train_in_process)
        assert run_insulator(*STORED_TABLE) == 0
        yield directory


@pytest.fixture(autouse=True)
def table_directory(measured_table, isolated_working_directory, monkeypatch):
    monkeypatch.chdir(measured_table)


@contextmanager
def append_text(path, text):
    content = Path(path).read_bytes()
    Path(path).write_bytes(content + text.encode())
    try:
        yield
    finally:
        Path(path).write_bytes(content)


@pytest.mark.parametrize("command", [TABLE, STORED_TABLE, RESUME], ids=["run", "row", "resume"])
@pytest.mark.parametrize(
    ("path", "text", "reason"),
    [
        ("mine.py", "_base_.model.bbox_head.loss_bbox.theta = 4", "theta was 5 and is now 4"),
        ("my_reused_module.py", "SCALE = 2", "the code of my_reused_module has changed"),
        ("data/labels/train/train000.txt", "1 0.5 0.5 0.2 0.2\n", "labels in"),
        ("data/images/val/val000.jpg", " ", "images in"),
    ],
)
def test_change_is_named_and_nothing_is_written(command, path, text, reason, capsys):
    files = read_tree("out") | read_tree("results")
    with append_text(path, text):
        assert run_insulator(*command) == 2
    assert reason in read_error_line(capsys)
    assert read_tree("out") | read_tree("results") == files


@pytest.mark.parametrize("command", [TABLE, RESUME, ["train", "out/mine/config.py", "--resume"]])
def test_edited_config_of_the_run_is_refused(command, capsys):
    with append_text("out/mine/config.py", "train_cfg['max_epochs'] = 2\n"):
        assert run_insulator(*command) == 2
    assert "config.py was edited: train_cfg.max_epochs was 1 and is now 2" in read_error_line(capsys)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([*TABLE[:-1], 2], "train_cfg.max_epochs was 1 and is now 2"),
        (TABLE[:-2], "train_cfg.max_epochs was 1 and is now"),
        ([*TABLE[:-4], "--epochs", 2], "train_cfg.max_epochs was 1 and is now 2"),  # without the data
        ([*TABLE, "--from-scratch"], "from_scratch was False and is now True"),
        ([*TABLE, "--rename", "broken=chip"], "the list of classes was"),
    ],
)
def test_row_of_other_options_is_refused(arguments, reason, capsys):
    assert run_insulator(*arguments, "--results", "results") == 2
    assert reason in read_error_line(capsys)


def test_changed_test_split_invalidates_the_row_and_not_the_run(capsys):
    with append_text("data/labels/test/test000.txt", "1 0.5 0.5 0.2 0.2\n"):
        assert run_insulator(*STORED_TABLE) == 2
        assert "labels in the data's test split were changed" in read_error_line(capsys)
        assert run_insulator(*TABLE) == 0
    stored, retested = (
        json.loads(Path(path).read_text()) for path in ("results/mine.json", "out/mine/scores/row.json")
    )
    box_counts = [row["splits"]["test"]["classes"]["broken"]["boxes"] for row in (stored, retested)]
    assert box_counts[1] == box_counts[0] + 1


def test_upgrade_and_moved_data_keep_the_run_and_the_row(monkeypatch, tmp_path):
    directory = shutil.copytree(config_bases.CONFIG_DIRECTORY, tmp_path / "configs")
    monkeypatch.setattr(config_bases, "CONFIG_DIRECTORY", directory)
    moved_data = shutil.copytree("data", tmp_path / "moved")
    with append_text(directory / "_base_/recipe.py", "recipe['optim_wrapper']['optimizer']['lr'] = 0.123\n"):
        assert run_insulator(*RESUME) == 2  # an edit, until a release records it
        write_shipped_hashes(config_bases.list_product_files())
        assert run_insulator(*RESUME) == 0
        assert run_insulator(*STORED_TABLE[:5], moved_data, *STORED_TABLE[6:]) == 0
    assert "0.123" not in Path("out/mine/config.py").read_text() + Path("results/custom.md").read_text()


def test_row_names_its_recipe_and_is_shown_without_its_data_or_options(measured_table):
    assert run_insulator(*TABLE[:4], "--results", "results") == 0
    page = Path("results/custom.md").read_text()
    for text in ("Schedule: 1 epoch at batch size 8", "Optimizer: MuonAdamW(", "teacher inspector, trained on"):
        assert text in page
    assert str(measured_table) not in Path("results/mine.json").read_text()

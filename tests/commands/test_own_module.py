"""docs/own-module.md, run as it is written, and how ``custom_imports`` finds a module."""

import csv
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import REPO, run_insulator, write_files
from mmengine.registry import MODELS

from insulator_inspect import InputError
from insulator_plugin.apis import TrainedDetector, load_config, train_detector
from insulator_plugin.experiments import table_runner

PAGE = (REPO / "docs/own-module.md").read_text()
BASE = "_base_ = 'insulator_plugin::yolov5_s'\n"


@pytest.fixture
def forget_modules(monkeypatch):
    """Return a function that undoes the import of my_modules, as a new process would."""
    original_path = list(sys.path)

    def forget():
        monkeypatch.setattr(sys, "path", list(original_path))
        sys.modules.pop("my_modules", None)
        for name in ("ChannelGate", "PowerIoULoss"):
            MODELS.module_dict.pop(name, None)

    forget()
    yield forget
    forget()


def test_page_gives_an_ablation_table_whose_runs_can_move(synthetic_dataset, forget_modules, monkeypatch):
    def train_in_process(config, data, directory, overrides, device):
        train_detector(config, data, work_dir=directory, cfg_options=overrides)

    monkeypatch.setattr(table_runner, "train_in_subprocess", train_in_process)
    write_files(Path("paper"), dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL)))
    table_command, test_command = (shlex.split(line) for line in re.findall(r"```sh\ninsulator (.*)", PAGE))
    shutil.copytree(synthetic_dataset, "paper/my_images")
    narrow = [f"model.{part}.widen_factor=0.125" for part in ("backbone", "neck", "bbox_head.head_module")]
    table_command += ["--rows", "with_gate", "with_both"]  # these two use both modules
    with monkeypatch.context() as patch:
        patch.chdir("paper")
        assert (
            run_insulator(*table_command, "--epochs", 1, "--seeds", 1, "--image-size", 64, "--cfg-options", *narrow)
            == 0
        )
    with open("paper/work_dirs/ablation/custom-test/table.csv", encoding="utf-8-sig") as file:
        counts = {row["Run"]: int(row["Parameters"]) for row in csv.DictReader(file)}
    assert counts["with_gate"] == counts["with_both"] > 0
    assert load_config("paper/with_loss.py").model.bbox_head.loss_bbox == dict(type="PowerIoULoss", power=3)

    forget_modules()
    Path("paper").rename("moved")
    model = TrainedDetector.load(*(Path("moved", path) for path in test_command[1:])).model
    assert type(model.backbone.stage4[-1]).__name__ == "ChannelGate"
    assert (model.bbox_head.loss_bbox.power, model.bbox_head.loss_bbox.loss_weight) == (3, pytest.approx(0.05))


def test_missing_or_hidden_module_is_named(forget_modules):
    config = BASE + "custom_imports = dict(imports=['my_modules'])"
    write_files(
        Path(), {f"{name}/mine.py": config for name in "abc"} | {"a/my_modules.py": "X = 1", "b/my_modules.py": "X = 2"}
    )
    with pytest.raises(InputError, match=r"\(No module named 'my_modules'\); put your module beside the config"):
        load_config("c/mine.py")
    load_config("a/mine.py")
    assert sys.modules["my_modules"].X == 1
    with pytest.raises(InputError, match=r"b.my_modules.py cannot be imported, because .*a.my_modules.py has the same"):
        load_config("b/mine.py")

import csv
import json
import shutil
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from helpers import read_error_line, run_insulator
from scipy.stats import ttest_ind, ttest_rel
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_plugin.apis.config import CONFIG_DIRECTORY, load_config
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.experiments import table_runner, training_process
from insulator_plugin.experiments.paper_tables import PAPER_TABLES, PaperRow
from insulator_plugin.experiments.recipes import describe_pretraining, describe_recipe
from insulator_plugin.experiments.rows import format_run_name


def read_csv(path):
    with open(path, encoding="utf-8-sig") as file:
        return [{key: cell.removeprefix("'") for key, cell in row.items()} for row in csv.DictReader(file)]


def write_row_file(name, map50_offset=0.0, map50_95_offset=0.0, image_factor=1):
    """Write a variant of the stored row to results/."""
    row = json.loads(Path("rows/ac_yolo_s.json").read_text())
    metrics = row["splits"]["test"]
    metrics["mAP50"], metrics["mAP50-95"] = 50 + map50_offset, 20 + map50_95_offset
    metrics["resampled_50_95"] = np.add(metrics["resampled"], map50_95_offset).tolist()
    metrics["resampled"] = np.add(metrics["resampled"], map50_offset).tolist()
    metrics["images_seen"] *= image_factor
    Path("results").mkdir(exist_ok=True)
    Path("results", f"{name}.json").write_text(json.dumps(row))


@pytest.fixture
def in_process_training(monkeypatch):
    """Avoid the start-up time of a process for each row. test_outputs.py covers the real subprocess."""

    def train_in_process(*arguments):
        with suppress(SystemExit):
            training_process._train(connection, *arguments)
        if errors := [call.args[0] for call in connection.send.call_args_list]:
            connection.reset_mock()
            raise errors[0]

    connection = Mock()
    monkeypatch.setattr(training_process, "_stop_when_parent_exits", Mock())
    monkeypatch.setattr(table_runner, "train_in_subprocess", train_in_process)


def test_comparison_omits_an_invalid_run_and_escapes_names(stored_files, capsys):
    Path("empty").mkdir()
    shutil.copytree("run", "=a|b_$")
    assert run_insulator("test", "run", "empty", "=a|b_$", "--work-dir", "out") == 1
    assert "empty is omitted" in read_error_line(capsys)
    rows = read_csv("out/table.csv")
    assert [row["Run"] for row in rows] == ["run", "=a|b_$"]
    assert "'=a|b_$" in Path("out/table.csv").read_text()
    assert float(rows[1]["mAP50"]) > 30
    assert rows[1]["Against the first"] == rows[1]["mAP50-95 against the first"] == "+0.0 (+0.0 to +0.0)"
    assert "=a\\|b" in Path("out/table.md").read_text()
    assert "b\\_\\$" in Path("out/table.tex").read_text()
    assert cv2.imread("out/speed.png").std() > 10
    assert cv2.imread("out/curves.png").std() > 10


def test_user_config_trains_each_seed_and_table_continues(synthetic_dataset, in_process_training, capsys):
    settings = "".join(f"_base_.{key} = {value}\n" for key, value in NARROW_OPTIONS.items())
    Path("narrow.py").write_text(f"_base_ = {str(CONFIG_DIRECTORY / 'ac_yolo_s.py')!r}\n{settings}")
    options = ["--data", synthetic_dataset, "--work-dir", "out", "--epochs", 1, "--image-size", 64]
    assert run_insulator("table", "narrow.py", "ssd", *options) == 1  # SSD refuses this size
    assert "ssd is omitted" in capsys.readouterr().err
    modification_time = Path("out/narrow/best.pth").stat().st_mtime_ns
    Path("out/narrow/last.pth").unlink()  # a finished row does not need it
    assert run_insulator("table", "narrow.py", *options, "--seeds", 2) == 0
    assert Path("out/narrow/best.pth").stat().st_mtime_ns == modification_time
    assert [read_checkpoint(f"out/{name}/best.pth")["meta"]["seed"] for name in ("narrow", "narrow-seed1")] == [0, 1]
    assert [(row["Run"], row["Seeds"]) for row in read_csv("out/custom-test/table.csv")] == [("narrow", "2")]


def test_seeds_give_mean_spread_and_paired_difference(stored_files):
    baseline, variant = [0, 4, 8], [1, 6, 11]
    for seed, suffix in enumerate(["", "-seed1", "-seed2"]):
        write_row_file(f"yolov5_s{suffix}", baseline[seed], baseline[seed])
        write_row_file(f"yolov5_siou{suffix}", variant[seed], baseline[seed] - 1)
    write_row_file("yolov5_ciou", 5)
    command = ["table", "ac-4", "--work-dir", "out", "--results", "results", "--rows", "yolov5_s", "--seeds", 3]
    assert run_insulator(*command) == 0
    giou, ciou, siou = read_csv("out/ac-4-test/table.csv")
    assert [(row["Model"], row["Seeds"]) for row in (giou, ciou, siou)] == [("GIoU", "3"), ("CIoU", "1"), ("SIoU", "3")]
    assert (giou["mAP50"], giou["SD over seeds"], siou["mAP50"], siou["SD over seeds"]) == (
        "54.0",
        "4.0",
        "56.0",
        "5.0",
    )
    assert siou["Against the first"] == "+2.0 (+2.0 to +2.0)"
    assert siou["Difference over seeds"] == "{:+.1f} to {:+.1f}".format(
        *ttest_rel(variant, baseline).confidence_interval()
    )
    assert (siou["mAP50-95"], siou["mAP50-95 SD over seeds"]) == ("23.0", "4.0")
    assert siou["mAP50-95 against the first"] == "-1.0 (-1.0 to -1.0)"
    assert (ciou["Against the first"], ciou["Difference over seeds"]) == ("+1.0 (+1.0 to +1.0)", "")  # 55 against 54
    assert "different numbers" not in Path("results/ac-4.md").read_text()


def test_difference_is_between_the_means_shown_and_the_table_says_so(stored_files):
    baseline, variant = [0, 4, 8], [5, 7]
    for name, offsets in dict(yolov5_ciou=baseline, yolov5_siou=variant).items():
        for seed, offset in enumerate(offsets):
            write_row_file(format_run_name(name, seed), offset)
    command = ["table", "ac-4", "--work-dir", "out", "--results", "results", "--rows", "yolov5_ciou", "--seeds", 3]
    assert run_insulator(*command) == 0
    ciou, siou = read_csv("out/ac-4-test/table.csv")
    assert (ciou["mAP50"], siou["mAP50"], siou["Against the first"]) == ("54.0", "56.0", "+2.0 (+2.0 to +2.0)")
    interval = ttest_ind(variant, baseline, equal_var=False).confidence_interval()
    assert siou["Difference over seeds"] == "{:+.1f} to {:+.1f}".format(*interval)
    assert "minus that of yolov5_ciou" in Path("results/ac-4.md").read_text()
    assert "Recipe: not recorded." in Path("results/ac-4.md").read_text()
    assert "95\\% intervals" in Path("out/ac-4-test/table.tex").read_text()


def test_each_row_of_table_5_names_its_pretraining():
    pretraining = {name: describe_pretraining(load_config(name)) for name in ("yolox_s", "retinanet", "ac_yolo_s")}
    assert list(pretraining.values()) == ["none", "ImageNet backbone", "teacher inspector, trained on insulators"]
    options = {"load_from": "/home/me/start.pth", "default_hooks.distillation.teacher": "imagenet"}
    assert describe_pretraining(load_config("yolov5_s", options)) == "weights of start.pth; ImageNet teacher"


def test_recipe_gives_an_explicit_weight_in_place_of_its_gain():
    options = {"train_dataloader.batch_size": 8, "loss_gains": dict(cls=1, bbox=2, obj=3)}
    cfg = load_config("yolov5_s", {**options, "model.bbox_head.loss_bbox.loss_weight": 0.5})
    assert describe_recipe(cfg)["Loss gains"] == "cls=1, loss_bbox.loss_weight=0.5, obj=3"


def test_rows_of_dsmh_table_1_have_the_size_of_its_paper(synthetic_dataset, monkeypatch):
    train = Mock(side_effect=RuntimeError)
    monkeypatch.setattr(table_runner, "train_in_subprocess", train)
    run_insulator("table", "dsmh-1", "--rows", "ssd", "yolox_s", "--data", synthetic_dataset, "--work-dir", "out")
    assert [load_config(call.args[0], call.args[3]).image_size for call in train.call_args_list] == [300, 416]


def test_unequal_training_is_stated_and_stored_rows_open(stored_files, capsys):
    write_row_file("yolov5_s", image_factor=2)
    shutil.copy("rows/ac_yolo_s.json", "results")
    assert (
        run_insulator("table", "yolov5_s", "ac_yolo_s", "--work-dir", "out", "--results", "results", "--name", "t") == 0
    )
    rows = read_csv("out/t-test/table.csv")
    note = (
        f"different numbers of training images, from {int(rows[1]['Images seen']):,} to {int(rows[0]['Images seen']):,}"
    )
    assert note in capsys.readouterr().out
    for path in ("results/t.md", "out/t-test/table.md", "out/t-test/table.tex"):
        assert note in Path(path).read_text()
    assert "(" not in rows[1]["mAP50-95 against the first"]  # the stored row has no resamples of mAP50-95


def test_table_is_rebuilt_from_row_files_alone(stored_files, monkeypatch, capsys):
    monkeypatch.setitem(PAPER_TABLES, "ac-4", {"ac_yolo_s": PaperRow("AC-YOLO", 93.4)})
    monkeypatch.setattr(table_runner, "train_in_subprocess", lambda *_: shutil.copytree("run", "out/ac_yolo_s"))
    command = ["table", "ac-4", "--work-dir", "out", "--results", "results", "--split", "test"]
    assert run_insulator(*command, "tset", "--data", "split") == 2
    assert "no split named 'tset'" in read_error_line(capsys)
    assert not Path("results").exists()
    assert run_insulator(*command, "val", "--data", "split") == 0
    pages = {path: path.read_text() for path in map(Path, ("results/ac-4.md", "out/ac-4-val/table.md"))}
    for text in ("data test", "data val", "93.4", "AC-YOLO", "Images seen"):
        assert text in pages[Path("results/ac-4.md")]
    assert str(stored_files) not in Path("results/ac_yolo_s.json").read_text()

    shutil.rmtree("out")
    Path("results/ac-4.md").unlink()
    assert run_insulator(*command, "val") == 0
    assert {path: path.read_text() for path in pages} == pages
    assert not Path("out/ac_yolo_s").exists()
    assert run_insulator(*command, "train") == 2
    assert "but not 'train'" in read_error_line(capsys)

    monkeypatch.setitem(PAPER_TABLES["ac-4"], "ssd", PaperRow("SSD", 1.0))
    assert run_insulator(*command, "--rows", "ac_yolo_s") == 0  # with no data, from which SSD could be trained
    assert "Not measured yet: ssd." in Path("results/ac-4.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ac-2"], "neither a config nor one of the tables"),
        (["ac-1", "ac-3"], "at most one"),
        (["ac-4", "yolov5_s"], "already has a row named yolov5_s"),
        (["ac-4", "--rows", "yolov3"], "whose rows are yolov5_s, yolov5_ciou"),
        (["ac-4", "--seeds", 0], "--seeds must be at least 1, got 0"),
        (["ac-4", "--seeds", 2, "--cfg-options", "randomness.seed=3"], "sets randomness.seed"),
        (["ac-4", "--name", "a/b"], "--name must be"),
        (["yolov5_s", "invalid.py"], "invalid.py: cannot be loaded"),
    ],
)
def test_invalid_table_is_refused_before_training(arguments, message, capsys):
    Path("invalid.py").write_text("model = (")
    assert run_insulator("table", *arguments, "--work-dir", "out") == 2
    assert message in read_error_line(capsys)
    assert not Path("out").exists()

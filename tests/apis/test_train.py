"""``insulator train`` and ``train_detector``, from the options to the run directory."""

import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import REPO, call_at_step, read_error_line, run_insulator, train_narrow
from mmengine.config import Config
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.run_planning import TrainingRequest
from insulator_plugin.apis.train import build_runner, train_detector
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.engine import train_loop
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.hooks.learning_rate import LearningRateHook

OPTIONS = {**NARROW_OPTIONS, "train_dataloader.batch_size": 2}


def read_weights(directory):
    return read_checkpoint(Path(directory, "last.pth"))["state_dict"]


def read_history(directory):
    return json.loads(Path(directory, "history.json").read_text())


def build_arguments(data, directory, *options):
    """Return the command line of ``reference_run``."""
    options = [*(f"{key}={value}" for key, value in OPTIONS.items()), *options]
    arguments = ["--data", data, "--work-dir", directory, "--image-size", 64, "--epochs", 2, "--cfg-options", *options]
    return ["ac_yolo_s", *map(str, arguments)]


@pytest.fixture(scope="module")
def reference_run(synthetic_dataset, tmp_path_factory):
    """An uninterrupted run of 8 steps."""
    directory = tmp_path_factory.mktemp("reference")
    assert run_insulator("train", *build_arguments(synthetic_dataset, directory)) == 0
    return directory


def test_run_directory_contents(reference_run):
    names = {path.name for path in reference_run.iterdir()}
    assert {"config.py", "best.pth", "last.pth", "curves.png", "batch.jpg"} <= names
    history = read_history(reference_run)
    assert [entry["epoch"] for entry in history] == [1, 2]
    assert {"train_loss", "val_loss", "precision", "recall", "F1", "AP50/insulator"} <= history[0].keys()
    meta = read_checkpoint(reference_run / "best.pth")["meta"]
    assert meta["format_version"] == 1
    assert meta["thresholds"].keys() == meta["dataset_meta"]["roles"].keys()
    assert list(meta["dataset_meta"]["roles"].values()) == ["defect", "defect", "insulator"]
    anchors = read_weights(reference_run)["bbox_head.anchors"]
    base_sizes = Config.fromfile(reference_run / "config.py").model.bbox_head.prior_generator.base_sizes
    assert torch.equal(anchors, torch.tensor(base_sizes).float())
    assert anchors.max() < 128  # fitted to the data at this image size


def test_every_parameter_changes_without_weight_decay(synthetic_dataset):
    # CBAM's hidden layer has 1/16 of the channels, and a ReLU of one or two units may be inactive from the start.
    options = {key.replace("feat_channels", "widen_factor"): 0.25 for key in NARROW_OPTIONS}
    options |= {"image_size": 128, "train_cfg.max_epochs": 1.5, "train_cfg.validations": 1}
    options |= {"train_dataloader.batch_size": 4, "optim_wrapper.optimizer.weight_decay": 0}
    Path("run").mkdir()
    request = TrainingRequest(load_config("ac_yolo_s", options), DatasetSpec(str(synthetic_dataset)), Path("run"))
    runner, initial_weights = build_runner(request, options), {}
    with call_at_step(1, lambda: initial_weights.update({k: v.clone() for k, v in runner.model.named_parameters()})):
        runner.train()
    assert len(initial_weights) > 200
    assert [name for name, value in runner.model.named_parameters() if torch.equal(value, initial_weights[name])] == []


def test_resume_after_sigkill_is_bit_exact(reference_run, synthetic_dataset):
    arguments = build_arguments(synthetic_dataset, "killed", "default_hooks.last_checkpoint.interval_seconds=0")
    command = [sys.executable, REPO / "tools/train.py", *arguments]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (Path("killed/last.pth").exists() and list(Path("killed").glob(".partial-*last.pth"))):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()  # during a save
    assert 0 < read_checkpoint("killed/last.pth")["meta"]["images_seen"] < 16
    assert run_insulator("train", *arguments, "--resume", "killed/last.pth") == 0
    torch.testing.assert_close(read_weights("killed"), read_weights(reference_run), rtol=0, atol=0)
    losses = [[entry["train_loss"] for entry in read_history(directory)] for directory in ("killed", reference_run)]
    assert losses[0] == losses[1]
    assert not list(Path("killed").glob(".partial-*"))


def test_train_detector_on_a_thread_with_workers_stops_and_resumes_bit_exactly(reference_run, synthetic_dataset):
    cfg, stop_event = load_config("ac_yolo_s", {**OPTIONS, "train_dataloader.num_workers": 2}), threading.Event()
    with ThreadPoolExecutor() as executor, call_at_step(3, stop_event.set):
        arguments = dict(epochs=2, image_size=64, stop_event=stop_event)
        result = executor.submit(train_detector, cfg, synthetic_dataset, **arguments).result()
    assert (result.directory, result.is_finished) == (Path("work_dirs/ac_yolo_s"), False)
    assert cfg.image_size == 640
    interrupt_handler = signal.getsignal(signal.SIGINT)
    result = train_detector(result.config_path, resume=result.directory)
    assert result.is_finished and result.checkpoint_path.is_file()
    assert signal.getsignal(signal.SIGINT) is interrupt_handler
    torch.testing.assert_close(read_weights(result.directory), read_weights(reference_run), rtol=0, atol=0)


def test_spawned_loader_worker_gives_the_same_weights(reference_run, synthetic_dataset):
    """Windows has no fork, so there the dataset is pickled."""
    options = {**OPTIONS, "train_dataloader.num_workers": 1, "env_cfg.mp_cfg.mp_start_method": "spawn"}
    try:
        result = train_detector("ac_yolo_s", synthetic_dataset, epochs=2, image_size=64, cfg_options=options)
    finally:
        multiprocessing.set_start_method("fork", force=True)
    torch.testing.assert_close(read_weights(result.directory), read_weights(reference_run), rtol=0, atol=0)


def test_minutes_cover_the_whole_schedule_across_an_interrupt(synthetic_dataset, monkeypatch):
    clock, factors, compute_factor = [0.0], [], LearningRateHook.compute_factor

    def record_factor_and_advance_clock(self, progress):
        clock[0] += 6
        factors.append(compute_factor(self, progress))
        return factors[-1]

    monkeypatch.setattr(LearningRateHook, "compute_factor", record_factor_and_advance_clock)
    monkeypatch.setattr(train_loop, "perf_counter", lambda: clock[0])
    options = {**OPTIONS, "train_cfg.validations": 1}
    with call_at_step(4):
        result = train_detector("ac_yolo_s", synthetic_dataset, minutes=1, image_size=64, cfg_options=options)
    assert not result.is_finished
    clock[0] += 1000
    assert run_insulator("train", "ac_yolo_s", "--resume") == 0
    assert factors == pytest.approx([0.02, 1, 1, 1, 1, *(0.02 + 0.98 * left / 6 for left in (5, 4, 3, 2, 1))])
    assert read_history(result.directory)[-1]["minutes"] == 1


def test_max_crops_ends_a_timed_schedule_early(synthetic_dataset):
    options = {**OPTIONS, "train_dataloader.batch_size": 2, "train_cfg.validations": 1, "train_cfg.max_crops": 6}
    result = train_detector("ac_yolo_s", synthetic_dataset, minutes=1000, image_size=64, cfg_options=options)
    assert result.is_finished and read_checkpoint(result.checkpoint_path)["meta"]["images_seen"] == 6


def test_fine_tuning_keeps_anchors_lowers_the_backbone_rate_and_resumes(reference_run, synthetic_dataset, capsys):
    shutil.copy(reference_run / "best.pth", "start.pth")
    arguments = ["--data", synthetic_dataset, "--work-dir", "run", "--weights", "start.pth", "--image-size", 96]
    arguments += ["--rename", "pollution-flashover=rust", "broken=rust"]
    with call_at_step(1):
        assert train_narrow(*arguments) == 1
    output = capsys.readouterr().out
    assert "start.pth lacks: rust\n" in output and "new layers: none" in output
    start, weights = read_checkpoint("start.pth")["state_dict"], read_weights("run")
    assert torch.equal(weights["bbox_head.anchors"], start["bbox_head.anchors"])
    name = "bbox_head.head_module.levels.0.cls.weight"  # 'insulator' was the last of 3 classes and is the last of 2
    torch.testing.assert_close(weights[name][1::2], start[name][2::3], rtol=0, atol=1e-3)
    assert Config.fromfile("run/config.py").model.bbox_head.loss_cls.loss_weight == pytest.approx(2.5 * 2 / 80)

    os.remove("start.pth")
    assert train_narrow(*arguments, "--resume") == 0
    groups = read_checkpoint("run/last.pth")["optimizer"]["param_groups"]
    assert {(group["backbone"], group["initial_lr"]) for group in groups} == {(True, 0.001), (False, 0.004)}


def test_stored_fine_tuning_run_resumes_with_its_own_rates(stored_files):
    config_path = Path("run/config.py")
    config_path.write_text(config_path.read_text() + "load_from = 'run/best.pth'\n")
    with call_at_step(1):
        assert run_insulator("train", "run/config.py", "--resume") == 1
    assert {group["initial_lr"] for group in read_checkpoint("run/last.pth")["optimizer"]["param_groups"]} == {0.004}


def test_non_finite_loss_stops_the_run_and_keeps_finite_weights(synthetic_dataset, monkeypatch, capsys):
    monkeypatch.setattr(LearningRateHook, "compute_factor", lambda _, progress: 1 if progress < 0.5 else float("nan"))
    assert run_insulator("train", *build_arguments(synthetic_dataset, "run")) == 1
    assert "became non-finite at step 6" in read_error_line(capsys)
    assert torch.cat([value.flatten() for value in read_weights("run").values()]).isfinite().all()


def test_amp_and_local_rank_flags(synthetic_dataset, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with call_at_step(1):
        assert train_narrow("--data", synthetic_dataset, "--amp", "--local-rank=0") == 1
    assert "Training in bf16" in capsys.readouterr().out
    assert os.environ["LOCAL_RANK"] == "0"


def test_dist_train_script_on_two_cpu_processes_scales_the_rate(synthetic_dataset):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    config, *arguments = build_arguments(synthetic_dataset, "my run")
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        [REPO / "tools/dist_train.sh", config, "2", *arguments, "--auto-scale-lr"],
        env={**os.environ, "PATH": search_path, "PORT": str(port), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-4000:]
    assert "on 2 x cpu" in process.stdout
    assert [line for line in process.stderr.splitlines() if line.strip() and "%|" not in line] == []
    checkpoint = read_checkpoint("my run/last.pth")
    assert (checkpoint["meta"]["loop"]["step"], checkpoint["meta"]["images_seen"]) == (4, 16)
    assert {group["initial_lr"] for group in checkpoint["optimizer"]["param_groups"]} == {0.004 * 4 / 8}


@pytest.mark.parametrize(
    ("command", "program", "expected"),
    [
        ("dist_test.sh a.py b.pth 3", "python", "test.py|a.py|b.pth|--launcher|pytorch|--data|my data|"),
        ("slurm_train.sh gpu job a.py run", "srun", "train.py|a.py|--work-dir|run|--launcher|slurm|--data|my data|"),
    ],
)
def test_launch_scripts_pass_their_arguments(command, program, expected, tmp_path):
    Path(program).write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    Path(program).chmod(0o755)
    script, *arguments = command.split()
    environment = {**os.environ, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "GPUS": "3"}
    output = subprocess.check_output([REPO / "tools" / script, *arguments, "--data", "my data"], env=environment)
    assert output.decode().endswith(f"|{REPO}/tools/{expected}")
    assert "-per-node=3|" in output.decode()
    assert subprocess.run([REPO / "tools" / script], capture_output=True).returncode == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--data demo"),
        (["--data", "DATA", "--epochs", 0], "train_cfg.max_epochs must be a number greater than 0, got 0"),
        (["--data", "DATA", "--minutes", "nan"], "got nan"),
        (["--data", "DATA", "--image-size", 100], "multiple of 32"),
        (["--data", "DATA", "--cfg-options", "max_epochs=3"], "max_epochs: is not a setting"),
        (["--data", "DATA", "--cfg-options", "train_dataloader.batch_size=2.5"], "batch_size must be an integer"),
        (["--data", "DATA", "--cfg-options", "model.backbone.color=red"], "color"),
        (["--data", "DATA", "--cfg-options", "optim_wrapper.optimizer.rate=1"], "rate"),
        (["--data", "DATA", "--cfg-options", "train_cfg.epochs=1"], "train_cfg has max_crops, max_epochs"),
        (["--data", "DATA", "--cfg-options", "precision=int4"], "precision=int4"),
        (["--data", "DATA", "--amp", "--cfg-options", "precision=fp32"], "--amp"),
        (["--data", "DATA", "--weights", "nothing.pth"], "nothing.pth: no such checkpoint"),
        (["--data", "DATA", "--defect-class", "rust"], "rust"),
        (["--data", "DATA", "--launcher", "pytorch"], "torchrun"),
        (["--data", "DATA", "--work-dir", "RUN"], "already holds a run"),
        (["--work-dir", "RUN", "--resume", "--epochs", 5], "train_cfg"),
        (["--resume", "BEST"], "best.pth: has no optimizer state"),
        (["--resume", "nothing.pth"], "nothing.pth: no such checkpoint"),
    ],
)
def test_invalid_options_stop_before_step_1(arguments, message, synthetic_dataset, reference_run, capsys):
    paths = dict(DATA=synthetic_dataset, RUN=reference_run, BEST=reference_run / "best.pth")
    assert run_insulator("train", "ac_yolo_s", *(paths.get(argument, argument) for argument in arguments)) == 2
    assert message in read_error_line(capsys)
    assert not list(Path().rglob("batch.jpg"))


def test_truncated_image_stops_before_step_1(synthetic_dataset, capsys):
    image_path = Path(shutil.copytree(synthetic_dataset, "data")) / "images/train/train003.jpg"
    image_path.write_bytes(image_path.read_bytes()[:1500])
    assert train_narrow("--data", "data") == 2
    assert "train003.jpg" in read_error_line(capsys)
    assert not list(Path().rglob("batch.jpg"))

"""Device selection on a simulated Mac and beside a simulated GPU. torch cannot move a tensor to either here."""

from pathlib import Path

import pytest
import torch
from helpers import read_error_line, run_insulator, train_narrow
from mmengine.device import get_device
from mmengine.device import utils as mmengine_device

from insulator_plugin.apis.inference import TrainedDetector
from insulator_plugin.compat.device import resolve_device, use_device
from insulator_plugin.engine.batch_size import get_gpu_memory
from insulator_plugin.engine.precision import choose_precision


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(mmengine_device, "DEVICE", "mps")


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(mmengine_device, "DEVICE", "cuda")


def test_mac_trains_and_loads_on_the_cpu_by_default(mac, synthetic_dataset, capsys):
    assert train_narrow("--data", synthetic_dataset, "--work-dir", "run") == 0
    assert "1 x cpu" in capsys.readouterr().out
    assert TrainedDetector.load("run/config.py", "run/best.pth").device.type == "cpu"


def test_mps_is_used_on_request_in_fp32(mac):
    with use_device("mps"):
        assert (resolve_device().type, get_device(), choose_precision("auto")) == ("mps", "mps", "fp32")
    assert resolve_device().type == "cpu"


def test_mps_is_refused_with_a_launcher(mac, capsys):
    assert run_insulator("train", "ac_yolo_s", "--launcher", "pytorch", "--device", "mps") == 2
    assert "each process has its own GPU" in read_error_line(capsys)


def test_cpu_is_used_on_request_beside_a_gpu(gpu, finished_run, synthetic_dataset):
    with use_device("cpu"):
        assert (get_device(), get_gpu_memory()) == ("cpu", None)
    assert (resolve_device().type, get_device()) == ("cuda", "cuda")
    model, image = [finished_run / "config.py", finished_run / "best.pth"], next(synthetic_dataset.rglob("*.jpg"))
    assert run_insulator("test", *model, "--work-dir", "scores", "--device", "cpu") == 0
    assert " CPU, " in Path("scores/metrics.json").read_text()
    assert run_insulator("predict", *model, image, "--out", "boxes", "--device", "cpu", "--half") == 0


@pytest.mark.parametrize(
    ("arguments", "device", "message"),
    [
        (["train", "ac_yolo_s"], "gpu", "must be auto, cpu, cuda, cuda:N or mps, got 'gpu'"),
        (["test", "ac_yolo_s"], "cuda:1", "finds 1 CUDA devices"),
        (["test", "."], "cuda:1", "finds 1 CUDA devices"),
        (["test", "bundled"], "cuda", "--device"),
        (["predict", "ac_yolo_s", ".", "--out", "out"], "cuda:1", "finds 1 CUDA devices"),
        (["predict", "bundled", ".", "--out", "out"], "cuda", "--device"),
        (["heatmap", "ac_yolo_s", "a.jpg", "--out", "out"], "cuda:1", "finds 1 CUDA devices"),
        (["export", "ac_yolo_s", "--out", "out"], "cuda:1", "finds 1 CUDA devices"),
        (["table", "ac-4", "--work-dir", "out"], "mps", "no MPS device"),
    ],
)
def test_unusable_device_is_refused(arguments, device, message, gpu, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert run_insulator(*arguments, "--device", device) == 2
    assert message in read_error_line(capsys)
    assert not list(Path().iterdir())

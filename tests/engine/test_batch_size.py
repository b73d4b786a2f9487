"""``train_dataloader.batch_size='auto'``."""

import pytest
from helpers import call_at_step
from mmengine.config import Config
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.train import train_detector
from insulator_plugin.engine import batch_size
from insulator_plugin.engine.batch_size import choose_batch_size, resolve_batch_size
from insulator_plugin.engine.checkpoint import read_checkpoint

GIB = 2**30


@pytest.mark.parametrize(
    ("image_count", "memory_gib", "image_size", "expected"),
    [
        (9000, 80, 640, 32),
        (9000, 15, 640, 32),
        (9000, 7.8, 640, 16),
        (9000, 2, 640, 8),
        (9000, 24, 1280, 8),
        (256, 80, 640, 32),
        (255, 80, 640, 24),
        (20, 80, 640, 8),
    ],
)
def test_batch_size_is_limited_by_memory_and_by_the_dataset(image_count, memory_gib, image_size, expected):
    assert choose_batch_size(image_count, memory_gib * GIB, image_size) == expected


@pytest.mark.parametrize(
    ("name", "options", "memory_bytes", "expected"),
    [
        ("ac_yolo_s", {}, None, (8, 0.004)),
        ("ac_yolo_s", {}, 80 * GIB, (32, 0.006)),
        ("ac_yolo_s", {}, 8 * GIB, (16, 0.005657)),
        ("ac_yolo_s", {"auto_scale_lr.enable": True}, 80 * GIB, (32, 0.004)),
        ("ac_yolo_s", {"train_dataloader.batch_size": 64}, 80 * GIB, (64, 0.004)),
        ("ac_yolo_s_paper", {}, 80 * GIB, (8, 0.01)),
        ("mobilenetv3_yolov4_paper", {}, 80 * GIB, (16, 0.001)),
    ],
)
def test_learning_rate_follows_only_an_automatic_batch_size(name, options, memory_bytes, expected, monkeypatch):
    monkeypatch.setattr(batch_size, "get_gpu_memory", lambda: memory_bytes)
    cfg = load_config(name, options)
    cfg.train_dataloader.dataset = dict(type=lambda: range(1000))
    resolve_batch_size(cfg)
    assert (cfg.train_dataloader.batch_size, cfg.optim_wrapper.optimizer.lr) == expected


@pytest.mark.parametrize(("options", "expected_lr"), [({}, 0.006), ({"optim_wrapper.optimizer.lr": 0.002}, 0.002)])
def test_resolved_values_are_stored_and_resume_on_another_device(options, expected_lr, synthetic_dataset, monkeypatch):
    options = {**NARROW_OPTIONS, "train_dataloader.batch_size": "auto", "train_cfg.validations": 1, **options}
    arguments = dict(work_dir="run", epochs=4, image_size=64, cfg_options=options)
    with monkeypatch.context() as patch, call_at_step(1):
        patch.setattr(batch_size, "get_gpu_memory", lambda: 80 * GIB)
        patch.setattr(batch_size, "MIN_STEPS_PER_EPOCH", 1 / 3)
        assert not train_detector("ac_yolo_s", synthetic_dataset, **arguments).is_finished
    assert train_detector("ac_yolo_s", synthetic_dataset, resume=True, **arguments).is_finished
    cfg, checkpoint = Config.fromfile("run/config.py"), read_checkpoint("run/last.pth")
    assert (cfg.train_dataloader.batch_size, cfg.optim_wrapper.optimizer.lr) == (24, expected_lr)
    assert checkpoint["meta"]["loop"]["images_per_step"] == 24
    assert checkpoint["optimizer"]["param_groups"][0]["initial_lr"] == expected_lr

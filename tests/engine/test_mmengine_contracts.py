"""The config edits and entry points that MMDetection users rely on."""

import json
import math
from pathlib import Path

import pytest
import torch
from helpers import call_at_step, run_insulator
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_inspect.utils.errors import InputError
from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import build_model
from insulator_plugin.apis.train import train_detector
from insulator_plugin.datasets.splits import sufficiency
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.hooks.progress_bar import ProgressBarHook
from insulator_plugin.engine.runner import InsulatorRunner
from insulator_plugin.evaluation.metric import InsulatorMetric

EVENTS = []


@HOOKS.register_module(force=True)
class TraceHook(Hook):
    """Appends (hook point, epoch, step) to EVENTS, and for a step its rate and batch shape."""

    priority = "LOWEST"

    def before_train_epoch(self, runner):
        EVENTS.append(("begin", runner.epoch, runner.iter))

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        lr = runner.optim_wrapper.optimizer.param_groups[-1]["lr"]
        EVENTS.append(("step", runner.epoch, runner.iter, lr, tuple(data_batch["inputs"][0].shape[1:])))

    def after_train_epoch(self, runner):
        EVENTS.append(("end", runner.epoch, runner.iter))

    def after_val_epoch(self, runner, metrics=None):
        EVENTS.append(("val", runner.epoch, runner.iter))


def get_steps(column):
    return [event[dict(lr=3, shape=4)[column]] for event in EVENTS if event[0] == "step"]


def build_pipeline(crop_size):
    crop = dict(type="RandomTileCrop", image_size=crop_size)
    return [dict(type="SampleTiles"), crop, dict(type="mmdet.PackDetInputs", meta_keys=("img_shape",))]


def read_weights(path):
    return read_checkpoint(path)["state_dict"]


@pytest.fixture
def train(synthetic_dataset):
    """Train a narrow AC-YOLO on 8 images at batch size 4. Keyword arguments go to ``train_detector``."""

    def run(options=None, hooks=(), config="ac_yolo_s", **arguments):
        EVENTS.clear()
        defaults = {**NARROW_OPTIONS, "train_dataloader.batch_size": 4, "train_cfg.validations": 1}
        defaults |= {"custom_hooks": [dict(type="TraceHook"), *hooks], "optim_wrapper.optimizer.type": "AdamW"}
        arguments = dict(work_dir="run", image_size=64) | arguments
        return train_detector(config, synthetic_dataset, cfg_options=defaults | (options or {}), **arguments)

    return run


@pytest.fixture
def script_scores(monkeypatch):
    """Replace the validations' (mAP50, mAP50-95) by the given pairs."""

    def install(*pairs):
        remaining, compute_metrics = list(pairs), InsulatorMetric.compute_metrics

        def compute_scripted(self, results):
            return compute_metrics(self, results) | dict(zip(("mAP50", "mAP50-95"), remaining.pop(0), strict=True))

        monkeypatch.setattr(InsulatorMetric, "compute_metrics", compute_scripted)

    return install


def test_max_epochs_and_val_interval_drive_the_epoch_hooks(train):
    train({"train_cfg.max_epochs": 3, "train_cfg.val_interval": 2, "train_dataloader.batch_size": 3})
    assert [event for event in EVENTS if event[0] != "step"] == [
        *[("begin", 0, 0), ("end", 0, 3)],
        *[("begin", 1, 3), ("end", 1, 6), ("val", 2, 6)],
        *[("begin", 2, 6), ("end", 2, 8), ("val", 3, 8)],
    ]


def test_batch_larger_than_the_dataset_skips_no_epoch(train):
    train({"train_dataloader.batch_size": 20}, epochs=4)
    assert [event[:2] for event in EVENTS if event[0] in ("begin", "end")] == [
        (name, epoch) for epoch in range(4) for name in ("begin", "end")
    ]


def test_param_scheduler_replaces_the_default_schedule_and_resumes(train):
    schedulers = [
        dict(type="LinearLR", start_factor=0.5, by_epoch=False, begin=0, end=2),
        dict(type="MultiStepLR", milestones=[1, 2], gamma=0.1),
    ]
    options = {"param_scheduler": schedulers, "optim_wrapper.optimizer.lr": 0.01}
    with call_at_step(3):
        assert not train(options, epochs=3).is_finished
    assert get_steps("lr") == pytest.approx([5e-3, 1e-2, 1e-3])
    assert train(options, epochs=3, resume=True).is_finished
    assert get_steps("lr") == pytest.approx([1e-3, 1e-4, 1e-4])


def test_scheduler_converted_to_steps_spans_the_whole_run(train):
    scheduler = dict(type="CosineAnnealingLR", T_max=3, eta_min=0, convert_to_iter_based=True)
    train({"param_scheduler": [scheduler], "train_dataloader.batch_size": 3}, epochs=3)
    assert get_steps("lr") == pytest.approx([0.002 * (1 + math.cos(math.pi * step / 8)) for step in range(8)])


def test_one_cycle_scheduler_leaves_a_loadable_checkpoint(train):
    train({"param_scheduler": [dict(type="OneCycleLR", eta_max=0.01, by_epoch=False)]}, epochs=2)
    assert read_checkpoint("run/last.pth")["param_schedulers"][0]["total_steps"] == 4


@pytest.mark.parametrize(
    "hook",
    [
        dict(type="mmdet.PipelineSwitchHook", switch_epoch=1, switch_pipeline=build_pipeline(96)),
        dict(type="YOLOXModeSwitchHook", num_last_epochs=1, new_train_pipeline=build_pipeline(96)),
    ],
    ids=lambda hook: hook["type"],
)
def test_pipeline_switches_at_its_epoch_in_workers_and_after_a_resume(train, hook):
    options = {"train_dataloader.num_workers": 1}
    with call_at_step(5):
        train(options, [hook], epochs=3)
    assert get_steps("shape") == [(64, 64)] * 2 + [(96, 96)] * 3
    train(options, [hook], epochs=3, resume=True)
    assert get_steps("shape") == [(96, 96)]


def test_stage_switches_at_its_progress_despite_prefetching_and_a_resume(train):
    stages = [dict(end_progress=end, transforms=build_pipeline(64)[:2]) for end in (0.5, 1.0)]
    stages[1]["transforms"][1]["crop_fraction"] = (1.5, 1.5)
    pipeline = [dict(type="ProgressSwitch", stages=stages), build_pipeline(64)[2]]
    options = {"train_dataloader.dataset.pipeline": pipeline, "train_dataloader.num_workers": 1}
    with call_at_step(2):
        train(options, epochs=3)
    assert get_steps("shape") == [(64, 64)] * 2
    assert run_insulator("train", "run/config.py", "--resume") == 0
    assert get_steps("shape") == [(64, 64)] * 3 + [(96, 96)] * 3


def test_progress_bar_weights_each_step_by_its_pixels(train, monkeypatch):
    stages = [dict(end_progress=end, transforms=build_pipeline(128)[:2]) for end in (0.5, 1.0)]
    stages[1]["transforms"][1]["crop_fraction"] = (2, 2)
    pipeline = [dict(type="ProgressSwitch", stages=stages), build_pipeline(64)[2]]
    fractions = []

    def record_fraction(self, runner):
        fractions.append(next(hook.bar.n for hook in runner.hooks if isinstance(hook, ProgressBarHook)))

    monkeypatch.setattr(TraceHook, "after_step", record_fraction, raising=False)
    options = {"train_dataloader.dataset.pipeline": pipeline}
    with call_at_step(3):
        train(options, epochs=2)
    train(options, epochs=2, resume=True)
    assert fractions == pytest.approx([0.1, 0.2, 0.6, 1.0])

    fractions.clear()
    with call_at_step(1):
        train(options, minutes=10, work_dir="timed")
    assert fractions == pytest.approx([read_checkpoint("timed/last.pth")["meta"]["loop"]["progress"]])


def test_early_stopping_counts_across_a_resume_and_finishes_the_run(train, script_scores):
    script_scores((50, 0), (40, 0), (40, 0))
    arguments = {"train_cfg.val_interval": 1}, [dict(type="EarlyStoppingHook", monitor="mAP50", patience=2)]
    with call_at_step(5):
        assert not train(*arguments, epochs=9).is_finished
    assert train(*arguments, epochs=9, resume=True).is_finished
    assert read_checkpoint("run/last.pth")["meta"]["loop"]["step"] == 6
    assert train(*arguments, epochs=9, resume=True).is_finished
    assert EVENTS == []


def test_best_checkpoint_is_the_latest_with_the_best_mean_map_across_a_resume(train, script_scores, monkeypatch):
    monkeypatch.setattr(sufficiency, "MIN_VAL_IMAGES", 1)
    monkeypatch.setattr(sufficiency, "MIN_VAL_BOXES", 1)
    script_scores((50, 30), (40, 40), (70, 5))
    with call_at_step(4):
        train({"train_cfg.val_interval": 1}, epochs=3)
    weights_of_epoch_2 = read_weights("run/last.pth")
    train({"train_cfg.val_interval": 1}, epochs=3, resume=True)
    assert [entry["mAP50"] for entry in json.loads(Path("run/history.json").read_text())] == [50, 40, 70]
    assert read_checkpoint("run/best.pth")["meta"]["images_seen"] == 16
    torch.testing.assert_close(read_weights("run/best.pth"), weights_of_epoch_2, rtol=0, atol=0)


def test_small_val_chooses_no_checkpoint_and_prints_no_score(train, script_scores, capsys):
    script_scores((100, 100), (0, 0))
    train({"train_cfg.val_interval": 1}, epochs=2)
    assert read_checkpoint("run/best.pth")["meta"]["loop"]["progress"] == 1
    assert "mAP50" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("interval", "name"), [({"interval": 1}, "epoch_1.pth"), ({"interval": 2, "by_epoch": False}, "iter_2.pth")]
)
def test_resume_from_a_periodic_checkpoint_into_another_directory_is_bit_exact(train, interval, name):
    train({f"default_hooks.checkpoint.{key}": value for key, value in interval.items()}, epochs=2)
    original_bytes = Path("run/last.pth").read_bytes()
    EVENTS.clear()
    assert run_insulator("train", "ac_yolo_s", "--resume", f"run/{name}", "--work-dir", "copy") == 0
    assert len(get_steps("lr")) == 2
    assert Path("run/last.pth").read_bytes() == original_bytes
    torch.testing.assert_close(read_weights("copy/last.pth"), read_weights("run/last.pth"), rtol=0, atol=0)


def test_custom_keys_set_the_rate_and_decay_of_the_longest_match(train):
    custom_keys = {"backbone": dict(lr_mult=0), "backbone.stage4": dict(lr_mult=0.5, decay_mult=2)}
    options = {"optim_wrapper.paramwise_cfg.custom_keys": custom_keys, "default_hooks.checkpoint.interval": 1}
    train(options, epochs=2)
    first, second = read_weights("run/epoch_1.pth"), read_weights("run/epoch_2.pth")
    for name, is_trained in {"backbone.stage1": False, "backbone.stage4": True, "neck.downsample_layers": True}.items():
        assert torch.equal(first[f"{name}.0.conv.weight"], second[f"{name}.0.conv.weight"]) != is_trained
    groups = read_checkpoint("run/last.pth")["optimizer"]["param_groups"]
    assert {(group["initial_lr"], group["weight_decay"]) for group in groups if group["backbone"]} == {
        *[(0, 0), (0, 0.05)],
        (0.002, 0.1),
    }


def test_pretrained_init_cfg_is_loaded_unless_from_scratch(train):
    backbone = build_model(load_config("ac_yolo_s", NARROW_OPTIONS)).backbone
    backbone.stem.conv.weight.data.fill_(0.5)
    torch.save(backbone.state_dict(), "backbone.pth")
    options = {"model.backbone.init_cfg": dict(type="Pretrained", checkpoint="backbone.pth")}
    for from_scratch, expected_mean, expected_lr in ((False, 0.5, 0.001), (True, 0, 0.004)):
        result = train(options, epochs=0.5, from_scratch=from_scratch, work_dir=f"run_{from_scratch}")
        checkpoint = read_checkpoint(result.directory / "last.pth")
        assert checkpoint["state_dict"]["backbone.stem.conv.weight"].mean() == pytest.approx(expected_mean, abs=0.05)
        assert checkpoint["optimizer"]["param_groups"][0]["initial_lr"] == expected_lr
        assert checkpoint["meta"]["fitted"]["pretrained"] != from_scratch


def test_meta_acon_trains_as_the_activation_of_a_stock_neck(train):
    train({"model.neck.act_cfg.type": "MetaACON"}, epochs=1)
    weights = read_weights("run/last.pth")
    slopes = weights["neck.downsample_layers.0.activate.p2.weight"]
    assert len(slopes) == len(weights["neck.downsample_layers.0.conv.weight"])
    assert slopes.abs().min() > 0


def test_stock_runner_trains_a_shipped_config_and_resumes_from_load_from(synthetic_dataset):
    Path("mine.py").write_text("_base_ = 'insulator_plugin::ac_yolo_s.py'\ntrain_cfg = dict(max_epochs=2)\n")
    cfg = Config.fromfile("mine.py", format_python_code=False)
    cfg.merge_from_dict({**NARROW_OPTIONS, "work_dir": "run", "default_hooks.checkpoint.interval": 1})
    cfg.train_dataloader.dataset.update(data_root=str(synthetic_dataset), pipeline=build_pipeline(64))
    cfg.val_dataloader.dataset.data_root = str(synthetic_dataset)
    cfg.val_dataloader.dataset.pipeline[1].image_size = 64
    cfg.visualizer.name = "test_stock_runner"
    runner = Runner.from_cfg(Config(cfg.to_dict(), format_python_code=False))
    assert isinstance(runner, InsulatorRunner)
    runner.train()
    assert read_checkpoint("run/best.pth")["meta"]["loop"]["images_per_step"] == 8
    expected_weights = read_weights("run/last.pth")

    EVENTS.clear()
    cfg.custom_hooks.append(dict(type="TraceHook"))
    cfg.update(resume=True, load_from="run/epoch_1.pth")
    cfg.visualizer.name = "test_stock_runner_resumed"
    Runner.from_cfg(Config(cfg.to_dict(), format_python_code=False)).train()
    assert len(get_steps("lr")) == 1
    torch.testing.assert_close(read_weights("run/last.pth"), expected_weights, rtol=0, atol=0)


def test_tensorboard_gets_scalars_and_images(train):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = {"visualizer.vis_backends": [dict(type="TensorboardVisBackend")], "default_hooks.logger.interval": 1}
    train(options | {"default_hooks.visualization": dict(draw=True, interval=1)}, epochs=1)
    (directory,) = Path("run").glob("*/vis_data")
    tags = events.EventAccumulator(str(directory)).Reload().Tags()
    assert {"loss", "base_lr", "mAP50"} <= set(tags["scalars"])
    assert set(tags["images"]) == {"train_batch", "val_img"}


@pytest.mark.parametrize(
    ("options", "hooks", "name"),
    [
        ({"param_scheduler": [dict(type="MultiStepLR", milestones=[8])]}, [], "param_scheduler"),
        ({}, [dict(type="mmdet.PipelineSwitchHook", switch_epoch=9, switch_pipeline=[])], "Hook.switch_epoch"),
        ({"train_cfg.max_epochs": 3}, [], "train_cfg.max_epochs"),
    ],
)
def test_epoch_schedules_are_refused_with_minutes(train, options, hooks, name):
    with pytest.raises(InputError, match=f"{name}.* cannot be used with .*minutes"):
        train(options, hooks, minutes=1)
    assert not Path("run/config.py").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_cfg.type": "EpochBasedTrainLoop"}, "train_cfg.type must be ScheduledTrainLoop"),
        ({"val_evaluator.choose_thresholds": False}, "val_evaluator must include"),
        ({"train_dataloader.sampler.type": "DefaultSampler"}, "sampler must be SeededSampler"),
        ({"param_scheduler": [dict(type="MultiStepLR", steps=[1])]}, "steps"),
        ({"optim_wrapper.paramwise_cfg.custom_keys": {"nekc": dict(lr_mult=0)}}, "nekc"),
        ({"optim_wrapper.type": "Bf16OptimWrapper", "precision": "fp32"}, "precision=fp32 has no effect"),
        ({"custom_hooks": [dict(type="EarlyStoppingHook", monitor="coco/bbox_mAP")]}, "monitor must be one of"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(train, options, message):
    with pytest.raises(InputError, match=message):
        train(options, epochs=0.5)

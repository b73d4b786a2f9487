"""Checks that refuse a training setting by name, where it would otherwise be ignored or fail late."""

import math

from mmengine.config import Config
from mmengine.runner import Runner

from insulator_inspect.utils.errors import InputError

from .derived_config import iterate_nested_dicts

REQUIRED_LOOPS = dict(train_cfg="ScheduledTrainLoop", val_cfg="PerImageValLoop")


def _check_positive(name: str, value: object, number_type: type = float) -> None:
    is_number = isinstance(value, int | number_type) and not isinstance(value, bool)
    if not (is_number and 0 < value < math.inf):  # type: ignore[operator]
        kind = "an integer" if number_type is int else "a number"
        raise InputError(f"{name} must be {kind} greater than 0, got {value!r}")


def check_training_settings(cfg: Config) -> None:
    """Raise ``InputError`` for a setting that is out of range, or that replaces a component which a run needs."""
    for key, loop_type in REQUIRED_LOOPS.items():
        if (actual_type := (cfg.get(key) or {}).get("type")) != loop_type:
            raise InputError(f"{key}.type must be {loop_type}, got {actual_type}. See docs/training.md")
    if not any(node.get("choose_thresholds") for node in iterate_nested_dicts(cfg.get("val_evaluator"))):
        raise InputError(
            "val_evaluator must include dict(type='InsulatorMetric', choose_thresholds=True), which selects best.pth. "
            "Give a list to add other metrics"
        )
    _check_positive("train_cfg.max_epochs", cfg.train_cfg.get("max_epochs"))
    for key, number_type in dict(minutes=float, max_crops=int, validations=int, val_interval=int).items():
        if cfg.train_cfg.get(key) is not None:
            _check_positive(f"train_cfg.{key}", cfg.train_cfg[key], number_type)
    if cfg.train_dataloader.batch_size != "auto":
        _check_positive("train_dataloader.batch_size", cfg.train_dataloader.batch_size, int)
    auto_scale_lr = cfg.get("auto_scale_lr") or {}
    if auto_scale_lr.get("enable"):
        _check_positive("auto_scale_lr.base_batch_size", auto_scale_lr.get("base_batch_size"), int)


def check_time_limit(runner: Runner) -> None:
    """Raise ``InputError`` for a schedule in epochs or steps, whose number a time-limited run does not know."""
    names = ["param_scheduler"] if runner.param_schedulers else []
    for hook in runner.hooks:
        for key, value in vars(hook).items():
            if "epoch" in key and type(value) in (int, float) and value > 0:
                names.append(f"{type(hook).__name__}.{key}")
    if names:
        raise InputError(
            f"{names[0]} cannot be used with --minutes, because it counts epochs or steps. Use --epochs, or schedule "
            "by progress with LearningRateHook and ProgressSwitch"
        )


def select_scheduler_hook(cfg: Config) -> None:
    """Replace ``LearningRateHook`` by MMEngine's ``ParamSchedulerHook`` if ``cfg`` has a ``param_scheduler``."""
    hook = (cfg.get("default_hooks") or {}).get("param_scheduler") or {}
    if not cfg.get("param_scheduler") or hook.get("type") != "LearningRateHook":
        return
    if hook.get("frozen_backbone"):
        raise InputError(
            "param_scheduler replaces LearningRateHook, so default_hooks.param_scheduler.frozen_backbone must be 0, "
            f"got {hook['frozen_backbone']}"
        )
    cfg["default_hooks"]["param_scheduler"] = dict(type="ParamSchedulerHook")

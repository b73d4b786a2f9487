"""Images per second of training, and of the data loader alone."""

import contextlib
import io
import time
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import torch
from mmengine.hooks import Hook
from mmengine.registry import DATASETS, init_default_scope
from mmengine.runner import Runner

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.run_planning import TrainingRequest
from insulator_plugin.apis.train import build_runner
from insulator_plugin.datasets.cache import IMAGE_CACHE
from insulator_plugin.datasets.spec import DatasetSpec

from .configs import build_mosaic_options, build_stock_config


class Workload(NamedTuple):
    """What each side of a training benchmark runs."""

    batch_size: int
    warmup_steps: int  # enough to drain what the loader workers prefetched during start-up
    timed_steps: int
    num_workers: int


class _TimingFinishedError(Exception):
    pass


class _StepTimer(Hook):
    priority = "LOWEST"

    def __init__(self, workload: Workload) -> None:
        self.workload, self.start_time = workload, 0.0

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        batch_size, warmup_steps, timed_steps, _ = self.workload
        if runner.iter + 1 not in (warmup_steps, warmup_steps + timed_steps):
            return
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        if runner.iter + 1 > warmup_steps:
            raise _TimingFinishedError(timed_steps * batch_size / (time.perf_counter() - self.start_time))
        self.start_time = time.perf_counter()


def _measure_training(runner: Runner, workload: Workload) -> float:
    """Time loading, forward, backward, optimizer, EMA and logging, but not start-up or validation."""
    runner.register_hook(_StepTimer(workload))
    try:
        runner.train()
    except _TimingFinishedError as finished:
        return finished.args[0]
    raise RuntimeError("The run ended before it was timed")


def measure_stock_training(coco_root: Path, classes: list[str], workload: Workload) -> float:
    """Return the images/s of MMYOLO's own YOLOv5s config."""
    cfg = build_stock_config(coco_root, classes, workload.num_workers, workload.batch_size)
    cfg.work_dir = str(coco_root.with_name("stock"))
    with contextlib.redirect_stdout(io.StringIO()):
        return _measure_training(Runner.from_cfg(cfg), workload)


def measure_our_training(
    config: str, dataset_spec: DatasetSpec, image_count: int, options: dict, workload: Workload, work_dir: Path
) -> float:
    """Return the images/s of a shipped config with ``options``."""
    epochs = (workload.warmup_steps + workload.timed_steps) * workload.batch_size / image_count
    options = {"train_dataloader.batch_size": workload.batch_size, "train_cfg.max_epochs": epochs, **options}
    options["train_cfg.validations"] = 1
    options.setdefault("from_scratch", "load_from" not in options)  # the other side has no teacher either
    cfg = load_config(config, options)
    del cfg.default_hooks["progress"]
    with contextlib.redirect_stdout(io.StringIO()):
        return _measure_training(build_runner(TrainingRequest(cfg, dataset_spec, work_dir), options), workload)


def _measure_loading(dataset_cfg: dict, sample_count: int) -> float:
    cv2.setNumThreads(0)  # as in a loader's worker
    init_default_scope("mmyolo")
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = DATASETS.build(dataset_cfg)
    start_time = time.perf_counter()
    for index in range(sample_count):
        dataset[index % len(dataset)]
    return sample_count / (time.perf_counter() - start_time)


def measure_stock_loading(coco_root: Path, classes: list[str], sample_count: int) -> float:
    """Return the images/s of the training pipeline of MMYOLO's own YOLOv5s config."""
    return _measure_loading(build_stock_config(coco_root, classes, 0, 1).train_dataloader.dataset, sample_count)


def measure_our_loading(coco_root: Path, classes: list[str], sample_count: int, cache_mb: float) -> float:
    """Return the images/s of our mosaic pipeline, from an empty cache so that each first decoding is counted."""
    IMAGE_CACHE.resize(cache_mb)
    dataset = load_config("yolov5_s", build_mosaic_options()).train_dataloader.dataset
    return _measure_loading({**dataset, "data_root": str(coco_root), "metainfo": dict(classes=classes)}, sample_count)

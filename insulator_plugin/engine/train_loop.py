"""The training loop. ``interfaces.py`` describes what it adds to MMEngine's."""

import math
import threading
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import torch
from mmengine.dist import broadcast_object_list, get_rank, get_world_size
from mmengine.hooks import EarlyStoppingHook
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop, Runner
from mmengine.runner.base_loop import BaseLoop
from torch import nn

from insulator_inspect.utils.errors import InputError

from ..datasets.samplers import list_leaf_datasets
from ..models.data_preprocessor import takes_stacked_batches
from .checkpoint import LoopState, TrainingDivergedError
from .interfaces import ResumableSampler
from .model_wrappers import unwrap_model
from .settings import check_time_limit

MAX_VALIDATION_FRACTION = 0.05  # of a time-limited run


@LOOPS.register_module()
class ScheduledTrainLoop(IterBasedTrainLoop):
    """Train for a number of epochs or of minutes, on an infinite stream of full batches.

    An epoch ends with the step at which ``images_seen`` reaches a multiple of the dataset's length.

    Args:
        runner: The runner.
        dataloader: A data loader or its config. Its sampler must be a ``ResumableSampler``.
        max_epochs: The length of the schedule, unless ``minutes`` is set. It may be fractional.
        minutes: The wall-clock length of the schedule, including validations.
        max_crops: With ``minutes``, the schedule also ends after this many training samples, if that is sooner.
        validations: The number of evenly spaced validations. With ``minutes``, one is skipped if those before it
            took more than 5% of the time. The last step is always validated.
        val_interval: If set, validate after every this many epochs instead.
        val_begin: The number of epochs before which no validation runs.
    """

    dataloader: Any

    def __init__(
        self,
        runner: Runner,
        dataloader: Any,
        max_epochs: float,
        minutes: float | None = None,
        max_crops: int | None = None,
        validations: int = 20,
        val_interval: int | None = None,
        val_begin: int = 0,
    ) -> None:
        if minutes:
            check_time_limit(runner)
        if isinstance(dataloader, dict) and takes_stacked_batches(unwrap_model(runner)):
            dataloader = {"collate_fn": dict(type="stack_collate"), **dataloader}
        BaseLoop.__init__(self, runner, dataloader)  # the parent would start loading batches before a resume
        if not isinstance(self.dataloader.sampler, ResumableSampler):
            raise InputError(
                "train_dataloader.sampler must be SeededSampler, with no batch_sampler, so that a run can resume. "
                "It shuffles, and partitions the batches among the ranks"
            )
        self._dataloader_cfg = dataloader
        self.minutes, self.validations = minutes, validations if minutes else min(validations, math.ceil(max_epochs))
        self._max_crops = max_crops or math.inf
        self.val_interval, self.val_begin = val_interval, val_begin  # type: ignore[assignment]
        self.images_per_step = self.dataloader.batch_size * get_world_size()
        self._epoch_size = len(self.dataloader.dataset)
        self._max_iters = 10**7 if minutes else math.ceil(max_epochs * self._epoch_size / self.images_per_step)
        self._max_epochs, self._epoch, self._iter = math.ceil(max_epochs), 0, 0
        self.progress, self.seconds = 0.0, 0.0
        self.stop_training = False  # MMEngine's flag, with which a hook ends the run for good
        self.stop_event = threading.Event()  # interrupts the run, from any thread or a signal handler
        self.is_interrupted = False
        self.validation_seconds: list[float] = []
        self._batches: Iterator[dict] | None = None

    @property
    def images_seen(self) -> int:
        """The number of training samples so far, over all ranks."""
        return self._iter * self.images_per_step

    @property
    def steps_per_epoch(self) -> float:
        """The mean number of steps in an epoch."""
        return self._epoch_size / self.images_per_step

    @property
    def is_finished(self) -> bool:
        """Whether the schedule is complete, or a hook has set ``stop_training``."""
        return self.progress >= 1 or self.stop_training

    def state_dict(self) -> LoopState:
        """Return the state that a resume needs."""
        return LoopState(
            step=self._iter,
            epoch=self._epoch,
            images_per_step=self.images_per_step,
            progress=self.progress,
            seconds=self.seconds,
            validation_seconds=self.validation_seconds,
            stopped_early=self.stop_training,
        )

    def load_state_dict(self, state: LoopState) -> None:
        """Continue from ``state``."""
        if state["images_per_step"] != self.images_per_step:
            raise InputError(
                f"Cannot resume {self.runner.work_dir}: it had {state['images_per_step']} images a step, but would now "
                f"have {self.images_per_step}. Use the same number of processes"
            )
        self._iter, self.progress, self.seconds = state["step"], state["progress"], state["seconds"]
        self.progress = self._get_progress_at(self._iter)
        self._epoch = state.get("epoch", self.images_seen // self._epoch_size)
        self.validation_seconds, self.stop_training = state["validation_seconds"], state.get("stopped_early", False)

    def _get_progress_at(self, step: int) -> float:
        return self.progress if self.minutes else step / self._max_iters

    def _update_progress(self) -> None:
        """Advance the clock and the progress. Every rank takes the values of rank 0."""
        seconds = perf_counter() - self._start_time
        state: list = [seconds, self.validation_seconds, self.stop_event.is_set(), self.stop_training]
        broadcast_object_list(state)
        self.seconds, self.validation_seconds, self.is_interrupted, self.stop_training = state
        if self.minutes:
            budget = self.minutes * 60 - min(self.validation_seconds, default=0)  # leaves time for the last validation
            self.progress = min(max(self.seconds / max(budget, 1e-9), self.images_seen / self._max_crops), 1.0)
            self._max_iters = math.ceil(self._iter / self.progress)  # an estimate, for the log's ETA
        else:
            self.progress = self._get_progress_at(self._iter)

    def _is_validation_due(self, previous_progress: float, previous_epoch: int) -> bool:
        if self.is_finished:
            return True
        if self._epoch < self.val_begin:
            return False
        if self.val_interval:
            return self._epoch // self.val_interval > previous_epoch // self.val_interval
        if self.minutes and sum(self.validation_seconds) > MAX_VALIDATION_FRACTION * self.seconds:
            return False
        return int(self.progress * self.validations) > int(previous_progress * self.validations)

    def _validate(self) -> None:
        start_time = perf_counter()
        metrics = self.runner.val_loop.run()
        self.validation_seconds.append(perf_counter() - start_time)
        self.runner.model.train()
        for hook in self.runner.hooks:
            if isinstance(hook, EarlyStoppingHook) and hook.monitor not in metrics:  # the hook itself only warns
                raise InputError(f"EarlyStoppingHook: monitor must be one of {list(metrics)}, got {hook.monitor!r}")

    def _begin_epoch(self) -> None:
        """Call ``before_train_epoch``, and restart the workers only if a hook changed what they load."""
        dataloader = self.dataloader
        pipeline = getattr(dataloader.dataset, "pipeline", None)
        self.runner.call_hook("before_train_epoch")
        if self.dataloader is not dataloader:  # YOLOXModeSwitchHook
            dataloader_cfg = {**self._dataloader_cfg, "dataset": self.dataloader.dataset}
            self.dataloader, self._batches = self.runner.build_dataloader(dataloader_cfg, self.runner.seed), None
        elif getattr(dataloader.dataset, "pipeline", None) is not pipeline:  # PipelineSwitchHook
            for dataset in list_leaf_datasets(dataloader.dataset):
                dataset.pipeline = dataloader.dataset.pipeline
            self._batches = None

    def _end_epochs(self) -> None:
        """Call ``after_train_epoch`` for each epoch that the step completed. A batch may be larger than the dataset."""
        completed_epochs = self.images_seen // self._epoch_size
        if self.progress >= 1:  # the last epoch may be partial
            completed_epochs = math.ceil(self.images_seen / self._epoch_size) if self.minutes else self._max_epochs
        while self._epoch < completed_epochs:
            self.runner.call_hook("after_train_epoch")
            self._epoch += 1
            if self._epoch < completed_epochs:
                self._begin_epoch()

    def _load_batch(self) -> dict:
        if self._batches is None:
            sampler: ResumableSampler = self.dataloader.sampler
            sampler.first_step, sampler.batch_size = self._iter, self.dataloader.batch_size
            sampler.progress_at = self._get_progress_at
            if self.dataloader.num_workers:
                self.dataloader.dataset.preload_images()
            self._batches = iter(self.dataloader)
        return next(self._batches)

    def run_iter(self, data_batch: dict) -> None:
        """Update the weights on one batch."""
        runner = self.runner
        # For exact resumes on a CPU: drop path and two-stage heads sample from this generator.
        torch.default_generator.manual_seed(runner.seed + self._iter * get_world_size() + get_rank())
        runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=data_batch)
        losses = runner.model.train_step(data_batch, runner.optim_wrapper)
        if not losses["loss"].isfinite():
            names = ", ".join(name for name, value in losses.items() if name != "loss" and not value.isfinite())
            raise TrainingDivergedError(
                f"{names} became non-finite at step {self._iter + 1}. The checkpoints in {runner.work_dir} are from "
                "earlier steps. Lower optim_wrapper.optimizer.lr, or set precision=fp32"
            )
        runner.call_hook("after_train_iter", batch_idx=self._iter, data_batch=data_batch, outputs=losses)
        self._iter += 1

    def run(self) -> nn.Module:
        """Train until the run is finished or interrupted."""
        runner = self.runner
        self._start_time = perf_counter() - self.seconds
        runner.call_hook("before_train")
        runner.model.train()
        current_epoch = None
        try:
            while not (self.is_finished or self.is_interrupted):
                if self._epoch != current_epoch:
                    self._begin_epoch()
                current_epoch, previous_progress = self._epoch, self.progress
                self.run_iter(self._load_batch())
                self._update_progress()
                self._end_epochs()
                if runner.val_loop is not None and self._is_validation_due(previous_progress, current_epoch):
                    self._validate()
                runner.call_hook("after_step")
        finally:
            self._batches = None  # stops the workers, which would otherwise live as long as a notebook's runner
        runner.call_hook("after_train")
        return runner.model

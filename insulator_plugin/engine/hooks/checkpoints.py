"""``best.pth`` and ``last.pth``."""

import math
import time
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ..checkpoint import Checkpoint, HistoryEntry, write_best_checkpoint, write_checkpoint
from ..interfaces import get_training_progress, has_small_val
from ..runner import InsulatorRunner


def compute_fitness(metrics: HistoryEntry) -> float:
    """Return the score by which ``best.pth`` is selected: the mean of mAP50 and mAP50-95."""
    return (metrics["mAP50"] + metrics["mAP50-95"]) / 2


@HOOKS.register_module()
class BestCheckpointHook(Hook):
    """Save ``best.pth`` after each validation whose fitness is at least that of every earlier one.

    If val is too small for a score, it saves after every validation, so the file ends with the final weights.
    """

    priority = 89  # before LastCheckpointHook, so that no resumed history has a best entry that was never saved

    def __init__(self) -> None:
        self.best_fitness = -math.inf
        self._is_due = False

    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:  # type: ignore[override]
        """Restore the best fitness on a resume."""
        if runner._resume:
            self.best_fitness = max(map(compute_fitness, checkpoint["meta"]["history"]), default=-math.inf)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        """Compare the fitness with the best."""
        self._is_due = has_small_val(runner) or compute_fitness(metrics) >= self.best_fitness
        self.best_fitness = max(self.best_fitness, compute_fitness(metrics))

    @master_only
    def after_step(self, runner: InsulatorRunner) -> None:
        """Save if this step's validation was the best."""
        if not self._is_due:
            return
        self._is_due = False
        checkpoint, directory = runner.build_checkpoint(), Path(runner.work_dir)
        if not (directory / "last.pth").exists():  # --resume refuses a best.pth that has no last.pth
            write_checkpoint(directory / "last.pth", checkpoint)
        write_best_checkpoint(directory / "best.pth", checkpoint)


@HOOKS.register_module()
class LastCheckpointHook(Hook):
    """Save ``last.pth`` after each validation, when the loop returns, and at least every ``interval_seconds``."""

    priority = "VERY_LOW"

    def __init__(self, interval_seconds: float = 60) -> None:
        self.interval_seconds = interval_seconds
        self._deadline = time.monotonic() + interval_seconds

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        """Make a save due."""
        self._deadline = -math.inf

    @master_only
    def after_step(self, runner: InsulatorRunner) -> None:
        """Save if one is due."""
        state = get_training_progress(runner)
        if state.is_finished or state.is_interrupted or time.monotonic() >= self._deadline:
            write_checkpoint(Path(runner.work_dir, "last.pth"), runner.build_checkpoint())
            self._deadline = time.monotonic() + self.interval_seconds

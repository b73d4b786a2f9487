"""The losses and validation metrics of a run."""

import time
from pathlib import Path
from statistics import fmean
from typing import Any

from mmdet.models.dense_heads import YOLOV3Head
from mmengine.dist import get_world_size, is_main_process
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from mmyolo.models.dense_heads import PPYOLOEHead, RTMDetHead, YOLOv5Head, YOLOv6Head, YOLOXHead

from insulator_inspect.utils.files import write_json

from ...visualization.plots import plot_history
from ..checkpoint import Checkpoint, HistoryEntry
from ..interfaces import get_training_progress
from ..model_wrappers import unwrap_model

PLOT_INTERVAL_SECONDS = 30  # plotting takes longer than a short epoch on a GPU


def _get_loss_scale(runner: Runner, batch_size: int) -> int:
    """Return the ratio of a batch's loss to its mean loss per image."""
    head = getattr(unwrap_model(runner), "bbox_head", None)
    if isinstance(head, YOLOXHead | RTMDetHead | PPYOLOEHead):
        return 1
    if isinstance(head, YOLOv6Head):
        return get_world_size()
    if isinstance(head, YOLOv5Head):
        return batch_size * get_world_size()
    return batch_size if isinstance(head, YOLOV3Head) else 1


@HOOKS.register_module()
class HistoryHook(Hook):
    """Record each validation in ``history.json``, ``curves.png`` and the ``meta`` of every checkpoint."""

    priority = "BELOW_NORMAL"  # before every hook that saves a checkpoint

    def __init__(self) -> None:
        self.history: list[HistoryEntry] = []
        self.losses: list[float] = []  # per image, of each step since the last validation
        self._plot_deadline = time.monotonic() + PLOT_INTERVAL_SECONDS

    def _plot_curves(self, directory: Path) -> None:
        plot_history({directory.name: self.history}, directory / "curves.png")
        self._plot_deadline = time.monotonic() + PLOT_INTERVAL_SECONDS

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        """Record the step's loss."""
        self.losses.append(outputs["loss"].item() / _get_loss_scale(runner, len(data_batch["inputs"])))

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        """Append an entry, and rewrite the files."""
        if not self.losses:  # Runner.val, outside training
            return
        state, directory = get_training_progress(runner), Path(runner.work_dir)
        epoch = state.images_seen / len(runner.train_dataloader.dataset)
        entry = dict(epoch=epoch, minutes=state.seconds / 60, train_loss=fmean(self.losses), **metrics)
        entry.update(val_loss=metrics["val_loss"] / _get_loss_scale(runner, 1), progress=state.progress)
        self.history.append(entry)
        self.losses = []
        if is_main_process():
            write_json(directory / "history.json", self.history)
            if time.monotonic() >= self._plot_deadline:
                self._plot_curves(directory)

    def after_train(self, runner: Runner) -> None:
        """Plot the final curves."""
        if self.history and is_main_process():
            self._plot_curves(Path(runner.work_dir))

    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:  # type: ignore[override]
        """Store the history, and the thresholds if these weights have just been validated.

        A class that is rare on val keeps the starting model's threshold.
        """
        meta, thresholds = checkpoint["meta"], None
        if self.history and not self.losses:
            thresholds = {name: self.history[-1][f"threshold/{name}"] for name in meta["dataset_meta"]["classes"]}
            initial = meta.get("initial_calibration", {}).get("fast", {}).get("thresholds", {})
            thresholds |= {
                name: initial[name] for name in meta["fitted"].get("rare_val_classes", ()) if name in initial
            }
        meta.update({"history": self.history, "losses": self.losses, "thresholds": thresholds})

    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:  # type: ignore[override]
        """Restore the history on a resume."""
        if runner._resume:
            self.history, self.losses = checkpoint["meta"]["history"], checkpoint["meta"]["losses"]

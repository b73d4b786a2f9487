"""Console output during training."""

import sys
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from tqdm import tqdm

from ...datasets.samplers import list_leaf_datasets
from ...datasets.transforms.schedule import ProgressSwitch
from ..interfaces import get_training_progress, has_small_val


def estimate_time_fraction(runner: Runner) -> float:
    """Return the elapsed fraction of the run's time, assuming that a step's time is proportional to its pixels."""
    state = get_training_progress(runner)
    pipeline = getattr(list_leaf_datasets(runner.train_dataloader.dataset)[0], "pipeline", None)
    switch = next((step for step in getattr(pipeline, "transforms", ()) if isinstance(step, ProgressSwitch)), None)
    return state.progress if state.minutes or switch is None else switch.compute_pixel_fraction(state.progress)


@HOOKS.register_module()
class ProgressBarHook(Hook):
    """Show a progress bar with an ETA, and a line for each validation."""

    priority = "LOW"

    def __init__(self) -> None:
        self.bar: Any = None

    @master_only
    def before_train(self, runner: Runner) -> None:
        """Open the bar."""
        self.bar = tqdm(
            total=1,
            initial=estimate_time_fraction(runner),
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}, ETA {remaining}{postfix}",
            mininterval=1 if sys.stderr.isatty() else 30,
            miniters=0,
            smoothing=0,
        )

    @master_only
    def after_step(self, runner: Runner) -> None:
        """Advance the bar."""
        state = get_training_progress(runner)
        epoch = (state.images_seen - state.images_per_step) // len(runner.train_dataloader.dataset) + 1
        self.bar.set_postfix_str(f"epoch {epoch}, {state.images_seen / state.seconds:.1f} images/s", refresh=False)
        self.bar.update(estimate_time_fraction(runner) - self.bar.n)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        """Write the scores above the bar, unless val is too small for them."""
        if self.bar is not None and not has_small_val(runner):
            scores = ", ".join(f"{key} {metrics[key]:.1f}" for key in ("mAP50", "mAP50-95"))
            self.bar.write(f"val after {get_training_progress(runner).images_seen} images: {scores}")

    def after_train(self, runner: Runner) -> None:
        """Close the bar, if it is open."""
        if self.bar is not None:
            self.bar.close()
            self.bar = None

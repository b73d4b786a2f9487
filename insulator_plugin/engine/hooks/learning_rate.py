"""A learning rate schedule that follows training progress."""

import math
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ..interfaces import get_training_progress


@HOOKS.register_module()
class LearningRateHook(Hook):
    """Warm up, hold and decay the learning rate, by training progress from 0 to 1.

    Args:
        warmup: The progress at which the linear warm-up ends.
        hold: The progress at which the decay starts.
        final: The first and the last rate, as a fraction of the peak.
        decay: ``linear`` or ``cosine``.
        frozen_backbone: The progress until which the backbone's rate is zero.
    """

    def __init__(
        self, warmup: float, hold: float, final: float, decay: str = "linear", frozen_backbone: float = 0.0
    ) -> None:
        if decay not in ("linear", "cosine"):
            raise ValueError(f"decay must be 'linear' or 'cosine', got {decay!r}")
        if not (0 < warmup < 1 and 0 <= hold < 1):
            raise ValueError(f"warmup must be in (0, 1) and hold in [0, 1), got {warmup} and {hold}")
        self.warmup, self.hold, self.final, self.decay = warmup, hold, final, decay
        self.frozen_backbone = frozen_backbone

    def compute_factor(self, progress: float) -> float:
        """Return the rate at ``progress`` as a fraction of the peak."""
        remaining = min((1 - progress) / (1 - self.hold), 1)
        if self.decay == "cosine":
            remaining = (1 - math.cos(math.pi * remaining)) / 2
        return self.final + (1 - self.final) * min(progress / self.warmup, remaining)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Set the rate of every group, and the ``base_lr`` that MMEngine logs."""
        progress = get_training_progress(runner).progress
        factor = self.compute_factor(progress)
        for group in runner.optim_wrapper.param_groups:
            is_frozen = group.get("backbone") and progress < self.frozen_backbone
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * (0 if is_frozen else factor)

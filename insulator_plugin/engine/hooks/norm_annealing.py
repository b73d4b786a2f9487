"""A gradual change from RMSNorm to batch norm during training."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ...models.backbones.slim_convnext import set_rms_exponent


@HOOKS.register_module()
class NormAnnealingHook(Hook):
    """Lower the ``rms_exponent`` of every ``AnnealedBatchNorm`` linearly, from 1 at the start to 0 at ``end_progress``.

    Validation and checkpoints always have an exponent of 0, so their scores before ``end_progress`` are low.
    """

    def __init__(self, end_progress: float) -> None:
        if not 0 < end_progress < 1:
            raise ValueError(f"end_progress must be between 0 and 1, got {end_progress}")
        self.end_progress = end_progress

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Set the exponent of this step."""
        set_rms_exponent(runner.model, max(1 - runner.train_loop.progress / self.end_progress, 0))

    def before_val(self, runner: Runner) -> None:
        """Validate the network that a checkpoint gives."""
        set_rms_exponent(runner.model, 0)

"""Stock hooks whose state is not in any checkpoint, and which would therefore behave differently after a resume."""

from collections.abc import Sequence

from mmengine.hooks import EarlyStoppingHook
from mmengine.runner import Runner
from mmyolo.engine.hooks import YOLOXModeSwitchHook


def restore_stock_hooks(runner: Runner, history: Sequence[dict[str, float]]) -> None:
    """Put the hooks of a resumed ``runner`` into the state that an uninterrupted run would have.

    Args:
        runner: A runner whose training loop has been restored.
        history: The metrics of each validation before the resume.
    """
    for hook in runner.hooks:
        if isinstance(hook, EarlyStoppingHook):
            for metrics in history:
                hook.after_val_epoch(runner, metrics)
        elif isinstance(hook, YOLOXModeSwitchHook):  # it switches in one epoch only, which may have passed
            hook.num_last_epochs = min(hook.num_last_epochs, runner.max_epochs - runner.epoch - 1)

"""Access to the model inside a distributed wrapper."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.runner import Runner


def unwrap_model(runner: Runner) -> Any:
    """Return the runner's detector, without any distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model

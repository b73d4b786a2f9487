"""An exponential moving average of the weights, for ``EMAHook``."""

from typing import Any

import torch
from mmengine.model import BaseAveragedModel
from mmengine.registry import MODELS
from torch import nn


@MODELS.register_module()
class WindowedEMA(BaseAveragedModel):
    """An EMA whose time constant is the fraction ``window`` of the steps so far, so it suits a run of any length."""

    def __init__(self, model: Any, window: float = 0.05) -> None:
        super().__init__(model, update_buffers=True)
        self.window = window
        self._sources: dict[str, torch.Tensor] | None = None

    def update_parameters(self, model: nn.Module) -> None:
        """Update every tensor in one call. The parent launches a kernel for each, which is slow on a GPU."""
        if self._sources is None:
            tensors = model.state_dict(keep_vars=True)
            self._sources = {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}
        averages = [self.avg_parameters[name] for name in self._sources]
        with torch.no_grad():
            torch._foreach_lerp_(averages, list(self._sources.values()), 1 / max(self.window * int(self.steps), 1))
        self.steps += 1

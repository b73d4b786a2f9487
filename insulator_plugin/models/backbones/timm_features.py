"""Any timm classifier as a backbone."""

from typing import Any

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn


def apply_rms_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Divide a (B, C, H, W) map by its root mean square over channels, and apply the (C,) ``weight`` and ``bias``."""
    # Not the root of the mean square, which OpenVINO would fuse into the division and take once for every channel.
    length = torch.linalg.vector_norm(x, dim=1, keepdim=True) + 1e-4
    return x / length * (weight * len(weight) ** 0.5)[:, None, None] + bias[:, None, None]


class _ChannelNorm(nn.LayerNorm):
    """timm's ``LayerNorm2d``, exported without the transposes, which are a fifth of a ConvNeXt's time in OpenVINO."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            return super().forward(x.movedim(1, -1)).movedim(-1, 1)
        return apply_rms_norm(x - x.mean(1, keepdim=True), self.weight, self.bias)


@MODELS.register_module()
class TimmFeatures(BaseModule):
    """The last ``levels`` stages of a timm classifier. Give ``ImageNet`` weights ``into='net'``."""

    def __init__(self, name: str, levels: int = 3, init_cfg: dict | None = None, **options: Any) -> None:
        import timm  # slow to import

        super().__init__(init_cfg)
        net: Any = timm.create_model(name, **options)
        self.net, self.indices = net, net.prune_intermediate_layers(levels, prune_norm=True, prune_head=True)
        for module in net.modules():
            if type(module) is timm.layers.LayerNorm2d:
                module.__class__ = _ChannelNorm  # type: ignore[assignment]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps for (B, 3, H, W) images, finest first."""
        return tuple(self.net.forward_intermediates(x, self.indices, intermediates_only=True))

"""AC-YOLO's Attn-C3 (Eqs. 8-9)."""

from typing import Any

from mmdet.models.layers import CSPLayer
from mmengine.registry import MODELS
from torch import Tensor

from .cbam import IdentityInitCBAM


@MODELS.register_module()
class AttnC3(CSPLayer):
    """A C3 block followed by CBAM. Takes the arguments of mmdet's ``CSPLayer``."""

    def __init__(self, in_channels: int, out_channels: int, **kwargs: Any) -> None:
        super().__init__(in_channels, out_channels, **kwargs)
        self.cbam = IdentityInitCBAM(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) features to (B, out_channels, H, W)."""
        return self.cbam(super().forward(x))

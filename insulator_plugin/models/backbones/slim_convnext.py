"""A ConvNeXt whose blocks run well in int8 on a CPU."""

from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn

from .timm_features import TimmFeatures, apply_rms_norm


class _ChannelRMSNorm(nn.LayerNorm):
    """RMSNorm over channels, with a bias. It takes two passes fewer over a (B, C, H, W) map than a layer norm."""

    def forward(self, x: Tensor) -> Tensor:
        return apply_rms_norm(x, self.weight, self.bias)


@MODELS.register_module()
class SlimConvNeXt(TimmFeatures):
    """A timm ConvNeXt with narrower MLPs, RMSNorm, and ReLUs, which a runtime fuses into quantization.

    Args:
        name: A ConvNeXt of timm whose MLPs are convolutions.
        mlp_ratio: The hidden channels of each MLP, relative to its block's width. ConvNeXt has 4.
        options: Arguments of ``TimmFeatures``.
    """

    def __init__(self, name: str, mlp_ratio: int, **options: Any) -> None:
        from timm.layers import Mlp  # slow to import

        super().__init__(name, **options)
        for stage in self.net.stages:
            for block in stage.blocks:
                width = block.conv_dw.out_channels
                block.mlp = Mlp(width, width * mlp_ratio, act_layer=nn.ReLU, use_conv=True)
                block.gamma = None
        for module in self.net.modules():
            if isinstance(module, nn.LayerNorm):
                module.__class__ = _ChannelRMSNorm

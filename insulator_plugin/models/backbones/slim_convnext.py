"""A ConvNeXt whose blocks run well in int8 on a CPU."""

from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn

from .timm_features import TimmFeatures, apply_rms_norm


class _ChannelRMSNorm(nn.LayerNorm):
    """RMSNorm over channels, with a bias. It takes two passes fewer over a (B, C, H, W) map than a layer norm."""

    def forward(self, x: Tensor) -> Tensor:
        return apply_rms_norm(x, self.weight, self.bias)


class AnnealedBatchNorm(nn.BatchNorm2d):
    """A batch norm of ``x / rms(x) ** rms_exponent``, where the root mean square is over channels.

    At an exponent of 1 it can equal a layer norm closely. At 0, the default, it folds into a convolution. A network
    that is switched from one to the other at once diverges, so ``NormAnnealingHook`` does so gradually.
    """

    rms_exponent = 0.0

    def divide_by_rms(self, x: Tensor) -> Tensor:
        """Return what the batch norm gets for a (B, C, H, W) map."""
        if not self.rms_exponent:
            return x
        return x * (x.square().mean(1, keepdim=True) + 1e-6).pow(-self.rms_exponent / 2).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Normalize a (B, C, H, W) map."""
        return super().forward(self.divide_by_rms(x))


def set_rms_exponent(model: nn.Module, exponent: float) -> None:
    """Set ``rms_exponent`` in every ``AnnealedBatchNorm`` of ``model``."""
    for module in model.modules():
        if isinstance(module, AnnealedBatchNorm):
            module.rms_exponent = exponent


@MODELS.register_module()
class SlimConvNeXt(TimmFeatures):
    """A timm ConvNeXt with narrower MLPs, RMSNorm, and ReLUs, which a runtime fuses into quantization.

    Args:
        name: A ConvNeXt of timm whose MLPs are convolutions.
        mlp_ratio: The hidden channels of each MLP, relative to its block's width. ConvNeXt has 4.
        batch_norm: Whether batch norms replace the RMSNorms, which are a quarter of the time on a CPU.
        options: Arguments of ``TimmFeatures``.
    """

    def __init__(self, name: str, mlp_ratio: int, batch_norm: bool = False, **options: Any) -> None:
        from timm.layers import Mlp  # slow to import

        super().__init__(name, **options)
        for stage in self.net.stages:
            for block in stage.blocks:
                width = block.conv_dw.out_channels
                block.mlp = Mlp(width, width * mlp_ratio, act_layer=nn.ReLU, use_conv=True)
                block.gamma = None
        for module_name, module in list(self.net.named_modules()):
            if isinstance(module, nn.LayerNorm) and batch_norm:
                self.net.set_submodule(module_name, AnnealedBatchNorm(len(module.weight), momentum=0.03))
            elif isinstance(module, nn.LayerNorm):
                module.__class__ = _ChannelRMSNorm

"""mmcv 2.0 does not register Mish, and its ``ConvModule`` does not tell an activation the number of channels."""

from mmcv.cnn import ConvModule
from mmengine.registry import MODELS
from torch import nn


class ChannelwiseActivation(nn.Module):
    """An activation with parameters for each channel. Inside a ``ConvModule``, ``set_channels`` is called for it."""

    channels: int | None = None

    def set_channels(self, channels: int) -> None:
        """Create the parameters."""
        raise NotImplementedError


def _set_activation_channels(parent: nn.Module, name: str, child: nn.Module) -> None:
    if isinstance(child, ChannelwiseActivation) and isinstance(parent, ConvModule) and child.channels is None:
        follows_conv = parent.order.index("act") > parent.order.index("conv")
        child.set_channels(parent.out_channels if follows_conv else parent.in_channels)


nn.modules.module.register_module_module_registration_hook(_set_activation_channels)
if "Mish" not in MODELS.module_dict:
    MODELS.register_module(module=nn.Mish)

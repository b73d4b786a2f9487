"""Meta-ACON (Ma et al., 2021), without the authors' BatchNorms, which cannot train on a 1x1 map at batch size 1."""

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...compat.activations import ChannelwiseActivation
from .gain import Gain


@MODELS.register_module()
class MetaACON(ChannelwiseActivation):
    """d · sigmoid(β · d) + p₂ · x, where d = (p₁ - p₂) · x and β is computed from each image's mean features.

    Args:
        channels: The number of input channels. It may be omitted in the ``act_cfg`` of a ``ConvModule``.
        inplace: Has no effect on the result. ``ConvModule`` passes it to every activation.
    """

    def __init__(self, channels: int | None = None, inplace: bool = False) -> None:
        super().__init__()
        if channels is not None:
            self.set_channels(channels)

    def set_channels(self, channels: int) -> None:
        """Create the parameters."""
        self.channels, hidden = channels, max(16, channels // 16)
        self.p1 = Gain(torch.ones(channels))  # with p2 = 0, a Swish; the authors' random slopes train more slowly
        self.p2 = Gain(torch.zeros(channels))
        self.switch = nn.Sequential(nn.Linear(channels, hidden), nn.Linear(hidden, channels), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        """Activate (B, C, H, W) features."""
        if self.channels is None:
            raise ValueError(f"MetaACON outside a ConvModule needs channels={x.shape[1]} in its config")
        p1, p2 = (p.weight.to(x.dtype)[:, None, None] for p in (self.p1, self.p2))
        beta = self.switch(x.mean((2, 3)))[..., None, None]
        # Factored so that the per-channel products never touch the whole feature map.
        return x * ((x * (beta * (p1 - p2))).sigmoid() * (p1 - p2) + p2)

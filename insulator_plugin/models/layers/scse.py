"""Concurrent spatial and channel squeeze-and-excitation (Roy et al., 2018), sized as inferred for Xu et al."""

from torch import Tensor, nn


class SCSE(nn.Module):
    """The sum of a channel gate and a spatial gate, multiplied by the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // 2, 1, bias=False),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 2, channels, 1, bias=False),
        )
        self.spatial = nn.Conv2d(channels, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) features to the same shape."""
        return x * (self.channel(x).sigmoid() + self.spatial(x).sigmoid())

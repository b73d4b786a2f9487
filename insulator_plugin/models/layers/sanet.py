"""Shuffle attention (Zhang and Yang, 2021), which DSMH-YOLOv4 calls SA-Net."""

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn


class Gate(nn.Module):
    """sigmoid(weight · x + bias) for each channel. See ``Gain`` for why the names matter."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(channels))
        self.bias = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) features to the same shape."""
        return (x * self.weight[:, None, None] + self.bias[:, None, None]).sigmoid()


@MODELS.register_module()
class SANet(nn.Module):
    """Shape-preserving. In each group, half of the channels are gated by channel and half by position."""

    def __init__(self, in_channels: int, groups: int = 8) -> None:
        super().__init__()
        if in_channels % (2 * groups):
            raise ValueError(f"SANet with {groups} groups needs channels divisible by {2 * groups}, got {in_channels}")
        self.width = in_channels // (2 * groups)
        self.channel_gate = Gate(self.width)
        self.spatial_gate = Gate(self.width)
        self.norm = nn.GroupNorm(self.width, self.width)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) features to the same shape."""
        a, b = x.reshape(-1, 2 * self.width, *x.shape[2:]).chunk(2, 1)
        a = a * self.channel_gate(a.mean((2, 3), keepdim=True))
        b = b * self.spatial_gate(self.norm(b))
        halves = torch.cat([a, b], 1).reshape(x.shape[0], 2, -1, *x.shape[2:])  # unflatten would export a fixed size
        return halves.transpose(1, 2).reshape(x.shape).to(x.dtype)  # shuffled in 2 groups, not G

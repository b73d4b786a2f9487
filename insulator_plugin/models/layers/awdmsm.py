"""AC-YOLO's adaptive-weight multi-head self-attention (Eqs. 1-7), and the C3 blocks that hold it (Fig. 6).

The paper leaves open the positional encoding, the gate's width and the head count; docs/ac-yolo.md has our choices.
Scores are scaled before the softmax, where the paper's Eq. 6 scales after it.

Shapes: B images, C channels, H x W cells.
"""

from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.layers import CSPLayer
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from .gain import Gain


def compute_positional_encoding(x: Tensor) -> Tensor:
    """Return the (C, H, W) sinusoidal encoding for (B, C, H, W) ``x``: channel blocks of sin x, cos x, sin y, cos y."""
    channels, height, width = x.shape[1:]
    frequency = 10000 ** -(torch.arange(channels // 4, device=x.device) / (channels // 4))[:, None, None]
    x_angles = (frequency * torch.arange(width, device=x.device)).expand(-1, height, -1)
    y_angles = (frequency * torch.arange(height, device=x.device)[:, None]).expand(-1, -1, width)
    return torch.cat([x_angles.sin(), x_angles.cos(), y_angles.sin(), y_angles.cos()]).to(x.dtype)


class AdaptiveWeights(nn.Module):
    """The adaptive weight mechanism: channel gates for k and v, computed from q, k and v together (Eqs. 2-3)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 16, 8)
        self.squeeze = nn.Linear(3 * channels, hidden)
        self.key_gate = nn.Linear(hidden, channels)
        self.value_gate = nn.Linear(hidden, channels)

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gated k and v. Every tensor is (B, C, H, W)."""
        u = self.squeeze(torch.cat([t.mean((2, 3)) for t in (q, k, v)], 1)).relu()
        return k * self.key_gate(u).sigmoid()[..., None, None], v * self.value_gate(u).sigmoid()[..., None, None]


@MODELS.register_module()
class AWDMSM(nn.Module):
    """x + ξ · attention(x), shape-preserving. ξ starts at 0, so a new module is the identity.

    Time grows with (H · W)², so it belongs on the coarse levels.
    """

    def __init__(self, in_channels: int, num_heads: int = 4) -> None:
        super().__init__()
        if in_channels % 4 or in_channels % num_heads:
            raise ValueError(f"AWDMSM needs channels divisible by 4 and by {num_heads} heads, got {in_channels}")
        self.num_heads = num_heads
        self.query = nn.Conv2d(in_channels, in_channels, 1)
        self.key = nn.Conv2d(in_channels, in_channels, 1)
        self.value = nn.Conv2d(in_channels, in_channels, 1)
        self.adaptive_weights = AdaptiveWeights(in_channels)
        self.xi = Gain(torch.zeros(1))

    def project(self, x: Tensor) -> list[Tensor]:
        """Return q and the gated k and v, each (B, heads, H · W, C / heads)."""
        encoded = x + compute_positional_encoding(x)
        q = self.query(encoded)
        k, v = self.adaptive_weights(q, self.key(encoded), self.value(x))
        return [t.flatten(2).unflatten(1, (self.num_heads, -1)).transpose(2, 3).contiguous() for t in (q, k, v)]

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) features to the same shape."""
        q, k, v = self.project(x)
        attended = functional.scaled_dot_product_attention(q, k, v).transpose(2, 3).reshape(x.shape)
        return x + self.xi.weight.to(x.dtype) * attended


class AWDMSMBlock(nn.Sequential):
    """Fig. 6a: 3x3, AWDMSM. With ``residual``, Fig. 6b: x + AWDMSM(3x3(1x1(x)))."""

    def __init__(self, channels: int, residual: bool, **conv: Any) -> None:
        reduction = [ConvModule(channels, channels, 1, **conv)] if residual else []
        super().__init__(*reduction, ConvModule(channels, channels, 3, padding=1, **conv), AWDMSM(channels))
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) features to the same shape."""
        y = super().forward(x)
        return x + y if self.residual else y


def build_attention_blocks(c3: CSPLayer, residual: bool, **conv: Any) -> nn.Sequential:
    """Return one AWDMSM block for each bottleneck of ``c3``, to replace ``c3.blocks``."""
    return nn.Sequential(*(AWDMSMBlock(c3.main_conv.out_channels, residual, **conv) for _ in c3.blocks))

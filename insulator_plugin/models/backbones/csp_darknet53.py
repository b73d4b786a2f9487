"""YOLOv4's backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models.layers.csp_layer import DarknetBottleneck
from mmengine.registry import MODELS
from mmyolo.models.backbones import BaseBackbone
from torch import Tensor, nn

# In, out and branch channels; the residual units' expansion, and how many there are.
STAGES = [
    [32, 64, 64, 0.5, 1],
    [64, 128, 64, 1, 2],
    [128, 256, 128, 1, 8],
    [256, 512, 256, 1, 8],
    [512, 1024, 512, 1, 4],
]


class CrossStage(nn.Module):
    """A cross-stage partial block. mmdet's ``CSPLayer`` lacks the 1x1 convolution that ends the main branch."""

    def __init__(self, channels: int, branch: int, expansion: float, units: int, **conv: Any) -> None:
        super().__init__()
        self.shortcut = ConvModule(channels, branch, 1, **conv)
        self.main = nn.Sequential(
            ConvModule(channels, branch, 1, **conv),
            *(DarknetBottleneck(branch, branch, expansion, **conv) for _ in range(units)),
            ConvModule(branch, branch, 1, **conv),
        )
        self.join = ConvModule(2 * branch, channels, 1, **conv)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) features to the same shape."""
        return self.join(torch.cat([self.main(x), self.shortcut(x)], 1))


@MODELS.register_module()
class CSPDarknet53(BaseBackbone):
    """Output i has stride 2^i. This is not the ``CSPDarknet`` of mmdet, which is YOLOX's."""

    def __init__(self, out_indices: Sequence[int] = (3, 4, 5), norm_cfg: dict | None = None, **kwargs: Any) -> None:
        conv = dict(norm_cfg=norm_cfg or dict(type="BN", momentum=0.03), act_cfg=dict(type="Mish"))
        super().__init__(STAGES, out_indices=out_indices, **conv, **kwargs)

    def build_stem_layer(self) -> nn.Module:
        """Build the 3x3 convolution at stride 1."""
        return ConvModule(self.input_channels, 32, 3, padding=1, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        """Build a strided convolution and a ``CrossStage``, from a row of ``STAGES``."""
        in_channels, channels, branch, expansion, units = setting
        conv = dict(norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
        downsample = ConvModule(in_channels, channels, 3, stride=2, padding=1, **conv)
        return [downsample, CrossStage(channels, branch, expansion, units, **conv)]

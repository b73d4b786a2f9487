"""YOLOv4's SPP and PAN, with three or four levels, up to the last 1x1 of each head.

Level widths w are 64, 128, 256 and 512 for P2 to P5, and the outputs have 2w channels.
"""

from typing import Any

import torch
from mmcv.cnn import ConvModule, DepthwiseSeparableConvModule
from mmengine.registry import MODELS
from mmyolo.models.necks import BaseYOLONeck
from torch import Tensor, nn
from torch.nn import functional

from ..layers.sanet import SANet
from ..layers.scse import SCSE

ATTENTIONS = (None, "sa", "sa_on_backbone", "scse")


class SPP(nn.Module):
    """Max-pools of 13, 9 and 5, then the input. Two pools of 5 make one of 9, and three make one of 13."""

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) features to (B, 4C, H, W)."""
        pooled = [x]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        return torch.cat(pooled[::-1], 1)


@MODELS.register_module()
class YOLOv4Neck(BaseYOLONeck):
    """YOLOv4's neck.

    Args:
        in_channels: The channels of the 3 or 4 backbone outputs, finest first.
        depthwise: Whether every 3x3 convolution is separable, and every activation ReLU6.
        attention: ``sa`` is SA-Net on each lateral output, and ``sa_on_backbone`` the other position that matches
            DSMH's parameter counts. ``scse`` is the variant of Xu et al., as inferred.
    """

    def __init__(
        self, in_channels: list[int], depthwise: bool = False, attention: str | None = None, **kwargs: Any
    ) -> None:
        if attention not in ATTENTIONS:
            raise ValueError(f"attention must be one of {ATTENTIONS}, got {attention!r}")
        if len(in_channels) not in (3, 4):
            raise ValueError(f"in_channels must have 3 or 4 entries, got {in_channels}")
        self.depthwise, self.attention = depthwise, attention
        kwargs.setdefault("norm_cfg", dict(type="BN", momentum=0.03))
        kwargs.setdefault("act_cfg", dict(type="ReLU6") if depthwise else dict(type="LeakyReLU", negative_slope=0.1))
        widths = [64, 128, 256, 512][-len(in_channels) :]
        super().__init__(in_channels, widths, upsample_feats_cat_first=False, **kwargs)

    def init_weights(self) -> None:
        """Start each norm's output one standard deviation above zero, where the activation is nearly linear.

        The neck is up to 60 layers deep and has no shortcuts. Each norm before a half-active ReLU would multiply the
        gradient by about 1.2, and the backbone would receive noise.
        """
        super().init_weights()
        for module in self.modules():
            if isinstance(module, ConvModule):
                nn.init.constant_(module.norm.bias, 1.0)

    def _build_conv1x1(self, in_channels: int, width: int) -> nn.Module:
        return ConvModule(in_channels, width, 1, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def _build_conv3x3(self, width: int, stride: int = 1) -> nn.Module:
        conv = DepthwiseSeparableConvModule if self.depthwise else ConvModule
        return conv(width, 2 * width, 3, stride, padding=1, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def _build_stack(self, in_channels: int, width: int, pairs: int) -> nn.Sequential:
        """Build a 1x1, then pairs of a widening 3x3 and a narrowing 1x1."""
        layers = [self._build_conv1x1(in_channels, width)]
        for _ in range(pairs):
            layers += [self._build_conv3x3(width), self._build_conv1x1(2 * width, width)]
        return nn.Sequential(*layers)

    def _build_scse(self, channels: int) -> list[nn.Module]:
        return [SCSE(channels)] if self.attention == "scse" else []

    def build_reduce_layer(self, idx: int) -> nn.Module:
        """Build the lateral layer of level ``idx``. That of the coarsest level includes SPP."""
        channels, width = self.in_channels[idx], self.out_channels[idx]
        if idx == len(self.in_channels) - 1:
            before_spp = self._build_stack(channels, width, pairs=2 if self.attention == "scse" else 1)
            layers = [*self._build_scse(channels), before_spp, SPP(), self._build_stack(4 * width, width, pairs=1)]
        else:
            layers = [self._build_conv1x1(channels, width), *self._build_scse(width)]
        if self.attention == "sa":
            layers.append(SANet(width, groups=8))
        if self.attention == "sa_on_backbone":
            layers.insert(0, SANet(channels, groups=16))
        return nn.Sequential(*layers)

    def build_upsample_layer(self, idx: int) -> nn.Module:
        """Build the path from level ``idx`` to the next finer one."""
        width = self.out_channels[idx - 1]
        return nn.Sequential(
            self._build_conv1x1(2 * width, width), nn.Upsample(scale_factor=2), *self._build_scse(width)
        )

    def build_top_down_layer(self, idx: int) -> nn.Module:
        """Build the five convolutions after the top-down concatenation."""
        return self._build_stack(self.out_channels[idx], self.out_channels[idx - 1], pairs=2)

    def build_downsample_layer(self, idx: int) -> nn.Module:
        """Build the path from level ``idx`` to the next coarser one."""
        return self._build_conv3x3(self.out_channels[idx], stride=2)

    def build_bottom_up_layer(self, idx: int) -> nn.Module:
        """Build the five convolutions after the bottom-up concatenation."""
        return self._build_stack(2 * self.out_channels[idx + 1], self.out_channels[idx + 1], pairs=2)

    def build_out_layer(self, idx: int) -> nn.Module:
        """Build the 3x3 convolution before the head."""
        return self._build_conv3x3(self.out_channels[idx])

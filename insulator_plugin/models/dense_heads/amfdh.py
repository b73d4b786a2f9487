"""AC-YOLO's decoupled head. The paper's "pair" of 3x3 convolutions is read as one for each branch."""

import math
from typing import Any

import torch
from mmcv.cnn import ConvModule, build_activation_layer
from mmdet.models.utils import multi_apply
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from mmyolo.models.dense_heads import YOLOv5HeadModule
from torch import Tensor, nn

from ...compat.activations import ChannelwiseActivation


class DecoupledLevel(nn.Module):
    """One level: a 1x1 stem, then a class branch and a box-and-objectness branch."""

    def __init__(
        self, in_channels: int, width: int, priors: int, num_classes: int, norm_cfg: dict, act_cfg: dict
    ) -> None:
        super().__init__()

        def build_block(channels: int, kernel: int) -> nn.Sequential:
            act = build_activation_layer(act_cfg)  # outside the ConvModule, where checkpoints have its parameters
            if isinstance(act, ChannelwiseActivation):
                act.set_channels(width)
            conv = ConvModule(channels, width, kernel, padding=kernel // 2, norm_cfg=norm_cfg, act_cfg=None)
            conv.conv.reset_parameters()  # as YOLOv5 does in its backbone and neck
            return nn.Sequential(conv, act)

        self.stem = build_block(in_channels, 1)
        self.cls_branch = build_block(width, 3)
        self.box_branch = build_block(width, 3)
        self.cls = nn.Conv2d(width, priors * num_classes, 1)
        self.box = nn.Conv2d(width, priors * 4, 1)
        self.obj = nn.Conv2d(width, priors, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (B, priors * K, H, W) class, box and objectness logits, with K = classes, 4 and 1."""
        x = self.stem(x)
        box_features = self.box_branch(x)
        return self.cls(self.cls_branch(x)), self.box(box_features), self.obj(box_features)


@MODELS.register_module()
class AMFDH(YOLOv5HeadModule):
    """A ``head_module`` for ``YOLOv5Head``. ``act_cfg`` is Meta-ACON by default, or any registered activation."""

    def __init__(
        self, feat_channels: int = 128, norm_cfg: dict | None = None, act_cfg: dict | None = None, **kwargs: Any
    ) -> None:
        self.feat_channels = feat_channels
        self.norm_cfg = norm_cfg or dict(type="BN", momentum=0.03, eps=0.001)
        self.act_cfg = act_cfg or dict(type="MetaACON")
        super().__init__(**kwargs)

    def _init_layers(self) -> None:
        shape = (self.feat_channels, self.num_base_priors, self.num_classes)
        self.levels = nn.ModuleList(DecoupledLevel(c, *shape, self.norm_cfg, self.act_cfg) for c in self.in_channels)

    @torch.no_grad()
    def init_weights(self) -> None:
        """Set YOLOv5's prior biases: about 8 objects in a 640 px image, and equally likely classes."""
        BaseModule.init_weights(self)
        level: Any
        for level, stride in zip(self.levels, self.featmap_strides, strict=True):
            level.obj.bias.fill_(math.log(8 / (640 / stride) ** 2))
            level.cls.bias.fill_(math.log(0.6 / (self.num_classes - 0.999999)))

    def forward(self, x: tuple[Tensor, ...]) -> tuple[list[Tensor], ...]:
        """Return the class, box and objectness logits of each level, with channels grouped by anchor."""
        return multi_apply(nn.Module.__call__, self.levels, x)

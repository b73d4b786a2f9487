"""YOLOv8's head module with fewer hidden channels."""

from typing import Any

from mmcv.cnn import ConvModule
from mmengine.registry import MODELS
from torch import nn

from .small_box_init import SmallStartYOLOv8HeadModule


@MODELS.register_module()
class NarrowYOLOv8HeadModule(SmallStartYOLOv8HeadModule):
    """Each branch has ``hidden_channels``, a number for each level. YOLOv8's box branch has at least 64."""

    def __init__(self, hidden_channels: list[int], **options: Any) -> None:
        super().__init__(**options)
        settings = dict(kernel_size=3, padding=1, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
        for branches in (self.cls_preds, self.reg_preds):
            for branch, in_channels, width in zip(branches, self.in_channels, hidden_channels, strict=True):
                branch[0] = ConvModule(in_channels, width, **settings)
                branch[1] = ConvModule(width, width, **settings)
                branch[2] = nn.Conv2d(width, branch[2].out_channels, 1)

"""AC-YOLO's neck."""

from collections.abc import Sequence
from typing import Any

from mmengine.registry import MODELS
from mmyolo.models.necks import YOLOv5PAFPN
from torch import nn

from ..layers.awdmsm import build_attention_blocks


@MODELS.register_module()
class ACPAFPN(YOLOv5PAFPN):
    """AC-YOLO's neck: YOLOv5's, with AWDMSM in the C3 that makes each of ``awdmsm_levels`` (0 is P3, 2 is P5)."""

    def __init__(self, in_channels: list[int], awdmsm_levels: Sequence[int] = (2,), **kwargs: Any) -> None:
        super().__init__(in_channels, **kwargs)
        output_blocks: list[nn.Module] = [self.top_down_layers[-1], *self.bottom_up_layers]
        if not set(awdmsm_levels) <= set(range(len(output_blocks))):
            raise ValueError(f"awdmsm_levels must be between 0 and {len(output_blocks) - 1}, got {awdmsm_levels}")
        for level in awdmsm_levels:
            c3 = output_blocks[level]
            c3.blocks = build_attention_blocks(c3, residual=True, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

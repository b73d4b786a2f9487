"""AC-YOLO's backbone."""

from typing import Any

from mmengine.registry import MODELS
from mmyolo.models.backbones import YOLOv5CSPDarknet
from torch import nn

from ..layers.attn_c3 import AttnC3
from ..layers.awdmsm import build_attention_blocks
from ..layers.cbam import IdentityInitCBAM


@MODELS.register_module()
class ACDarknet(YOLOv5CSPDarknet):
    """AC-YOLO's backbone: YOLOv5's, with AWDMSM in the last C3 and CBAM on every stage after the first."""

    def __init__(self, awdmsm: bool = True, attn_c3: bool = True, **kwargs: Any) -> None:
        self.awdmsm, self.attn_c3 = awdmsm, attn_c3
        super().__init__(**kwargs)

    def init_weights(self) -> None:
        """Initialize as YOLOv5 does, except for the gates."""
        super().init_weights()
        for module in self.modules() if self.init_cfg is None else ():
            if isinstance(module, IdentityInitCBAM):
                module.reset_gates()

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        """Build YOLOv5's stage, with AC-YOLO's blocks in its C3."""
        downsample, c3, *sppf = super().build_stage_layer(stage_idx, setting)
        width, conv = downsample.out_channels, dict(norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
        if sppf:
            if self.awdmsm:
                c3.blocks = build_attention_blocks(c3, residual=False, **conv)
            return [downsample, c3, *sppf, IdentityInitCBAM(width)] if self.attn_c3 else [downsample, c3, *sppf]
        if self.attn_c3 and stage_idx > 0:
            c3 = AttnC3(width, width, num_blocks=len(c3.blocks), add_identity=c3.blocks[0].add_identity, **conv)
        return [downsample, c3]

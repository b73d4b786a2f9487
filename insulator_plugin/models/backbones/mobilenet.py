"""The MobileNet backbones of the DSMH paper's baselines."""

from typing import Any

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

# timm's name, and the stages that end strides 8, 16 and 32.
VERSIONS = {
    1: ("mobilenetv1_100", (2, 3, 4)),
    2: ("mobilenetv2_100", (2, 4, 6)),
    3: ("mobilenetv3_large_100", (2, 4, 5)),
}


@MODELS.register_module()
class MobileNetFeatures(BaseModule):
    """timm's MobileNet V1, V2 or V3-Large, without the wide 1x1 that comes before its classifier."""

    def __init__(self, version: int, init_cfg: dict | None = None) -> None:
        import timm  # slow to import

        super().__init__(init_cfg)
        name, self.out_indices = VERSIONS[version]
        net: Any = timm.create_model(name)
        self.conv_stem, self.bn1, self.blocks = net.conv_stem, net.bn1, net.blocks[: self.out_indices[-1] + 1]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps at strides 8, 16 and 32 for (B, 3, H, W) images."""
        x, outputs = self.bn1(self.conv_stem(x)), []
        for stage in self.blocks:
            outputs.append(x := stage(x))
        return tuple(outputs[index] for index in self.out_indices)

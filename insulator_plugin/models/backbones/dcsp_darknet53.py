"""DSMH-YOLOv4's backbone. Despite its name, the paper's parameter counts show it to be plain DenseNet-121."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor
from torchvision.models import densenet121


@MODELS.register_module()
class DCSPDarknet53(BaseModule):
    """Outputs 2 to 5 have stride 2^i and 128, 256, 512 and 1024 channels."""

    def __init__(self, out_indices: Sequence[int] = (3, 4, 5), init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        if not set(out_indices) <= {2, 3, 4, 5}:
            raise ValueError(f"out_indices must be between 2 and 5, got {out_indices}")
        self.out_indices = out_indices
        self.features = densenet121().features

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps at ``out_indices`` for (B, 3, H, W) images."""
        outputs = []
        for name, layer in self.features.named_children():
            if name.startswith("transition"):  # the output is taken after its 1x1 and before its pool
                outputs.append(layer.conv(layer.relu(layer.norm(x))))
                x = layer.pool(outputs[-1])
            else:
                x = layer(x)
        outputs.append(x.relu())
        return tuple(outputs[index - 2] for index in self.out_indices)

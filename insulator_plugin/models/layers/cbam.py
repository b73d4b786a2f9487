"""CBAM (Woo et al., 2018), as AC-YOLO uses it."""

from mmyolo.models.plugins import CBAM
from torch import Tensor, nn

INITIAL_GATE_LOGIT = 3.0  # a gate of 0.95


class GlobalMaxPool(nn.Module):
    """``AdaptiveMaxPool2d(1)``, whose CUDA kernel scans each channel in one thread."""

    def forward(self, x: Tensor) -> Tensor:
        """Reduce (B, C, H, W) to (B, C, 1, 1)."""
        return x.amax((2, 3), keepdim=True)


class IdentityInitCBAM(CBAM):
    """MMYOLO's CBAM, initialized close to the identity for every input.

    Random gates saturate in the first steps. Gates of 0.5 scale the features by a quarter, and the neck concatenates
    them with features that are not scaled.
    """

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels)
        self.channel_attention.max_pool = GlobalMaxPool()
        self.reset_gates()

    def reset_gates(self) -> None:
        """Zero the weights of each gate's last layer, and set its logit by the bias."""
        channel_conv, spatial_conv = self.channel_attention.fc[-1].conv, self.spatial_attention.conv.conv
        nn.init.zeros_(channel_conv.weight)
        nn.init.zeros_(spatial_conv.weight)
        nn.init.constant_(channel_conv.bias, INITIAL_GATE_LOGIT / 2)  # added for the mean and for the maximum
        nn.init.constant_(spatial_conv.bias, INITIAL_GATE_LOGIT)

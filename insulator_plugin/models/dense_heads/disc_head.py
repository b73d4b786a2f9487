"""A YOLOv8 head that also locates every disc of a string."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmengine.dist import get_world_size
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from insulator_inspect.structures.discs import DISC_MAP_STRIDE, LOGIT_CHANNEL_COUNT, DiscChannel

from .static_yolov8 import StaticYOLOv8Head

INITIAL_PROB = 0.02
RARE_FLAG_WEIGHT = 3.0  # of a position that is missing or an end, relative to the others
MIN_HEAT_PER_IMAGE = 8.0  # keeps a batch with few discs from getting a large gradient


def compute_disc_loss(disc_map: Tensor, targets: Tensor) -> Tensor:
    """Return the loss of a (B, C, H, W) disc map for each unit of target heat. It is 0 where nothing is labeled.

    Args:
        disc_map: The output of ``DiscYOLOv8Head.disc_branch``.
        targets: (B, C + 1, H, W) from ``encode_disc_targets``. The last channel weights each cell.
    """
    sizes = [LOGIT_CHANNEL_COUNT, len(DiscChannel) - LOGIT_CHANNEL_COUNT]
    logits, geometry = disc_map.float().split(sizes, 1)
    probabilities, target_geometry, is_labeled = targets.split([*sizes, 1], 1)
    heat, flags = probabilities[:, :1], probabilities[:, 1:]
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, probabilities, reduction="none")
    position_loss = cross_entropy[:, :1] * (logits[:, :1].sigmoid() - heat).square()  # quality focal loss
    flag_loss = (cross_entropy[:, 1:] * (1 + (RARE_FLAG_WEIGHT - 1) * flags)).sum(1, keepdim=True)
    geometry_loss = functional.smooth_l1_loss(geometry, target_geometry, reduction="none", beta=0.1)
    losses = 2 * position_loss + heat * (flag_loss + 0.5 * geometry_loss.sum(1, keepdim=True))
    return (losses * is_labeled).sum() / (heat * is_labeled).sum().clamp(min=MIN_HEAT_PER_IMAGE * len(heat))


@MODELS.register_module()
class DiscYOLOv8Head(StaticYOLOv8Head):
    """``StaticYOLOv8Head`` with ``disc_branch``, which maps the finest level to a disc map at stride 4.

    Its users call the branch themselves, so ``forward`` and ``predict`` are the parent's.

    Args:
        disc_channels: The hidden channels of the branch.
        has_discs: Whether there is a branch. The train command derives it from the data and the initial weights.
        disc_loss_weight: The weight of ``loss_discs`` for each image.
        options: Arguments of ``YOLOv8Head``.
    """

    def __init__(self, disc_channels: int, has_discs: bool, disc_loss_weight: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.disc_loss_weight = disc_loss_weight
        self.disc_branch = self._build_disc_branch(disc_channels) if has_discs else None

    def _build_disc_branch(self, width: int) -> nn.Sequential:
        head_module, upscale = self.head_module, self.featmap_strides[0] // DISC_MAP_STRIDE
        settings = dict(kernel_size=3, padding=1, norm_cfg=head_module.norm_cfg, act_cfg=head_module.act_cfg)
        output: Any = nn.Conv2d(width, len(DiscChannel) * upscale**2, 1)
        output.bias.data.zero_()[: LOGIT_CHANNEL_COUNT * upscale**2] = math.log(INITIAL_PROB / (1 - INITIAL_PROB))
        hidden = ConvModule(head_module.in_channels[0], width, **settings), ConvModule(width, width, **settings)
        return nn.Sequential(*hidden, output, nn.PixelShuffle(upscale))

    def loss(self, x: Sequence[Tensor], batch_data_samples: list | dict) -> dict[str, Tensor]:
        """Add ``loss_discs`` to the box losses of a stacked batch that has ``disc_targets``."""
        losses = super().loss(x, batch_data_samples)
        if self.disc_branch and isinstance(batch_data_samples, dict) and "disc_targets" in batch_data_samples:
            disc_map = self.disc_branch(x[0])
            with torch.autocast(disc_map.device.type, enabled=False):
                loss = compute_disc_loss(disc_map, batch_data_samples["disc_targets"])
            losses["loss_discs"] = self.disc_loss_weight * len(disc_map) * get_world_size() * loss
        return losses

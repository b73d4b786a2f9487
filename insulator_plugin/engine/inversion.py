"""Model inversion: noise that is optimized until a detector finds its classes in it, in place of training images."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..models.dense_heads.targets import flatten_levels

IMAGE_COUNT = 48
IMAGE_SIDE_PX = 96
GRID_SIDES = (6, 24, 48)  # an image is a sum of upsampled grids, which keeps it smoother than adversarial noise
MAX_INPUT_VALUE = 2.2  # about that of a white pixel, after normalization by ImageNet's statistics
MAX_SHIFT_PX = 8
TARGET_SCORE = 0.7
TOP_CELL_COUNT = 3


def augment_images(images: Tensor) -> Tensor:
    """Shift, rotate and mirror (B, 3, S, S) images at random, all alike."""
    shifts = torch.randint(-MAX_SHIFT_PX, MAX_SHIFT_PX, (2,)).tolist()
    images = images.roll(shifts, (2, 3)).rot90(int(torch.randint(4, ())), (2, 3))
    return images.flip(3) if torch.rand(()) < 0.5 else images


def _render_images(grids: Sequence[Tensor]) -> Tensor:
    total = torch.stack([functional.interpolate(grid, IMAGE_SIDE_PX, mode="bilinear") for grid in grids]).sum(0)
    return MAX_INPUT_VALUE * (total / MAX_INPUT_VALUE).tanh()


def invert_detector(detector: Any, labels: Sequence[int], step_count: int) -> Tensor:
    """Return (IMAGE_COUNT, 3, S, S) normalized inputs, in each of which ``detector`` finds one of ``labels``.

    Args:
        detector: A frozen YOLOv8-style detector in eval mode.
        labels: The class indices, which take turns.
        step_count: The number of gradient steps.
    """
    device = detector.data_preprocessor.device
    image_labels = [labels[index % len(labels)] for index in range(IMAGE_COUNT)]
    grids = [(0.3 * torch.randn(IMAGE_COUNT, 3, side, side)).to(device).requires_grad_() for side in GRID_SIDES]
    optimizer = torch.optim.Adam(grids, lr=0.15, betas=(0.5, 0.9))
    for _ in range(step_count):
        features = detector.extract_feat(augment_images(_render_images(grids)))
        logits = flatten_levels(detector.bbox_head(features)[0])[range(IMAGE_COUNT), :, image_labels]
        top_logits = logits.topk(TOP_CELL_COUNT).values
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(top_logits, torch.full_like(top_logits, TARGET_SCORE)).backward()
        optimizer.step()
    return _render_images(grids).detach()

"""Parameter and FLOP counts."""

import torch
from mmdet.structures import DetDataSample
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def count_parameters(model: nn.Module) -> int:
    """Return the number of elements in the model's parameters."""
    return sum(parameter.numel() for parameter in model.parameters())


@torch.no_grad()
def count_flops(model: nn.Module, image_size: int) -> int:
    """Count twice the multiply-adds of convolutions, linear layers and attention, for one square input."""
    divisor = getattr(getattr(model, "data_preprocessor", None), "pad_size_divisor", 1)
    image_size += -image_size % divisor
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), (image_size, image_size))
    inputs = torch.rand(1, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    # The counter has no formula for the fused CPU attention kernel. The math backend uses plain matrix products.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(inputs.to(next(model.parameters()).device), [DetDataSample(metainfo=shapes)], mode="tensor")
    return counter.get_total_flops()

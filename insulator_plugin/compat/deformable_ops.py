"""The deformable convolutions of ``mmcv._ext``, by torchvision, with the signatures of mmcv's C++ functions."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import deform_conv2d

_V1_OPTIONS = (("dH", "dW"), ("padH", "padW"), ("dilationH", "dilationW"))
_V2_OPTIONS = (("stride_h", "stride_w"), ("pad_h", "pad_w"), ("dilation_h", "dilation_w"))


def _convolve(options: Mapping[str, Any], x: Tensor, offset: Tensor, weight: Tensor, *extras: Tensor) -> Tensor:
    """Convolve in fp32. ``extras`` are the mask and the bias of a modulated convolution."""
    stride, padding, dilation = ((options[h], options[w]) for h, w in (_V2_OPTIONS if extras else _V1_OPTIONS))
    mask, bias = extras[0].float() if extras else None, extras[1].float() if options.get("with_bias") else None
    return deform_conv2d(x.float(), offset.float(), weight.float(), bias, stride, padding, dilation, mask)


def _write_gradients(
    options: Mapping[str, Any], inputs: Sequence[Tensor], grad_output: Tensor, gradients: Sequence[Tensor | None]
) -> None:
    """Write the gradient of each of ``_convolve``'s ``inputs`` into its entry of ``gradients``, unless that is None."""
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        _convolve(options, *leaves).backward(grad_output.float())
    for leaf, gradient in zip(leaves, gradients, strict=True):
        if gradient is not None and leaf.grad is not None:
            gradient.copy_(leaf.grad)


def deform_conv_forward(x: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **options: Any) -> None:
    """Write the convolution into ``output``."""
    output.copy_(_convolve(options, x, offset, weight))


def deform_conv_backward_input(x: Tensor, offset: Tensor, grad_output: Tensor, *others: Tensor, **options: Any) -> None:
    """Write the gradients of ``x`` and ``offset``."""
    grad_input, grad_offset, weight, _ = others
    _write_gradients(options, (x, offset, weight), grad_output, (grad_input, grad_offset, None))


def deform_conv_backward_parameters(
    x: Tensor, offset: Tensor, grad_output: Tensor, grad_weight: Tensor, *_: Tensor, **options: Any
) -> None:
    """Write the gradient of the weight. The output is linear in the weight, so it can be taken at zero."""
    _write_gradients(options, (x, offset, torch.zeros_like(grad_weight)), grad_output, (None, None, grad_weight))


def modulated_deform_conv_forward(x: Tensor, weight: Tensor, bias: Tensor, *others: Tensor, **options: Any) -> None:
    """Write the convolution into the output among ``others``."""
    _, offset, mask, output, _ = others
    output.copy_(_convolve(options, x, offset, weight, mask, bias))


def modulated_deform_conv_backward(x: Tensor, weight: Tensor, bias: Tensor, *others: Tensor, **options: Any) -> None:
    """Write the gradient of every input."""
    _, offset, mask, _, grad_input, grad_weight, grad_bias, grad_offset, grad_mask, grad_output = others
    gradients = grad_input, grad_offset, grad_weight, grad_mask, grad_bias
    _write_gradients(options, (x, offset, weight, mask, bias), grad_output, gradients)

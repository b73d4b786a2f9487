"""Convolutions for training on a CPU, where oneDNN's own backward pass is slow or wrong."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional, grad

FAST_COLUMNS = 3  # oneDNN has a vectorized weight gradient only for depthwise kernels up to this wide
MIN_IM2COL_CHANNELS = 64  # with fewer output channels, copying the patches costs more than the product saves
IM2COL_PATCH_COUNT = 2048  # patches in one matrix product, so that they stay in the cache


class _DepthwiseFunction(torch.autograd.Function):
    """A depthwise convolution whose backward pass uses only the kernel shapes that oneDNN vectorizes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        (x, weight), stride = (saved.to(output_grad.dtype) for saved in ctx.saved_tensors), ctx.stride  # for autocast
        channels, _, size, _ = weight.shape
        dilated_grad = output_grad
        if stride > 1:
            dilated_grad = torch.zeros_like(x)
            dilated_grad[..., ::stride, ::stride] = output_grad
        x_grad = functional.conv2d(dilated_grad, weight.flip(2, 3), padding=size // 2, groups=channels)

        padded, weight_grad = functional.pad(x, [size // 2] * 4), torch.empty_like(weight)
        for column in range(0, size - 1, FAST_COLUMNS - 1):
            weight_grad[..., column : column + FAST_COLUMNS] = grad.conv2d_weight(
                padded[..., column : column + x.shape[-1] + FAST_COLUMNS - 1],
                (channels, 1, size, FAST_COLUMNS),
                output_grad,
                stride,
                groups=channels,
            )
        return x_grad, weight_grad, None


class _DepthwiseConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or not self.training:
            return super().forward(x)
        y = _DepthwiseFunction.apply(x, self.weight, self.stride[0])
        return y if self.bias is None else y + self.bias.to(y.dtype)[:, None, None]


class _Im2colFunction(torch.autograd.Function):
    """A 3 x 3 convolution whose weight gradient is a sum of matrix products over strips of its input's patches."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return functional.conv2d(x, weight, None, stride, 1)

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        (x, weight), stride = ctx.saved_tensors, ctx.stride
        x_grad = torch.ops.aten.convolution_backward(
            output_grad, x, weight, None, [stride] * 2, [1, 1], [1, 1], False, [0, 0], 1, [True, False, False]
        )[0]

        padded = functional.pad(x.movedim(1, 3), (0, 0, 1, 1, 1, 1))
        patches = padded.unfold(1, 3, stride).unfold(2, 3, stride).movedim(3, 5)  # (B, H, W, 3, 3, C), a view
        cell_grads, weight_grad = output_grad.movedim(1, 3), weight.new_zeros(len(weight), weight[0].numel())
        batch_size, height, width, _ = cell_grads.shape
        images_per_strip = max(IM2COL_PATCH_COUNT // (height * width), 1)
        rows_per_strip = max(IM2COL_PATCH_COUNT // width, 1)
        for image_index, row_index in product(range(0, batch_size, images_per_strip), range(0, height, rows_per_strip)):
            strip = slice(image_index, image_index + images_per_strip), slice(row_index, row_index + rows_per_strip)
            weight_grad.addmm_(cell_grads[strip].flatten(0, 2).T, patches[strip].reshape(-1, weight_grad.shape[1]))
        return x_grad, weight_grad.unflatten(1, (3, 3, -1)).movedim(3, 1), None


class _StridedConv(nn.Conv2d):
    """Runs in fp32 on a feature map of width 1, for which oneDNN's bf16 gradient is wrong."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or not self.training or x.shape[-1] > 1:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class _SubsampledConv(nn.Conv2d):
    """A strided 1 x 1 convolution, as in YOLOv6's stem. With few channels, oneDNN's gradient corrupts the heap."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or not self.training:
            return super().forward(x)
        subsampled = x[..., :: self.stride[0], :: self.stride[1]].contiguous(memory_format=torch.channels_last)
        return functional.conv2d(subsampled, self.weight, self.bias, groups=self.groups)


class _Im2colConv(_StridedConv):
    """For AVX2, where oneDNN's channels-last weight gradient has about half the throughput of its forward pass."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or not self.training or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        return _Im2colFunction.apply(x, self.weight, self.stride[0])


def replace_convolutions(model: nn.Module) -> None:
    """Give the affected ``nn.Conv2d`` layers of ``model`` a subclass. Their parameters and names do not change."""
    for conv in (module for module in model.modules() if type(module) is nn.Conv2d):
        size, stride = conv.kernel_size[0], conv.stride[0]
        is_depthwise = conv.groups == conv.in_channels == conv.out_channels > 1
        shape = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.padding_mode
        is_plain = size % 2 and shape == ((size, size), (stride, stride), (size // 2, size // 2), (1, 1), "zeros")
        supports_im2col = is_plain and size == 3 and conv.groups == 1 and conv.bias is None
        is_im2col_faster = (
            conv.out_channels >= MIN_IM2COL_CHANNELS and torch.backends.cpu.get_cpu_capability() == "AVX2"
        )
        if is_depthwise and is_plain and size >= FAST_COLUMNS and (size > FAST_COLUMNS or stride > 1):
            conv.__class__ = _DepthwiseConv
        elif supports_im2col and is_im2col_faster:
            conv.__class__ = _Im2colConv
        elif is_plain and size == 1 and stride > 1:
            conv.__class__ = _SubsampledConv
        elif stride > 1:
            conv.__class__ = _StridedConv

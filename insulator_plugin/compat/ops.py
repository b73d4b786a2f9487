"""A substitute for ``mmcv._ext``, in which torch implements NMS, RoIAlign, focal loss and deformable attention.

The signatures are those of mmcv's C++ functions, which write their results into a tensor that the caller owns.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import torch
from torch import Tensor
from torchvision import ops

_DEFORMABLE_OPS = "insulator_plugin.compat.deformable_ops"


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices of the (N, 4) xyxy ``boxes`` that greedy NMS keeps, in descending score order."""
    boxes = boxes.float()
    return ops.nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    """Pool (B, C, H, W) ``features`` in (K, 5) ``rois`` of batch index and xyxy pixels into ``output``."""
    if pool_mode != 1:
        _raise_missing_op("roi_align with pool_mode='max'")
    size = (aligned_height, aligned_width)
    output.copy_(ops.roi_align(features.float(), rois.float(), size, spatial_scale, sampling_ratio, aligned))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    """Write the gradient with respect to the features into the (B, C, H, W) ``grad_input``."""
    # RoIAlign is linear in the features, so its gradient can be taken at zero.
    with torch.enable_grad():
        features = torch.zeros_like(grad_input, dtype=torch.float32, requires_grad=True)
        output = torch.empty_like(grad_output)
        roi_align_forward(features, rois, output, argmax_y, argmax_x, **options)
        grad_input.copy_(torch.autograd.grad(output, features, grad_output)[0])


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """Write the (N, C) losses of ``logits`` into ``output``. In the (N,) ``labels``, C is the background."""
    if weight.numel():
        _raise_missing_op("sigmoid_focal_loss with class weights")
    targets = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    output.copy_(ops.sigmoid_focal_loss(logits.float(), targets.float(), alpha, gamma))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Write the gradient of the summed loss with respect to the (N, C) ``logits`` into ``grad_input``."""
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        loss = torch.empty_like(logits)
        sigmoid_focal_loss_forward(logits, labels, weight, loss, gamma, alpha)
        grad_input.copy_(torch.autograd.grad(loss.sum(), logits)[0])


def ms_deform_attn_forward(
    value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    """Return (B, queries, channels) by mmcv's own PyTorch version, which mmcv itself uses only on a CPU."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch  # it imports this module

    return multi_scale_deformable_attn_pytorch(value, spatial_shapes, locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *grad_inputs: Tensor,
    im2col_step: int,
) -> None:
    """Write the gradients with respect to ``value``, ``locations`` and ``weights`` into ``grad_inputs``."""
    with torch.enable_grad():
        value, locations, weights = (tensor.detach().requires_grad_() for tensor in (value, locations, weights))
        output = ms_deform_attn_forward(value, spatial_shapes, level_starts, locations, weights, im2col_step)
        gradients = torch.autograd.grad(output, (value, locations, weights), grad_output.to(output.dtype))
    for grad_input, gradient in zip(grad_inputs, gradients, strict=True):
        grad_input.copy_(gradient)


def _raise_missing_op(op: str) -> NoReturn:
    raise NotImplementedError(f"The mmcv op {op} needs compiled mmcv, and this environment has mmcv-lite.")


def __getattr__(name: str) -> Callable[..., NoReturn]:
    """Return a deformable convolution, or a function that raises when called. mmcv looks up every op on import."""
    if name.startswith("__"):
        raise AttributeError(name)
    if "deform_conv_" in name:  # imported on the call, since importing the plugin imports this module
        return lambda *args, **kwargs: getattr(import_module(_DEFORMABLE_OPS), name)(*args, **kwargs)
    return lambda *args, **kwargs: _raise_missing_op(name)

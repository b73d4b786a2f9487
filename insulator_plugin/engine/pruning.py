"""Initializes a narrower detector from a trained one, by channel selection and least squares, without gradients."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn import functional

from ..models.backbones.slim_convnext import AnnealedBatchNorm, set_rms_exponent
from ..models.dense_heads.targets import flatten_cells

MAX_CELLS = 30_000  # rows of each regression
NORMALIZED_WEIGHT_STD = 0.06  # before a batch norm, the scale of the weights only sets the effective learning rate
RIDGE = 1e-3  # relative to the variance of each input


def _compute_moments(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the regularized (..., I, I) Gram matrix of centered (..., N, I) inputs, and its (..., I, O) right side."""
    centered = inputs - inputs.mean(-2, keepdim=True)
    gram = (centered.mT @ centered).double()
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    diagonal += RIDGE * (diagonal + 0.01 * diagonal.mean(-1, keepdim=True)) + 1e-9
    return gram, (centered.mT @ targets).double()


def select_channels(activations: Tensor, targets: Tensor, count: int) -> Tensor:
    """Return the indices of the ``count`` columns of (N, C) ``activations`` that best predict (N, O) ``targets``.

    This is backward elimination: each step drops the column whose removal adds the least squared error.
    """
    gram, right_side = _compute_moments(activations, targets)
    inverse = gram.inverse()
    coefficients, is_kept = inverse @ right_side, torch.ones(len(gram), dtype=torch.bool)
    for _ in range(len(gram) - count):
        index = (coefficients.square().sum(1) / inverse.diagonal()).masked_fill(~is_kept, torch.inf).argmin()
        column = inverse[:, index] / inverse[index, index]
        coefficients.addr_(column, -coefficients[index])
        inverse.addr_(column, -inverse[index])
        is_kept[index] = False
    return is_kept.nonzero()[:, 0]


def fit_convolution(conv: Any, inputs: Tensor, targets: Tensor) -> None:
    """Set the weights of ``conv`` to those that map (B, C, H, W) ``inputs`` closest to its (B, O, h, w) ``targets``."""
    images = slice(None, None, max(targets[:, 0].numel() // MAX_CELLS, 1))
    patches = functional.unfold(inputs[images], conv.kernel_size, padding=conv.padding, stride=conv.stride)
    rows = patches.mT.flatten(0, 1).unflatten(1, (conv.groups, -1)).transpose(0, 1)
    expected = flatten_cells(targets[images]).unflatten(1, (conv.groups, -1)).transpose(0, 1)
    weights = torch.linalg.solve(*_compute_moments(rows, expected)).float()
    conv.weight.copy_(weights.mT.reshape(conv.weight.shape))
    if conv.bias is not None:
        conv.bias.copy_((expected.mean(1, keepdim=True) - rows.mean(1, keepdim=True) @ weights).flatten())


def _run_with_hooks(detector: Any, inputs: Tensor, register: Callable[[str, nn.Module], Any]) -> None:
    with ExitStack() as stack:
        for name, module in detector.named_modules():
            if handle := register(name, module):
                stack.enter_context(handle)
        detector.bbox_head(features := detector.extract_feat(inputs))
        if disc_branch := getattr(detector.bbox_head, "disc_branch", None):
            disc_branch(features[0])


class _Pruner:
    """Fits each layer of the student as the forward pass reaches it, so that it corrects the errors before it."""

    def __init__(self, teacher: Any, inputs: Tensor) -> None:
        self.outputs: dict[str, Tensor] = {}  # of the teacher's layers
        _run_with_hooks(teacher, inputs, self._register_recorder)

    def _register_recorder(self, name: str, module: nn.Module) -> Any:
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d | nn.LayerNorm) or hasattr(module, "conv_dw"):
            return module.register_forward_hook(lambda _, __, output: self.outputs.update({name: output.clone()}))
        return None

    def _select_outputs(self, preactivations: Tensor, consumer_outputs: Tensor, count: int) -> Tensor:
        if count == preactivations.shape[1]:
            return preactivations
        rows, targets = flatten_cells(preactivations).relu(), flatten_cells(consumer_outputs)
        step = max(len(rows) // MAX_CELLS, 1) | 1
        return preactivations[:, select_channels(rows[::step], targets[::step], count)]

    def _fit_block(self, name: str, block: Any, arguments: tuple[Tensor]) -> None:
        (inputs,), mlp = arguments, block.mlp
        fit_convolution(block.conv_dw, inputs, self.outputs[f"{name}.conv_dw"])
        normalized, residual = block.norm(block.conv_dw(inputs)), self.outputs[name] - inputs
        hidden = self._select_outputs(self.outputs[f"{name}.mlp.fc1"], residual, mlp.fc1.out_channels)
        fit_convolution(mlp.fc1, normalized, hidden)
        fit_convolution(mlp.fc2, mlp.fc1(normalized).relu(), residual)

    def _fit_conv_module(self, name: str, module: Any, arguments: tuple[Tensor]) -> None:
        targets = self.outputs[f"{name}.bn"]
        if module.out_channels < targets.shape[1]:  # in a branch of the head, whose last layer consumes it
            targets = self._select_outputs(targets, self.outputs[f"{name[:-1]}2"], module.out_channels)
        fit_convolution(module.conv, arguments[0], targets)
        module.conv.weight *= NORMALIZED_WEIGHT_STD / module.conv.weight.std()
        self.outputs[f"{name}.bn"] = targets

    def _fit_batch_norm(self, name: str, norm: Any, arguments: tuple[Tensor]) -> None:
        feature_map = norm.divide_by_rms(arguments[0]) if isinstance(norm, AnnealedBatchNorm) else arguments[0]
        inputs, targets = flatten_cells(feature_map), flatten_cells(self.outputs[name])
        norm.running_var, norm.running_mean = torch.var_mean(inputs, 0)
        norm.weight.copy_(((inputs - norm.running_mean) * targets).mean(0) / (norm.running_var + norm.eps).sqrt())
        norm.bias.copy_(targets.mean(0))

    def register_fitter(self, name: str, module: nn.Module) -> Any:
        """Return the handle of a hook that fits ``module``, or None if it has no weights or its parent fits them."""
        if hasattr(module, "conv_dw"):
            return module.register_forward_pre_hook(partial(self._fit_block, name))
        if isinstance(module, ConvModule):
            return module.register_forward_pre_hook(partial(self._fit_conv_module, name))
        if isinstance(module, nn.BatchNorm2d):
            return module.register_forward_pre_hook(partial(self._fit_batch_norm, name))
        if isinstance(module, nn.Conv2d) and not name.endswith((".conv", ".conv_dw", ".fc1", ".fc2")):
            return module.register_forward_pre_hook(
                lambda conv, args: fit_convolution(conv, args[0], self.outputs[name])
            )
        return None


@torch.no_grad()
def initialize_from_teacher(student: Any, teacher: Any, inputs: Tensor) -> None:
    """Fit the weights of ``student``, a ``SlimConvNeXt`` detector, to the activations of the ConvNeXt ``teacher``.

    Args:
        student: Its layers have the names of the teacher's, and no more channels. It is left in eval mode, and
            with the ``rms_exponent`` of 1 at which ``NormAnnealingHook`` starts.
        teacher: A trained detector.
        inputs: (B, 3, H, W) preprocessed training images.
    """
    for name, module in student.named_modules():
        if isinstance(module, nn.LayerNorm):
            module.load_state_dict(teacher.get_submodule(name).state_dict())
    set_rms_exponent(student, 1)
    _run_with_hooks(student.eval(), inputs, _Pruner(teacher.eval(), inputs).register_fitter)

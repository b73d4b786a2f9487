"""Memory layout and mixed precision: bf16 where the hardware has it, or fp16 on older GPUs. Losses stay in fp32."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmcv.ops import MultiScaleDeformableAttention
from mmdet.models.dense_heads import DeformableDETRHead
from mmdet.models.roi_heads import BBoxHead
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from mmengine.utils import apply_to
from torch import nn

from insulator_inspect.utils.errors import InputError

from ..compat.device import resolve_device
from ..compat.onednn import replace_convolutions

OPTIM_WRAPPER_TYPES = {"fp32": "OptimWrapper", "bf16": "Bf16OptimWrapper", "fp16": "AmpOptimWrapper"}


def cpu_has_bf16() -> bool:
    """Return whether the CPU has bf16 instructions. oneDNN emulates them elsewhere, more slowly than fp32."""
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()


def choose_precision(requested: str) -> str:
    """Resolve the ``precision`` setting. ``amp`` is ``auto``, except that it never gives fp32."""
    device_type = resolve_device().type
    if requested in ("auto", "amp"):
        if device_type == "cuda":  # torch.cuda.is_bf16_supported also counts slow emulation, before Ampere
            return "bf16" if torch.cuda.get_device_capability() >= (8, 0) else "fp16"
        return "bf16" if requested == "amp" or (device_type == "cpu" and cpu_has_bf16()) else "fp32"
    if requested not in OPTIM_WRAPPER_TYPES or (requested == "fp16" and device_type != "cuda"):
        raise InputError(f"precision={requested}: expected auto, amp, fp32, bf16 or, on CUDA, fp16")
    return requested


@OPTIM_WRAPPERS.register_module()
class Bf16OptimWrapper(OptimWrapper):
    """bf16 has fp32's range, so it needs none of the loss scaling that ties ``AmpOptimWrapper`` to a GPU."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        """Run the forward pass under autocast."""
        with super().optim_context(model), torch.autocast(next(model.parameters()).device.type, torch.bfloat16):
            yield


def _to_fp32(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    return apply_to(outputs, torch.is_tensor, torch.Tensor.float)


def _to_channels_last(module: nn.Module, inputs: tuple) -> torch.Tensor:
    return inputs[0].contiguous(memory_format=torch.channels_last)


def _list_deformable_detr_layers(module: nn.Module) -> list[nn.Module]:
    """Return the layers of DINO and its relatives whose outputs set the precision of a loss or of coordinates."""
    if isinstance(module, DeformableDETRHead):  # the detector calls these itself, for the encoder's loss
        return [*module.cls_branches, *module.reg_branches]
    return [module.value_proj] if isinstance(module, MultiScaleDeformableAttention) else []


def optimize_model(model: nn.Module) -> nn.Module:
    """Convert ``model`` in place to channels-last, with fp32 head outputs and the oneDNN workarounds.

    Autocast lowers only convolutions and matrix products, so a loss whose inputs are fp32 stays fp32.
    """
    for module in model.modules():
        if hasattr(module, "loss_by_feat") or isinstance(module, BBoxHead):
            module.register_forward_hook(_to_fp32)
        for layer in _list_deformable_detr_layers(module):
            layer.register_forward_hook(_to_fp32)
    replace_convolutions(model)
    model.get_submodule("backbone").register_forward_pre_hook(_to_channels_last)
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def disable_malloc_trim() -> None:
    """Stop glibc from unmapping freed tensors, whose pages every step would otherwise fault in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)

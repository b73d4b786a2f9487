"""The choice of a device. MMEngine makes its own once, on import, and prefers MPS to the CPU."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import torch
from mmengine.device import utils as mmengine_device

from insulator_inspect.utils.errors import InputError

_selected_device: ContextVar[torch.device | None] = ContextVar("selected_device", default=None)


def resolve_device(name: str | torch.device | None = None) -> torch.device:
    """Return the device ``name``. None and ``auto`` give that of an enclosing ``use_device``, else CUDA, else the CPU.

    Raises:
        InputError: ``name`` is not a supported device, or this machine lacks it.
    """
    if name is None or name == "auto":
        return _selected_device.get() or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps(:0)?|cuda(:(0|[1-9]\d?))?", str(name)):
        raise InputError(f"--device must be auto, cpu, cuda, cuda:N or mps, got '{name}'")
    device = torch.device(name)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError(f"--device {name}: torch finds no MPS device, which needs a Mac with Apple silicon")
    if device.type == "cuda" and (device.index or 0) >= (gpu_count := torch.cuda.device_count()):
        raise InputError(f"--device {name}: torch finds {gpu_count} CUDA devices")
    return device


def is_cuda_selected() -> bool:
    """Return whether work runs on CUDA. A GPU may be present and not selected."""
    return resolve_device().type == "cuda"


@contextmanager
def use_device(name: str | torch.device | None = None) -> Iterator[None]:
    """Make ``resolve_device(name)`` the device of this package and of MMEngine."""
    device = resolve_device(name)
    with ExitStack() as stack:
        stack.callback(_selected_device.reset, _selected_device.set(device))
        stack.callback(setattr, mmengine_device, "DEVICE", mmengine_device.DEVICE)
        mmengine_device.DEVICE = device.type
        if device.type == "cuda" and device.index is not None:
            stack.enter_context(torch.cuda.device(device))
        yield


if mmengine_device.DEVICE == "mps":  # for the toolboxes' own APIs, such as DetInferencer
    mmengine_device.DEVICE = "cpu"

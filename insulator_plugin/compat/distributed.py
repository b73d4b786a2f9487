"""Process groups. MMEngine's launchers assume a GPU, and its collectives have the timeout of a training step."""

import os
from collections.abc import Callable
from datetime import timedelta

import torch
from mmengine.dist import broadcast_object_list, init_dist, is_distributed, is_main_process
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn

from insulator_inspect.utils.errors import InputError

from .device import resolve_device

RANK_0_TIMEOUT = timedelta(days=7)  # a process that dies closes its connections, which ends the wait at once


def init_distributed(launcher: str, dist_cfg: dict) -> None:
    """Initialize the process group for ``launcher``, with Gloo on CPUs. A second call has no effect."""
    if launcher == "none" or is_distributed():
        return
    device = resolve_device()
    if device.type == "mps" or device.index is not None:
        raise InputError(
            f"--device {device}: with --launcher {launcher}, give cpu, or cuda so that each process has its own GPU"
        )
    variable, program = {"pytorch": ("RANK", "torchrun"), "slurm": ("SLURM_PROCID", "srun")}[launcher]
    if variable not in os.environ:
        raise InputError(f"--launcher {launcher}: {variable} is not set; start the command with {program}")
    if device.type == "cuda":
        init_dist(launcher, **dist_cfg)
    elif launcher == "pytorch":
        torch.distributed.init_process_group("gloo")
    else:
        raise InputError("--launcher slurm needs GPUs; on CPUs, have srun start torchrun with --launcher pytorch")


def call_on_rank_0[Result](function: Callable[[], Result]) -> Result:
    """Call ``function`` on rank 0, and give every rank its result or its error.

    The others wait in a Gloo group of their own: NCCL aborts a wait of 10 minutes, and reading data can take longer.
    """
    if not is_distributed():
        return function()
    group = torch.distributed.new_group(backend="gloo", timeout=RANK_0_TIMEOUT)
    outcome: list = [None]
    if is_main_process():
        try:
            outcome = [function()]
        except (InputError, OSError) as error:
            outcome = [error]
    broadcast_object_list(outcome, group=group)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def wrap_cpu_ddp(model: nn.Module, find_unused_parameters: bool) -> nn.Module:
    """Wrap ``model`` for distributed training on CPUs."""
    model = revert_sync_batchnorm(model)  # mmyolo's detector converts itself, and SyncBatchNorm needs a GPU
    return MMDistributedDataParallel(
        module=model, broadcast_buffers=False, find_unused_parameters=find_unused_parameters
    )

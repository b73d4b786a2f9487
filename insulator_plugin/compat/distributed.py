"""MMEngine's launchers call ``torch.cuda.set_device`` and pass DDP a device id even when there is no GPU."""

import os

import torch
from mmengine.dist import init_dist, is_distributed
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn

from insulator_inspect.utils.errors import InputError


def init_distributed(launcher: str, dist_cfg: dict) -> None:
    """Initialize the process group for ``launcher``, with Gloo on CPUs. A second call has no effect."""
    if launcher == "none" or is_distributed():
        return
    variable, program = {"pytorch": ("RANK", "torchrun"), "slurm": ("SLURM_PROCID", "srun")}[launcher]
    if variable not in os.environ:
        raise InputError(f"--launcher {launcher}: {variable} is not set; start the command with {program}")
    if torch.cuda.is_available():
        init_dist(launcher, **dist_cfg)
    elif launcher == "pytorch":
        torch.distributed.init_process_group("gloo")
    else:
        raise InputError("--launcher slurm needs GPUs; on CPUs, have srun start torchrun with --launcher pytorch")


def wrap_cpu_ddp(model: nn.Module, find_unused_parameters: bool) -> nn.Module:
    """Wrap ``model`` for distributed training on CPUs."""
    model = revert_sync_batchnorm(model)  # mmyolo's detector converts itself, and SyncBatchNorm needs a GPU
    return MMDistributedDataParallel(
        module=model, broadcast_buffers=False, find_unused_parameters=find_unused_parameters
    )

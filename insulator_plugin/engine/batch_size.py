"""``train_dataloader.batch_size='auto'``, and the learning rate that goes with it."""

import math

import torch
from mmengine.config import Config
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS, DefaultScope

from ..compat.device import is_cuda_selected

BASE_BATCH_SIZE = 8  # the batch size that a config's learning rate refers to, and that a CPU uses
MAX_BATCH_SIZE = 32
MIN_STEPS_PER_EPOCH = 8
MAX_LR_FACTOR = 1.5
BYTES_PER_IMAGE = 0.45 * 2**30  # a budget at 640 px, not a measurement: 32 images on a 16 GB card, 16 on 8 GB


def choose_batch_size(images_per_rank: int, memory_bytes: int, image_size: int) -> int:
    """Return the batch size of one GPU: a multiple of 8, from 8 to 32.

    Args:
        images_per_rank: The length of the training set, divided by the number of processes.
        memory_bytes: The GPU's total memory.
        image_size: The config's ``image_size`` in pixels. Memory use grows with its square.
    """
    memory_limit = memory_bytes / (BYTES_PER_IMAGE * (image_size / 640) ** 2)
    limit = min(MAX_BATCH_SIZE, memory_limit, images_per_rank / MIN_STEPS_PER_EPOCH)
    return max(int(limit // BASE_BATCH_SIZE), 1) * BASE_BATCH_SIZE


def get_gpu_memory() -> int | None:
    """Return the total memory of this process's GPU in bytes, or None on another device."""
    if not is_cuda_selected():
        return None
    return torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory


def resolve_batch_size(cfg: Config, scale_lr: bool = True) -> None:
    """Replace a batch size of ``'auto'`` in ``cfg`` by a number.

    Args:
        cfg: A config whose training set can be built.
        scale_lr: Whether to multiply the learning rate by the square root of the ratio to ``BASE_BATCH_SIZE``, up to
            ``MAX_LR_FACTOR``. ``auto_scale_lr`` takes precedence.
    """
    loader = cfg.train_dataloader
    if loader.batch_size != "auto":
        return
    loader.batch_size = BASE_BATCH_SIZE
    if (memory_bytes := get_gpu_memory()) is None:
        return
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        image_count = len(DATASETS.build(loader.dataset))
    loader.batch_size = choose_batch_size(image_count // get_world_size(), memory_bytes, cfg.image_size)
    if scale_lr and not (cfg.get("auto_scale_lr") or {}).get("enable"):
        factor = min(math.sqrt(loader.batch_size / BASE_BATCH_SIZE), MAX_LR_FACTOR)
        cfg.optim_wrapper.optimizer.lr = float(f"{cfg.optim_wrapper.optimizer.lr * factor:.4g}")

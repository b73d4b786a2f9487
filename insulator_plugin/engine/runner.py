"""MMEngine's runner with mixed precision, and checkpoints that load safely and resume exactly."""

import copy
import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import get_world_size, is_main_process, master_only
from mmengine.evaluator import Evaluator
from mmengine.logging import MMLogger
from mmengine.optim import BaseOptimWrapper, OptimWrapper
from mmengine.registry import DATASETS, RUNNERS
from mmengine.runner import BaseLoop, Runner
from torch import nn

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.parallel import get_cpu_count

from ..compat.coco_metric import adapt_coco_metrics
from ..compat.device import is_cuda_selected, use_device
from ..compat.distributed import init_distributed, wrap_cpu_ddp
from ..compat.hooks import restore_stock_hooks
from ..datasets.cache import DEFAULT_CACHE_MB, IMAGE_CACHE
from ..datasets.samplers import SeededDataset
from .batch_size import resolve_batch_size
from .checkpoint import (
    ANCHORS_KEY,
    Checkpoint,
    CheckpointMeta,
    DatasetMeta,
    get_checkpoint_classes,
    is_resumable,
    read_checkpoint,
    select_matching_weights,
    write_checkpoint,
)
from .initial_weights import match_classes, remap_class_weights, remove_unused_initializers
from .migration import migrate_run_config
from .model_wrappers import unwrap_model
from .precision import OPTIM_WRAPPER_TYPES, choose_precision, disable_malloc_trim, optimize_model
from .settings import select_scheduler_hook
from .stock_models import adapt_stock_model

logger = logging.getLogger(__name__)


def choose_worker_count() -> int:
    """Return the loader workers of one process. On a CPU, loading is a few percent of a step and needs few or none."""
    if not is_cuda_selected():
        return get_cpu_count() // get_world_size() // 16
    cpu_count = get_cpu_count() // min(get_world_size(), torch.cuda.device_count())
    return min(max(cpu_count - 2, 1), 16)


@RUNNERS.register_module()
class InsulatorRunner(Runner):
    """The runner of every shipped config. It resolves the ``auto`` settings, and owns the checkpoint format."""

    _resume: bool
    _has_loaded: bool
    initial_calibration: dict[str, dict[str, Any]] | None = None  # of load_from, for the checkpoints' meta

    @classmethod
    def from_cfg(cls, cfg: Any) -> InsulatorRunner:
        """Build from a config, which may be one that an earlier release stored."""
        cfg = copy.deepcopy(cfg)
        migrate_run_config(cfg)
        adapt_stock_model(cfg)
        remove_unused_initializers(cfg)
        select_scheduler_hook(cfg)
        return super().from_cfg(cfg)

    def log_info(self, message: str) -> None:
        """Write to the run's log file, and on rank 0 to the package's logger."""
        self.logger.info(message)
        if is_main_process():
            logger.info(message)

    def setup_env(self, env_cfg: dict) -> None:
        """Also initialize the process group on a CPU, the allocator and the image cache."""
        init_distributed(self.launcher, env_cfg.get("dist_cfg", {}))
        disable_malloc_trim()
        IMAGE_CACHE.resize(self.cfg.get("cache_mb", DEFAULT_CACHE_MB))
        super().setup_env(env_cfg)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """Build a logger that leaves the console to the progress bar, and writes the details to the log file."""
        run_logger = super().build_logger(*args, **kwargs)
        self._console_handlers = [h for h in run_logger.handlers if not isinstance(h, logging.FileHandler)]
        for handler in self._console_handlers:
            handler.setLevel(logging.ERROR)
        return run_logger

    def test(self) -> dict:
        """Test as MMEngine does, with its log on the console."""
        for handler in self._console_handlers if is_main_process() else ():
            handler.setLevel(logging.INFO)
        return super().test()

    def dump_config(self) -> None:
        """Write nothing: ``train_detector`` writes config.py, once every component has been built."""

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        """Apply ``optimize_model``, and wrap for distributed training on GPUs or CPUs."""
        model = optimize_model(model)
        if self.distributed and not is_cuda_selected():
            return wrap_cpu_ddp(model, self.cfg.get("find_unused_parameters", False))
        with use_device():
            return super().wrap_model(model_wrapper_cfg, model)

    def build_train_loop(self, loop: Any) -> BaseLoop:
        """Resolve ``batch_size`` and ``num_workers`` in ``self.cfg``, from which hooks may rebuild the loader."""
        if isinstance(loop, dict) and (loader := self.cfg.get("train_dataloader")):
            if loader.get("num_workers") == "auto":
                loader.num_workers = choose_worker_count()
            if loader.get("batch_size") == "auto":
                resolve_batch_size(self.cfg)
                self._train_dataloader["batch_size"] = loader.batch_size
                self.optim_wrapper["optimizer"]["lr"] = self.cfg.optim_wrapper.optimizer.lr
        return super().build_train_loop(loop)

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Build as MMEngine does, with ``num_workers='auto'`` and the dataset that ``SeededSampler`` needs."""
        if isinstance(dataloader, dict) and dataloader.get("num_workers") == "auto":
            dataloader = {**dataloader, "num_workers": choose_worker_count()}
        if isinstance(dataloader, dict) and dataloader["sampler"]["type"] == "SeededSampler":
            dataset = dataloader["dataset"]
            dataset = SeededDataset(DATASETS.build(dataset) if isinstance(dataset, dict) else dataset)
            dataloader = {"pin_memory": is_cuda_selected(), **dataloader, "dataset": dataset}
        return Runner.build_dataloader(dataloader, *args, **kwargs)

    def build_evaluator(self, evaluator: Any) -> Evaluator:
        """Build as MMEngine does, with each ``CocoMetric`` adapted to the dataset's classes and IDs."""
        return adapt_coco_metrics(super().build_evaluator(evaluator))

    def _loads_backbone(self) -> bool:
        """Return whether ``load_from`` starts a new run, with most of the values of the backbone."""
        if not self._load_from or self._resume_path:
            return False
        model = unwrap_model(self)
        loaded = select_matching_weights(model, read_checkpoint(self._load_from)["state_dict"])
        loaded_count = sum(tensor.numel() for name, tensor in loaded.items() if name.startswith("backbone."))
        return 2 * loaded_count > sum(parameter.numel() for parameter in model.backbone.parameters())

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        """Build the wrapper for ``precision``, with ``pretrained_lr_mult`` for a backbone from ``load_from``."""
        if not isinstance(optim_wrapper, dict):
            return super().build_optim_wrapper(optim_wrapper)
        optim_wrapper, requested_precision = dict(optim_wrapper), self.cfg.get("precision", "auto")
        paramwise_cfg = optim_wrapper.get("paramwise_cfg") or {}
        if "pretrained_lr_mult" in paramwise_cfg and self._loads_backbone():
            optim_wrapper["paramwise_cfg"] = {"pretrained_backbone": True, **paramwise_cfg}
        if optim_wrapper.setdefault("type", "OptimWrapper") == "OptimWrapper":
            precision = choose_precision(requested_precision)
            optim_wrapper["type"] = OPTIM_WRAPPER_TYPES[precision]
            device_type = next(self.model.parameters()).device.type
            self.log_info(f"Training in {precision} on {get_world_size()} x {device_type}")
        elif requested_precision not in ("auto", "amp"):
            raise InputError(
                f"precision={requested_precision} has no effect with optim_wrapper.type={optim_wrapper['type']}. "
                "Remove one of them"
            )
        return super().build_optim_wrapper(optim_wrapper)

    def _build_param_scheduler(self, scheduler: Any, optim_wrapper: Any) -> Any:
        """Convert epochs to steps by the loop's epoch length. MMEngine's, ``len(dataloader)``, ignores the ranks."""
        schedulers = list(scheduler) if isinstance(scheduler, list | tuple) else [scheduler]
        for index, scheduler_cfg in enumerate(schedulers):
            if isinstance(scheduler_cfg, dict) and scheduler_cfg.get("convert_to_iter_based"):
                epoch_length = self.train_loop.steps_per_epoch
                if scheduler_cfg.keys() & {"milestones", "step_size", "periods"}:  # compared with whole steps
                    epoch_length = max(round(epoch_length), 1)
                schedulers[index] = {"epoch_length": epoch_length, **scheduler_cfg}
        return super()._build_param_scheduler(schedulers, optim_wrapper)

    def check_param_schedulers(self) -> None:
        """Build the schedulers on a dummy optimizer, so that invalid arguments raise now and not in ``train``."""
        if self.param_schedulers:
            optimizer = self.optim_wrapper.optimizer
            groups = [{**group, "params": [torch.zeros(1)]} for group in optimizer.param_groups]
            self._build_param_scheduler(self.param_schedulers, OptimWrapper(type(optimizer)(groups)))

    @cached_property
    def _resume_path(self) -> Path | None:
        """The checkpoint to resume from: ``load_from`` if it belongs to this run, and else the run's last.pth."""
        if not self._resume:
            return None
        last_path, requested_path = Path(self.work_dir, "last.pth"), Path(self._load_from or "")
        may_belong = not last_path.is_file() or requested_path.parent.resolve() == last_path.parent.resolve()
        if may_belong and requested_path.is_file() and is_resumable(read_checkpoint(requested_path)):
            return requested_path
        return last_path if last_path.is_file() else None

    def load_or_resume(self) -> None:
        """Resume if requested and possible, and else load ``load_from``. Only the first call has an effect."""
        if self._has_loaded:
            return
        self._resume = self._resume_path is not None
        if self._resume:
            self.resume(str(self._resume_path))
        elif self._load_from:
            self.load_checkpoint(self._load_from)
        self._has_loaded = True

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        """Restore the weights, the optimizer, the schedulers, the loop and the hooks."""
        checkpoint = read_checkpoint(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        unwrap_model(self).load_state_dict(checkpoint["state_dict"])
        self.optim_wrapper.load_state_dict(checkpoint["optimizer"])
        for scheduler, state in zip(self.param_schedulers or (), checkpoint.get("param_schedulers", ()), strict=True):
            scheduler.load_state_dict(state)
        self.train_loop.load_state_dict(checkpoint["meta"]["loop"])
        self.initial_calibration = checkpoint["meta"].get("initial_calibration")
        restore_stock_hooks(self, checkpoint["meta"]["history"])
        self.log_info(f"Resumed {filename} at step {self.iter}, {self.train_loop.progress:.0%} of the schedule")

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> Checkpoint:  # type: ignore[override]
        """Load the tensors whose names and shapes match, and log the others. Training matches classes by name."""
        model, checkpoint = unwrap_model(self), read_checkpoint(filename)
        own_weights, weights = model.state_dict(), checkpoint["state_dict"]
        is_training = isinstance(self.optim_wrapper, BaseOptimWrapper)
        if is_training and (source_classes := get_checkpoint_classes(checkpoint)):
            classes = self.train_dataloader.dataset.metainfo["classes"]
            weights = remap_class_weights(model, weights, source_classes, classes)
            labels = match_classes(source_classes, classes)
            if new_classes := [name for name, label in zip(classes, labels, strict=True) if label is None]:
                self.log_info(f"Classes that {filename} lacks: {', '.join(new_classes)}")
        weights = select_matching_weights(model, weights)
        if not weights:
            raise InputError(f"{filename}: none of its tensors matches this model by name and shape")
        new_layers = sorted({name.rpartition(".")[0] for name in own_weights.keys() - weights.keys() - {ANCHORS_KEY}})
        self.log_info(
            f"Loaded {len(weights)} of {len(own_weights)} tensors from {filename}; "
            f"new layers: {', '.join(new_layers) or 'none'}"
        )
        if any(".disc_branch." not in name for name in new_layers):  # a new layer changes what a score means
            self.initial_calibration = None
        if is_training:
            weights.pop(ANCHORS_KEY, None)  # choose_anchors has written the run's anchors into its config
        checkpoint = Checkpoint(meta=checkpoint["meta"], state_dict={**own_weights, **weights})
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
        self._has_loaded = True
        return checkpoint

    def build_checkpoint(self) -> Checkpoint:
        """Collect the training state. Hooks add theirs, and ``EMAHook`` puts the average into ``state_dict``."""
        loop, metainfo = self.train_loop, self.train_dataloader.dataset.metainfo
        meta = CheckpointMeta(
            dataset_meta=DatasetMeta(classes=list(metainfo["classes"]), roles=dict(metainfo.get("roles", {}))),
            fitted=self.cfg.to_dict().get("fitted") or {},
            images_seen=loop.images_seen,
            minutes=loop.seconds / 60,
            seed=self.seed,
            loop=loop.state_dict(),
        )
        if self.initial_calibration:
            meta["initial_calibration"] = self.initial_calibration
        weights = dict(unwrap_model(self).state_dict())
        checkpoint = Checkpoint(meta=meta, state_dict=weights, optimizer=self.optim_wrapper.state_dict())
        if self.param_schedulers:  # OneCycleLR's state includes a function, which would make the file unloadable
            checkpoint["param_schedulers"] = [
                {key: value for key, value in scheduler.state_dict().items() if not callable(value)}
                for scheduler in self.param_schedulers
            ]
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint

    @master_only
    def save_checkpoint(
        self, out_dir: str, filename: str, *args: Any, save_optimizer: bool = True, meta: Any = None, **kwargs: Any
    ) -> None:
        """Save in this package's format, for ``CheckpointHook``, whose ``meta`` counts the step in progress."""
        checkpoint = self.build_checkpoint()
        counters: dict[str, int] = {"iter": self.iter, "epoch": self.epoch, **(meta or {})}
        step, epoch = counters["iter"], counters["epoch"]
        checkpoint["meta"]["loop"].update({"step": step, "epoch": epoch})
        checkpoint["meta"]["images_seen"] = step * self.train_loop.images_per_step
        if not save_optimizer:
            del checkpoint["optimizer"]
        write_checkpoint(Path(out_dir, filename), checkpoint)

"""The checkpoint format: MMEngine's layout, holding only tensors and plain values. See docs/formats.md."""

import pickle
from pathlib import Path
from typing import Any, NotRequired, TypedDict
from urllib.error import URLError

import torch
from torch import nn

from insulator_inspect.utils.errors import InputError, OperationFailedError
from insulator_inspect.utils.files import write_atomically

from ..compat.checkpoints import is_url, load_weights_only
from ..model_zoo import resolve_checkpoint
from .derived_config import remove_local_paths

FORMAT_VERSION = 1
ANCHORS_KEY = "bbox_head.anchors"


# One validation: epoch, minutes, progress, train_loss, val_loss, and the metrics, whose keys include class names.
type HistoryEntry = dict[str, float]


class DatasetMeta(TypedDict):
    """The classes in label order, and the role of each."""

    classes: list[str]
    roles: NotRequired[dict[str, str | None]]


class LoopState(TypedDict):
    """The state of ``ScheduledTrainLoop``. Release 0.1.0 stored neither ``epoch`` nor ``stopped_early``."""

    step: int
    epoch: NotRequired[int]
    images_per_step: int
    progress: float
    seconds: float
    validation_seconds: list[float]
    stopped_early: NotRequired[bool]


class CheckpointMeta(TypedDict, total=False):
    """A checkpoint's ``meta``. One that a toolbox wrote has at most ``dataset_meta`` and ``seed``."""

    format_version: int
    dataset_meta: DatasetMeta
    fitted: dict[str, Any]  # the fields of DerivedConfig
    thresholds: dict[str, float] | None  # by class name; None if saved between validations
    initial_calibration: dict[str, dict[str, Any]]  # by mode, the starting model's thresholds and by_recall
    comparison: Any  # a ModelComparison with the starting model, in the best.pth of a run on a report
    images_seen: int
    minutes: float
    seed: int
    history: list[HistoryEntry]
    losses: list[float]  # per image, of each step since the last validation
    loop: LoopState


class Checkpoint(TypedDict):
    """The contents of a checkpoint file. Only a resume needs the optional keys."""

    meta: CheckpointMeta
    state_dict: dict[str, torch.Tensor]
    optimizer: NotRequired[dict[str, Any]]
    param_schedulers: NotRequired[list[dict[str, Any]]]
    ema_state_dict: NotRequired[dict[str, torch.Tensor]]  # the weights that are not averaged
    retention: NotRequired[dict[str, Any]]  # see RetentionHook


class TrainingDivergedError(OperationFailedError):
    """A loss or a weight became non-finite."""


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write atomically, without the directories of the data's paths. Non-finite weights never replace a file."""
    if non_finite := [name for name, tensor in checkpoint["state_dict"].items() if not tensor.isfinite().all()]:
        raise TrainingDivergedError(
            f"{non_finite[0]} became non-finite, so {path} keeps its earlier weights. Lower optim_wrapper.optimizer.lr"
        )
    meta: CheckpointMeta = {**checkpoint["meta"], "format_version": FORMAT_VERSION}
    if derived_config := meta.get("fitted"):  # checkpoints are shared, so they must not reveal local paths
        meta["fitted"] = remove_local_paths(derived_config)
    with write_atomically(path) as temp_path, temp_path.open("wb") as file:
        try:
            torch.save({**checkpoint, "meta": meta}, file)
        except RuntimeError as error:
            if isinstance(error.__context__, OSError):  # after a failed write, torch fails again to close the archive
                raise error.__context__ from None
            raise


def write_best_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write ``checkpoint`` without the state that only a resume needs."""
    write_checkpoint(path, Checkpoint(meta=checkpoint["meta"], state_dict=checkpoint["state_dict"]))


def write_shared_checkpoint(source: Path, path: Path, seen_datasets: list[str] | None = None) -> None:
    """Copy ``source`` with matrices in fp16, and with ``seen_datasets``, which it may not have stored."""
    checkpoint = read_checkpoint(source)
    meta, weights = checkpoint["meta"], checkpoint["state_dict"]
    if meta.get("fitted") and seen_datasets is not None:
        meta["fitted"]["seen_datasets"] = seen_datasets
    weights = {name: w.half() if w.dim() > 1 and name != ANCHORS_KEY else w for name, w in weights.items()}
    write_checkpoint(path, Checkpoint(meta=meta, state_dict=weights))


def is_shared_checkpoint(path: Path) -> bool:
    """Return whether ``write_shared_checkpoint`` wrote ``path``. Training stores no tensor in 16 bits."""
    try:
        checkpoint = read_checkpoint(path.absolute())
    except InputError:
        return False
    has_half_weights = any(tensor.dtype == torch.float16 for tensor in checkpoint["state_dict"].values())
    return "format_version" in checkpoint["meta"] and has_half_weights


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read our checkpoint, a toolbox's, a bare state dict, or a shipped one by name, without running code from it."""
    try:
        content = load_weights_only(path if is_url(path) else resolve_checkpoint(path))
    except URLError as error:
        raise InputError(
            f"{path}: cannot be downloaded ({error}). Give a file as --weights, or --from-scratch"
        ) from error
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError(f"{path}: no such checkpoint file") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{path}: is damaged, is not a checkpoint, or holds objects that could run code") from error
    checkpoint: Any = content if isinstance(content, dict) and "state_dict" in content else {"state_dict": content}
    weights = checkpoint["state_dict"]
    if not isinstance(weights, dict) or not all(isinstance(value, torch.Tensor) for value in weights.values()):
        raise InputError(f"{path}: holds no model weights")
    if (version := checkpoint.setdefault("meta", {}).get("format_version", 1)) > FORMAT_VERSION:
        raise InputError(f"{path}: has format version {version}, and this release reads {FORMAT_VERSION}; upgrade")
    return checkpoint


def is_resumable(checkpoint: Checkpoint) -> bool:
    """Return whether ``checkpoint`` has the optimizer's and the loop's state."""
    return "optimizer" in checkpoint and "loop" in checkpoint["meta"]


def get_checkpoint_classes(checkpoint: Checkpoint) -> list[str]:
    """Return the class names in label order, or an empty list if they are not stored."""
    dataset_meta = checkpoint["meta"].get("dataset_meta")
    return list(dataset_meta.get("classes", [])) if dataset_meta else []


def select_matching_weights(model: nn.Module, weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the tensors of ``weights`` that ``model`` has under the same name and with the same shape."""
    return {k: weights[k] for k, own in model.state_dict().items() if k in weights and weights[k].shape == own.shape}

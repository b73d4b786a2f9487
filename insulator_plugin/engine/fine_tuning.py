"""What a new run keeps from its initial weights, besides their values."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from ..datasets.annotations.structures import ImageAnnotation
from ..models.data_preprocessor import takes_stacked_batches
from ..models.dense_heads.static_yolov8 import StaticYOLOv8Head
from .checkpoint import Checkpoint, get_checkpoint_classes, select_matching_weights
from .derived_config import DerivedConfig, iterate_nested_dicts
from .initial_weights import get_distillation_cfg, match_classes


def has_disc_branch(weights: Mapping[str, torch.Tensor]) -> bool:
    """Return whether a detector's state dict has the disc branch of ``DiscYOLOv8Head``."""
    return any(name.startswith("bbox_head.disc_branch.") for name in weights)


def _loads_disc_branch(cfg: Config, checkpoint: Checkpoint | None) -> bool:
    head, weights = cfg.model.get("bbox_head", {}), checkpoint["state_dict"] if checkpoint else {}
    if "has_discs" not in head or not has_disc_branch(weights):
        return False
    return len(weights["bbox_head.disc_branch.0.conv.weight"]) == head["disc_channels"]


def _can_retain_boxes(cfg: Config, checkpoint: Checkpoint, has_discs: bool) -> bool:
    """Return whether ``RetentionHook`` supports the model, and ``checkpoint`` has every layer of it."""
    model_cfg = cfg.model.to_dict()
    values = dict(num_classes=len(get_checkpoint_classes(checkpoint)), has_discs=has_discs)
    for node in iterate_nested_dicts(model_cfg):
        node.update({key: values[key] for key in values.keys() & node.keys()})
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        model = MODELS.build(Config(dict(model=model_cfg)).model)
    if not (takes_stacked_batches(model) and isinstance(model.bbox_head, StaticYOLOv8Head)):
        return False
    return len(select_matching_weights(model, checkpoint["state_dict"])) == len(model.state_dict())


def plan_retention(
    cfg: Config,
    derived_config: DerivedConfig,
    records: Sequence[ImageAnnotation],
    checkpoint: Checkpoint | None,
    has_report: bool,
) -> None:
    """Set ``has_discs`` and ``retained_outputs`` in ``derived_config``. Retained boxes also keep their scales.

    Args:
        cfg: The run's config. Nothing is retained unless it has ``default_hooks.retention``.
        derived_config: What has been derived from the data.
        records: The training images.
        checkpoint: The initial weights.
        has_report: Whether a dataset is a reviewed report.
    """
    has_disc_labels = "has_discs" in cfg.model.get("bbox_head", {}) and any(record.discs for record in records)
    derived_config.has_discs = has_disc_labels or _loads_disc_branch(cfg, checkpoint)
    if not (checkpoint and (retention := cfg.default_hooks.get("retention"))):
        return
    if derived_config.has_discs and not has_disc_labels:
        derived_config.retained_outputs.append("discs")
    is_small = retention["max_images"] and (has_report or len(records) <= retention["max_images"])
    shares_class = set(match_classes(get_checkpoint_classes(checkpoint), derived_config.classes)) != {None}
    if not (is_small and shares_class) or get_distillation_cfg(cfg).get("teacher"):
        return
    if not _can_retain_boxes(cfg, checkpoint, derived_config.has_discs):
        return
    derived_config.retained_outputs.append("boxes")
    # Inspection chooses its zoom and weighs its views by these, so one flight's values would cost AP on any other.
    initial = checkpoint["meta"].get("fitted") or {}
    if initial.get("image_size") == derived_config.image_size:
        sizes = initial.get("box_sizes", {})
        derived_config.box_sizes = {name: sizes.get(name, size) for name, size in derived_config.box_sizes.items()}
        derived_config.detail_scale = initial.get("detail_scale", 1.0)


def adapt_recipe(cfg: Config, overrides: Mapping[str, Any]) -> None:
    """Change the recipe for a run that retains boxes, except where the command line's ``overrides`` have set it."""
    if "optim_wrapper.optimizer.lr" in overrides:
        cfg.default_hooks.retention.lr_mult = overrides.get("default_hooks.retention.lr_mult", 1.0)
    if any(".stages" in key for key in overrides):
        return
    for node in list(iterate_nested_dicts(cfg.train_dataloader)):
        if node.get("type") == "ProgressSwitch":  # the first stage's crops are the smallest, and give the most steps
            node["stages"] = [{**node["stages"][0], "end_progress": 1.0}]

"""Keeps a model's disc output while it is fine-tuned on data that has no disc labels."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from insulator_inspect.structures.discs import LOGIT_CHANNEL_COUNT

from ...datasets.annotations.structures import ImageAnnotation
from ..checkpoint import Checkpoint
from ..model_wrappers import unwrap_model

_STATE_KEY = "disc_teacher_state_dict"


def has_disc_branch(weights: Mapping[str, torch.Tensor]) -> bool:
    """Return whether a detector's state dict has the disc branch of ``DiscYOLOv8Head``."""
    return any(name.startswith("bbox_head.disc_branch.") for name in weights)


def plan_disc_branch(cfg: Config, records: Sequence[ImageAnnotation], checkpoint: Checkpoint | None) -> bool:
    """Return whether a run has a disc branch, and add ``DiscRetentionHook`` if only its initial weights supply one."""
    head = cfg.model.get("bbox_head", {})
    cfg.default_hooks.pop("disc_retention", None)  # of an earlier run's config.py
    if "has_discs" not in head:
        return False
    if any(record.discs for record in records):
        return True
    weights = checkpoint["state_dict"] if checkpoint else {}
    if not has_disc_branch(weights) or len(weights["bbox_head.disc_branch.0.conv.weight"]) != head["disc_channels"]:
        return False
    cfg.default_hooks.disc_retention = dict(type="DiscRetentionHook")
    return True


@HOOKS.register_module()
class DiscRetentionHook(Hook):
    """Use the disc map of a frozen copy of the initial model as the ``disc_targets`` of every batch.

    The branch's weights alone would not do, because the features below them change. ``last.pth`` stores the copy.
    """

    priority = "HIGH"  # copies the model before DistillationHook attaches its teacher

    def __init__(self) -> None:
        self._weights: dict[str, torch.Tensor] | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        """Take the copy's weights from a run that is resumed."""
        self._weights = checkpoint.get(_STATE_KEY)

    def before_train(self, runner: Runner) -> None:
        """Copy the model."""
        self._teacher = copy.deepcopy(unwrap_model(runner)).eval()
        if self._weights:
            self._teacher.load_state_dict(self._weights)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        """Store the copy's weights."""
        checkpoint[_STATE_KEY] = dict(self._teacher.state_dict())

    @torch.no_grad()
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Replace the ``disc_targets`` of ``data_batch``, with every cell labeled."""
        features = self._teacher.extract_feat(self._teacher.data_preprocessor(data_batch)["inputs"])
        disc_map = self._teacher.bbox_head.disc_branch(features[0])
        disc_map[:, :LOGIT_CHANNEL_COUNT].sigmoid_()
        data_batch["data_samples"]["disc_targets"] = torch.cat([disc_map, torch.ones_like(disc_map[:, :1])], 1)

"""Retention: distillation from a frozen copy of the initial weights, so that fine-tuning keeps what they know."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmengine.dist import get_world_size
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor
from torch.nn import functional

from insulator_inspect.structures.discs import LOGIT_CHANNEL_COUNT
from insulator_inspect.structures.roles import find_labels_with_role

from ...datasets.samplers import list_leaf_datasets
from ...models.dense_heads.targets import IGNORED_REGION, Targets, flatten_levels
from ..checkpoint import Checkpoint, get_checkpoint_classes
from ..initial_weights import match_classes
from ..inversion import augment_images, invert_detector
from ..model_wrappers import unwrap_model
from .distillation import capture_activations, compute_output_divergence

MIN_CONTRADICTED_SCORE = 0.05  # on checked background, a higher defect score is an error and is not retained
MAX_INPUT_SIDE_PX = 8192
REPLAY_BATCH_SIZE = 8
REPLAY_FEATURE_WEIGHT = 10.0  # relative to the divergence of the outputs

type Outputs = dict[str, Sequence]  # from capture_activations


def select_retained_scores(scores: Tensor, points_xy: Tensor, targets: Targets, is_defect: Tensor) -> Tensor:
    """Return (B, A, C): whether the labels say nothing against a score of the initial model.

    Args:
        scores: (B, A, C) the initial model's probabilities.
        points_xy: (A, 2) the center of each cell, in input pixels.
        targets: The boxes and the ignored regions.
        is_defect: (C,) whether each class is a defect. A labeled defect overrules the scores of all of them.
    """
    is_inside, class_count = targets.contain_points(points_xy), len(is_defect)
    is_labeled = (is_inside & targets.is_object[..., None]).float().mT @ targets.encode_labels(class_count) > 0
    is_labeled |= is_defect & (is_labeled & is_defect).any(2, keepdim=True)
    is_contradicted = is_defect & (scores > MIN_CONTRADICTED_SCORE) & ~targets.mask_ignored(is_inside, class_count)
    return ~(is_labeled | is_contradicted)


def compute_feature_drift(outputs: Outputs, initial_outputs: Outputs) -> Tensor:
    """Return the mean squared change of the backbone's and the neck's maps, each relative to its initial variance."""
    feature_maps, initial_maps = ([*values["backbone"], *values["neck"]] for values in (outputs, initial_outputs))
    drifts = [
        functional.mse_loss(level.float(), initial.float()) / initial.float().var((0, 2, 3)).mean().clamp(min=1e-6)
        for level, initial in zip(feature_maps, initial_maps, strict=True)
    ]
    return torch.stack(drifts).mean()


def _build_absent_class_rows(runner: Runner) -> Tensor:
    """Return (M, 6) rows of ``pad_targets`` that ignore each class with neither a label nor a dismissed box.

    Such a class would see only background, and its scores would fall everywhere.
    """
    absent_labels = set(range(len(runner.cfg.fitted.classes)))
    for dataset in list_leaf_datasets(runner.train_dataloader.dataset):
        for info in dataset.data_list:
            absent_labels -= {*info["labels"].tolist(), *info["negative_labels"].tolist()}
    rows = [(IGNORED_REGION, label, 0, 0, MAX_INPUT_SIDE_PX, MAX_INPUT_SIDE_PX) for label in sorted(absent_labels)]
    return torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)


def _run_detector(detector: Any, inputs: Tensor) -> Outputs:
    with capture_activations(detector) as outputs:
        detector.bbox_head(detector.extract_feat(inputs))
    return outputs


@HOOKS.register_module()
class RetentionHook(Hook):
    """Train a YOLOv8-style detector to keep the outputs in ``fitted.retained_outputs``, which ``plan_retention`` sets.

    For ``discs``, the copy's disc map is the ``disc_targets`` of every batch. For ``boxes``, the learning rate is
    lowered, the normalization statistics are frozen, and three losses are added. ``last.pth`` stores the copy, and the
    images that were generated from it.

    Args:
        max_images: Boxes are retained if the data has a report, or at most this many training images. 0 is never.
        lr_mult: The factor for the learning rate.
        output_weight: The weight of ``loss_retained_outputs``, for scores and boxes that no label contradicts.
        feature_weight: The weight of ``loss_retained_features``, for the outputs of the backbone and the neck.
        replay_weight: The weight of ``loss_replay``, for all outputs on images from ``invert_detector``.
        inversion_steps: The gradient steps that generate those images.
    """

    priority = "HIGH"  # copies the model before DistillationHook attaches its teacher

    def __init__(
        self,
        max_images: int,
        lr_mult: float,
        output_weight: float,
        feature_weight: float,
        replay_weight: float,
        inversion_steps: int,
    ) -> None:
        self.max_images, self.lr_mult, self.inversion_steps = max_images, lr_mult, inversion_steps
        self.output_weight, self.feature_weight, self.replay_weight = output_weight, feature_weight, replay_weight
        self._stored_state: dict[str, Any] = {}
        self._initial_classes: list[str] = []
        self._retained_outputs: list[str] = []

    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:  # type: ignore[override]
        """Take the state of a run that is resumed, or the classes of the initial weights."""
        self._stored_state = checkpoint.get("retention", {})
        self._initial_classes = get_checkpoint_classes(checkpoint)

    def before_train(self, runner: Runner) -> None:
        """Copy the model. To retain boxes, lower the learning rate and replace the model's ``loss``."""
        self._retained_outputs = (runner.cfg.get("fitted") or {}).get("retained_outputs", [])
        if not self._retained_outputs:
            return
        model = unwrap_model(runner)
        self._teacher = copy.deepcopy(model).eval().requires_grad_(False)
        self._teacher.bbox_head.head_module.training = True  # it then returns distance logits; its layers stay in eval
        if self._stored_state:
            self._teacher.load_state_dict(self._stored_state["state_dict"])
        if "boxes" not in self._retained_outputs:
            return
        classes, roles = runner.cfg.fitted.classes, runner.cfg.fitted.roles
        self._is_defect = torch.zeros(len(classes), dtype=torch.bool, device=model.data_preprocessor.device)
        self._is_defect[find_labels_with_role(classes, roles, "defect")] = True
        self._absent_class_rows = _build_absent_class_rows(runner).to(self._is_defect.device)
        model.loss = partial(self._compute_losses, model)
        if self._stored_state:
            self._replay_images = self._stored_state["replay_images"].to(self._is_defect.device)
            return
        initial_labels = match_classes(self._initial_classes, classes)
        known_labels = [label for label, initial_label in enumerate(initial_labels) if initial_label is not None]
        self._replay_images = invert_detector(self._teacher, known_labels, self.inversion_steps)
        for group in runner.optim_wrapper.param_groups:
            group.update({key: group[key] * self.lr_mult for key in {"lr", "initial_lr"} & group.keys()})

    def after_train(self, runner: Runner) -> None:
        """Restore the model's ``loss``."""
        vars(unwrap_model(runner)).pop("loss", None)

    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:  # type: ignore[override]
        """Store the copy's weights and the generated images."""
        if self._retained_outputs:
            checkpoint["retention"] = dict(state_dict=dict(self._teacher.state_dict()))
        if "boxes" in self._retained_outputs:
            checkpoint["retention"]["replay_images"] = self._replay_images

    @torch.no_grad()
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Run the copy on ``data_batch``."""
        if not self._retained_outputs:
            return
        teacher = self._teacher
        with runner.optim_wrapper.optim_context(teacher), capture_activations(teacher) as self._teacher_outputs:
            features = teacher.extract_feat(teacher.data_preprocessor(data_batch)["inputs"])
            if "discs" in self._retained_outputs:
                disc_map = teacher.bbox_head.disc_branch(features[0]).float()
                disc_map[:, :LOGIT_CHANNEL_COUNT].sigmoid_()
                data_batch["data_samples"]["disc_targets"] = torch.cat([disc_map, torch.ones_like(disc_map[:, :1])], 1)
            if "boxes" in self._retained_outputs:
                teacher.bbox_head(features)
                # Batch statistics of one flight, and drop path, would make the model differ from its copy.
                unwrap_model(runner).eval().bbox_head.head_module.training = True

    def _compute_replay_loss(self, model: Any) -> Tensor:
        inputs = augment_images(self._replay_images[torch.randperm(len(self._replay_images))[:REPLAY_BATCH_SIZE]])
        outputs, initial = _run_detector(model, inputs), _run_detector(self._teacher, inputs)
        divergence = compute_output_divergence(outputs["bbox_head"], initial["bbox_head"])
        return divergence + REPLAY_FEATURE_WEIGHT * compute_feature_drift(outputs, initial)

    def _compute_losses(self, model: Any, inputs: Tensor, data_samples: Any) -> dict[str, Tensor]:
        if not torch.is_grad_enabled():  # validation
            return type(model).loss(model, inputs, data_samples)
        rows = torch.cat([data_samples["bboxes_labels"], self._absent_class_rows.expand(len(inputs), -1, -1)], 1)
        with capture_activations(model) as outputs:
            losses = type(model).loss(model, inputs, {**data_samples, "bboxes_labels": rows})
        initial, image_count = self._teacher_outputs, len(inputs) * get_world_size()
        logits = initial["bbox_head"][0]
        priors = model.bbox_head.prior_generator.grid_priors([x.shape[2:] for x in logits], device=inputs.device)
        with torch.autocast(inputs.device.type, enabled=False):
            scores = flatten_levels(logits).sigmoid()
            is_retained = select_retained_scores(scores, torch.cat(priors), Targets.unpack(rows), self._is_defect)
            divergence = compute_output_divergence(outputs["bbox_head"], initial["bbox_head"], is_retained)
        losses["loss_retained_outputs"] = self.output_weight * image_count * divergence
        losses["loss_retained_features"] = self.feature_weight * image_count * compute_feature_drift(outputs, initial)
        losses["loss_replay"] = self.replay_weight * image_count * self._compute_replay_loss(model)
        return losses

"""Distillation from a shipped detector or an ImageNet backbone, which stands in for pretraining."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import get_world_size
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, MODELS
from mmengine.runner import Runner
from mmyolo.models.dense_heads import YOLOv8Head
from torch import Tensor
from torch.nn import functional

from insulator_inspect.utils.errors import InputError

from ...compat.config_bases import list_shipped_configs
from ...model_zoo import MODEL_ZOO
from ...models.dense_heads.targets import flatten_cells, flatten_levels
from ..checkpoint import get_checkpoint_classes, read_checkpoint
from ..initial_weights import IMAGENET_TEACHER
from ..model_wrappers import unwrap_model
from ..precision import optimize_model


def _standardize_cells(feature_map: Tensor) -> Tensor:
    """Return a (B, C, H, W) map as (B * H * W, C) rows in fp32, with zero mean and unit variance in each channel."""
    return functional.batch_norm(flatten_cells(feature_map).float(), None, None, training=True)


def compute_unexplained_variance(student_map: Tensor, teacher_map: Tensor) -> Tensor:
    """Return the fraction of the teacher's variance that a ridge regression on the student's channels leaves.

    The regression is solved for each batch, so there is no projection to train or to store. Its penalty is the ratio
    of channels to cells, which limits overfitting on coarse levels. The maps differ only in their channel counts.
    """
    with torch.autocast(student_map.device.type, enabled=False):
        student, teacher = _standardize_cells(student_map), _standardize_cells(teacher_map)
        with torch.no_grad():
            gram = student.T @ student
            gram.diagonal().add_(len(gram))
            coefficients = torch.linalg.solve_ex(gram, student.T @ teacher).result
        return functional.mse_loss(student @ coefficients, teacher)


def compute_output_divergence(
    student_outputs: Sequence, teacher_outputs: Sequence, is_included: Tensor | bool = True
) -> Tensor:
    """Return the KL divergence of two YOLOv8 heads' scores and box distributions, for each unit of teacher score.

    A head's outputs in training are lists of class logits, of distances and of distance logits, by level. Only the
    scores in the (B, A, C) mask ``is_included`` count. A cell's box is weighted by the teacher's highest of those.
    """
    logits, teacher_logits = (flatten_levels(outputs[0]) for outputs in (student_outputs, teacher_outputs))
    bins, teacher_bins = (torch.cat(outputs[2], 1).log_softmax(3) for outputs in (student_outputs, teacher_outputs))
    scores = teacher_logits.sigmoid()
    cross_entropy = partial(functional.binary_cross_entropy_with_logits, target=scores, reduction="none")
    weights = (scores * is_included).amax(2)
    box_divergence = functional.kl_div(bins, teacher_bins, reduction="none", log_target=True).sum(3).mean(2)
    score_divergence = (cross_entropy(logits) - cross_entropy(teacher_logits)) * is_included
    return (score_divergence.sum() + (box_divergence * weights).sum()) / weights.sum().clamp(min=1)


@contextmanager
def capture_activations(detector: Any) -> Iterator[dict[str, Sequence]]:
    """Yield a dict that receives the outputs of the detector's backbone, neck and head."""
    outputs: dict[str, Sequence] = {}
    with ExitStack() as stack:
        for name in {"backbone", "neck", "bbox_head"} & dict(detector.named_children()).keys():
            handle = getattr(detector, name).register_forward_hook(
                lambda module, inputs, output, name=name: outputs.update({name: output})
            )
            stack.enter_context(handle)
        yield outputs


def convert_inputs(inputs: Tensor, source: Any, target: Any) -> Tensor:
    """Convert the (B, 3, H, W) output of the data preprocessor ``source`` to what ``target`` would have given."""
    pixels = inputs * source.std + source.mean if source._enable_normalize else inputs
    pixels = pixels if source._channel_conversion == target._channel_conversion else pixels.flip(1)
    return (pixels - target.mean) / target.std


def _build_shipped_model(config_name: str) -> Any:
    return MODELS.build(Config.fromfile(list_shipped_configs()[config_name]).model).eval()


def load_teacher(name: str, with_head: bool = False) -> Any:
    """Return a teacher in eval mode. Its head, if kept, returns what it does in training."""
    if name == IMAGENET_TEACHER:
        teacher = _build_shipped_model("inspector")
        del teacher.neck, teacher.bbox_head
        teacher.backbone.init_weights()
        return optimize_model(teacher)
    config_name, checkpoint_path = MODEL_ZOO[name]
    teacher = _build_shipped_model(config_name)
    weights = read_checkpoint(checkpoint_path)["state_dict"]
    if with_head:
        teacher.bbox_head.head_module.training = True  # its layers stay in eval mode
    else:
        del teacher.bbox_head
    teacher.load_state_dict({key: weights[key] for key in teacher.state_dict()})
    return optimize_model(teacher)


@HOOKS.register_module()
class DistillationHook(Hook):
    """Add ``loss_distill``, which trains the backbone and the neck of a detector to predict a frozen teacher's.

    Levels are paired by their size. The model's parameters, its checkpoints and its validation loss do not change.

    Args:
        teacher: A name in the model zoo, ``imagenet`` for a backbone that has seen no insulator, or None.
        weight: The weight of the loss for each image. As YOLOv5's losses are, it is summed over the batch.
        output_weight: The weight of ``loss_outputs``, which trains the head to give the teacher's scores and boxes.
            The teacher must then be ``inspector``, and the model must have its classes and a YOLOv8 head.
    """

    def __init__(self, teacher: str | None, weight: float, output_weight: float = 0.0) -> None:
        if teacher not in (None, IMAGENET_TEACHER, *MODEL_ZOO):
            raise ValueError(f"teacher must be None or one of {[IMAGENET_TEACHER, *MODEL_ZOO]}, got {teacher!r}")
        if output_weight and teacher and MODEL_ZOO.get(teacher) != MODEL_ZOO["inspector"]:
            raise ValueError(f"output_weight needs the teacher 'inspector', got {teacher!r}")
        self.teacher_name, self.weight, self.output_weight = teacher, weight, output_weight

    def _compute_losses(self, student: Any, teacher: Any, inputs: Tensor, data_samples: Any) -> dict[str, Tensor]:
        with capture_activations(student) as student_outputs:
            losses = type(student).loss(student, inputs, data_samples)
        if not student.training:
            return losses
        teacher_inputs = convert_inputs(inputs, student.data_preprocessor, teacher.data_preprocessor)
        with torch.no_grad(), capture_activations(teacher) as teacher_outputs:
            features = teacher.extract_feat(teacher_inputs)
            if self.output_weight:
                teacher.bbox_head(features)
        variances = [
            compute_unexplained_variance(student_map, teacher_map)
            for name in ("backbone", "neck")
            for student_map, teacher_map in product(student_outputs.get(name, ()), teacher_outputs.get(name, ()))
            if student_map.shape[2:] == teacher_map.shape[2:]
        ]
        if not variances:
            raise InputError(
                f"The model has no feature map with a stride of the teacher {self.teacher_name}; "
                "set default_hooks.distillation.teacher=None"
            )
        image_count = len(inputs) * get_world_size()
        losses["loss_distill"] = self.weight * image_count * torch.stack(variances).mean()
        if self.output_weight:
            divergence = compute_output_divergence(student_outputs["bbox_head"], teacher_outputs["bbox_head"])
            losses["loss_outputs"] = self.output_weight * image_count * divergence
        return losses

    def check_runner(self, runner: Runner) -> None:
        """Raise ``InputError`` if ``output_weight`` is set, and the head or the classes are not the teacher's."""
        if not (self.teacher_name and self.output_weight):
            return
        if not isinstance(head := getattr(unwrap_model(runner), "bbox_head", None), YOLOv8Head):
            raise InputError(f"distillation.output_weight needs a YOLOv8Head, got {type(head).__name__}")
        classes = list(runner.train_dataloader.dataset.metainfo["classes"])
        if classes != (expected := get_checkpoint_classes(read_checkpoint(self.teacher_name))):
            raise InputError(f"distillation.output_weight needs the teacher's classes {expected}, got {classes}")

    def before_train(self, runner: Runner) -> None:
        """Load the teacher, and replace the model's ``loss``."""
        if self.teacher_name is None:
            return
        self.check_runner(runner)  # for a runner that build_runner did not build
        student = unwrap_model(runner)
        teacher = load_teacher(self.teacher_name, bool(self.output_weight)).to(student.data_preprocessor.device)
        student.loss = partial(self._compute_losses, student, teacher)

    def after_train(self, runner: Runner) -> None:
        """Restore the model's ``loss``."""
        vars(unwrap_model(runner)).pop("loss", None)

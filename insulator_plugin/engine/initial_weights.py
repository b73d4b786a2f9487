"""The weights that a run starts from: a backbone's ``init_cfg``, or the checkpoint in ``load_from``."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.dense_heads import DeformableDETRHead, RetinaHead, SSDHead, YOLOV3Head
from mmdet.models.layers import CdnQueryGenerator
from mmdet.models.roi_heads import BBoxHead
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmyolo.models.dense_heads import (
    PPYOLOEHeadModule,
    RTMDetSepBNHeadModule,
    YOLOv5HeadModule,
    YOLOv6HeadModule,
    YOLOv7HeadModule,
    YOLOv8HeadModule,
    YOLOXHeadModule,
)
from torch import Tensor, nn

from insulator_inspect.structures.roles import normalize_class_name

from ..models.backbones.imagenet import fetch_weights
from ..models.dense_heads.amfdh import AMFDH
from .checkpoint import ANCHORS_KEY, Checkpoint, get_checkpoint_classes, select_matching_weights
from .derived_config import iterate_nested_dicts

IMAGENET_TEACHER = "imagenet"  # inspector's backbone before any training on insulators


class ClassLayout(NamedTuple):
    """The output channels of a head's last layer. For each prior: ``leading``, the classes, then ``trailing``."""

    head_type: type[nn.Module]
    tensor_pattern: str  # matches the start of a tensor's name inside the head
    leading: int = 0
    trailing: int = 0
    per_class: int = 1
    trains_single_class: bool = True  # if false, a model of one class scores by objectness alone


# The first layout that matches a tensor applies, so a subclass comes before its parent.
CLASS_LAYOUTS = (
    ClassLayout(AMFDH, r"levels\.\d+\.cls\.", trains_single_class=False),
    ClassLayout(YOLOv7HeadModule, r"convs_pred\.\d+\.[12]\.", leading=5, trains_single_class=False),
    ClassLayout(YOLOv5HeadModule, r"convs_pred\.\d+\.(weight|bias)", leading=5, trains_single_class=False),
    ClassLayout(YOLOv8HeadModule, r"cls_preds\.\d+\.2\."),
    ClassLayout(YOLOXHeadModule, r"multi_level_conv_cls\."),
    ClassLayout(YOLOv6HeadModule, r"cls_preds\."),
    ClassLayout(PPYOLOEHeadModule, r"cls_preds\."),
    ClassLayout(RTMDetSepBNHeadModule, r"rtm_cls\."),
    ClassLayout(DeformableDETRHead, r"cls_branches\."),
    ClassLayout(CdnQueryGenerator, r"label_embedding\."),
    ClassLayout(YOLOV3Head, r"convs_pred\.", leading=5),
    ClassLayout(RetinaHead, r"retina_cls\."),
    ClassLayout(SSDHead, r"cls_convs\.\d+\.0\.(weight|bias)", trailing=1),
    ClassLayout(BBoxHead, r"fc_cls\.", trailing=1),
    ClassLayout(BBoxHead, r"fc_reg\.", per_class=4),
)


def _remove_initializers(cfg: Config, types: Sequence[str]) -> None:
    for node in list(iterate_nested_dicts(cfg.model)):
        init_cfg = node.get("init_cfg") or []
        initializers = [init_cfg] if isinstance(init_cfg, dict) else init_cfg
        remaining = [initializer for initializer in initializers if initializer.get("type") not in types]
        if len(remaining) < len(initializers):
            node["init_cfg"] = remaining or None
            if cfg.get("from_scratch"):  # a frozen stem or frozen norms would stay random
                node.update(
                    {key: value for key, value in dict(norm_eval=False, frozen_stages=-1).items() if key in node}
                )


def has_pretrained_init(init_cfg: Any) -> bool:
    """Return whether ``init_cfg`` loads weights from a file."""
    return any(node.get("type") in ("ImageNet", "Pretrained") for node in iterate_nested_dicts(init_cfg))


def get_distillation_cfg(cfg: Config) -> dict:
    """Return the config of ``DistillationHook``, or an empty dict."""
    return (cfg.get("default_hooks") or {}).get("distillation") or {}


def remove_unused_initializers(cfg: Config) -> None:
    """Remove the initializers and the teacher that ``from_scratch`` excludes, or what ``load_from`` replaces."""
    if cfg.get("from_scratch"):
        _remove_initializers(cfg, ("ImageNet", "Pretrained"))
        get_distillation_cfg(cfg)["teacher"] = None
    elif cfg.get("load_from"):
        _remove_initializers(cfg, ("ImageNet",))


def prepare_initial_weights(cfg: Config) -> bool:
    """Download the ImageNet weights that a new run needs, and return whether it uses any trained weights."""
    remove_unused_initializers(cfg)
    for node in iterate_nested_dicts(cfg.model):
        if node.get("type") == "ImageNet":
            fetch_weights(node["repo"])
    return bool(cfg.get("load_from") or get_distillation_cfg(cfg).get("teacher")) or has_pretrained_init(cfg.model)


def choose_anchors(cfg: Config, checkpoint: Checkpoint | None, fitted_anchors: list | None) -> list | None:
    """Return the anchors of ``checkpoint`` if the run inherits its box regression layers, else ``fitted_anchors``."""
    if not checkpoint or not fitted_anchors or ANCHORS_KEY not in checkpoint["state_dict"]:
        return fitted_anchors
    head_cfg, weights = cfg.model.bbox_head.head_module, checkpoint["state_dict"]
    num_classes = len(get_checkpoint_classes(checkpoint)) or head_cfg.num_classes
    with DefaultScope.overwrite_default_scope(cfg.default_scope), torch.device("meta"):
        head = MODELS.build({**head_cfg, "num_classes": num_classes})
    head_weights = {name.removeprefix("bbox_head.head_module."): tensor for name, tensor in weights.items()}
    is_same_head = len(select_matching_weights(head, head_weights)) == len(head.state_dict())
    return weights[ANCHORS_KEY].tolist() if is_same_head else fitted_anchors


def _find_class_layouts(model: nn.Module) -> dict[str, ClassLayout]:
    """Map the name of each tensor that has channels for each class to their layout."""
    layouts: dict[str, ClassLayout] = {}
    for layout in CLASS_LAYOUTS:
        for prefix, module in model.named_modules():
            if isinstance(module, layout.head_type):
                for name in filter(re.compile(layout.tensor_pattern).match, module.state_dict()):
                    layouts.setdefault(f"{prefix}.{name}", layout)
    return layouts


def _copy_class_channels(
    source: Tensor, initial: Tensor, layout: ClassLayout, source_count: int, source_labels: Sequence[int | None]
) -> Tensor:
    """Return ``initial`` with the channels that ``source`` has for the same class, or for no class.

    Args:
        source: (P * K, ...) rows of a checkpoint, for P priors with K channels each.
        initial: (P * L, ...) rows of the new model.
        layout: The order of a prior's channels.
        source_count: The number of classes in ``source``.
        source_labels: For each new class, its label in ``source``, or None.
    """
    leading, trailing, per_class = layout.leading, layout.trailing, layout.per_class
    source_width, width = (leading + count * per_class + trailing for count in (source_count, len(source_labels)))
    prior_count, remainder = divmod(len(initial), width)
    if remainder or source.shape != (prior_count * source_width, *initial.shape[1:]):
        return source
    result = initial.detach().cpu().clone(memory_format=torch.contiguous_format)
    source_rows, rows = source.unflatten(0, (prior_count, -1)), result.unflatten(0, (prior_count, -1))
    rows[:, :leading] = source_rows[:, :leading]
    rows[:, width - trailing :] = source_rows[:, source_width - trailing :]
    for label, source_label in enumerate(source_labels):
        if source_label is not None:
            start, source_start = leading + label * per_class, leading + source_label * per_class
            rows[:, start : start + per_class] = source_rows[:, source_start : source_start + per_class]
    return result


def match_classes(source_classes: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """Return the index in ``source_classes`` of each name in ``classes``, or None. Case and spacing are ignored."""
    labels = {normalize_class_name(name): label for label, name in enumerate(source_classes)}
    return [labels.get(normalize_class_name(name)) for name in classes]


def remap_class_weights(
    model: nn.Module, weights: Mapping[str, Tensor], source_classes: Sequence[str], classes: Sequence[str]
) -> dict[str, Tensor]:
    """Rearrange the last layers of a checkpoint for another list of classes, matching classes by name.

    Args:
        model: The initialized detector for ``classes``. A class that the checkpoint lacks keeps its values.
        weights: The checkpoint's state dict.
        source_classes: The checkpoint's class names, in label order.
        classes: The class names of ``model``, in label order.

    Returns:
        ``weights``, with the tensors of every head in ``CLASS_LAYOUTS`` in the shapes of ``model``.
    """
    remapped, initial_weights = dict(weights), model.state_dict()
    source_labels = match_classes(source_classes, classes)
    for name, layout in _find_class_layouts(model).items():
        if name not in weights:
            continue
        is_trained = layout.trains_single_class or min(len(source_classes), len(classes)) > 1
        labels = source_labels if is_trained else [None] * len(classes)
        axis = 1 if name.endswith(".implicit") else 0  # YOLOv7's scale is (1, channels, 1, 1)
        source, initial = weights[name].movedim(axis, 0), initial_weights[name].movedim(axis, 0)
        remapped[name] = _copy_class_channels(source, initial, layout, len(source_classes), labels).movedim(0, axis)
    return remapped

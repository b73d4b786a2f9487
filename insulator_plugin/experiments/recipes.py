"""How a run was trained, in words that a table can print."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..engine.derived_config import find_gain_scaled_heads, iterate_nested_dicts
from ..engine.initial_weights import IMAGENET_TEACHER, get_distillation_cfg
from ..engine.loss_weights import get_explicit_weights
from ..model_zoo import MODEL_ZOO

# These follow from the row's input size, or do not affect its result.
_OMITTED_KEYS = ("type", "_scope_", "image_size", "square", "foreach")


def _format_component(node: Any) -> str:
    """Format a config as a call, and a list of them as a sequence."""
    if isinstance(node, list | tuple) and node and all(isinstance(child, dict) for child in node):
        return ", ".join(_format_component(child) for child in node if "PackDetInputs" not in child.get("type", ""))
    if not isinstance(node, dict):
        return str(node)
    if node.get("type") == "ProgressSwitch":
        stages = (f"until {s['end_progress']:.0%}, {_format_component(s['transforms'])}" for s in node["stages"])
        return f"({'; '.join(stages)})"
    arguments = ", ".join(f"{k}={_format_component(v)}" for k, v in sorted(node.items()) if k not in _OMITTED_KEYS)
    return f"{node['type'].rpartition('.')[2]}({arguments})" if "type" in node else arguments


def describe_recipe(cfg: Config) -> dict[str, str]:
    """Return the main training settings of a run's config, as ``load_config`` gives it, by heading."""
    minutes = cfg.train_cfg.get("minutes")
    count, unit = (minutes, "minute") if minutes else (cfg.train_cfg.max_epochs, "epoch")
    length = f"{count:g} {unit}{'' if count == 1 else 's'}"
    scheduler = cfg.get("param_scheduler") or cfg.default_hooks.get("param_scheduler")
    pipelines = [node["pipeline"] for node in iterate_nested_dicts(cfg.train_dataloader) if node.get("pipeline")]
    recipe = {
        "Schedule": f"{length} at batch size {cfg.train_dataloader.batch_size}, {_format_component(scheduler)}",
        "Optimizer": _format_component(cfg.optim_wrapper.get("optimizer")),
        "Augmentation": "; ".join(dict.fromkeys(map(_format_component, pipelines))),
    }
    for head in find_gain_scaled_heads(cfg):
        weights = {f"{key}.loss_weight": weight for key, weight in get_explicit_weights(head).items()}
        gains = {name: gain for name, gain in cfg.loss_gains.items() if f"loss_{name}.loss_weight" not in weights}
        recipe["Loss gains"] = _format_component(gains | weights)
    return recipe


def describe_pretraining(cfg: Config) -> str:
    """Return the trained weights that a run's config starts from or distills."""
    parts = [f"weights of {Path(cfg.load_from).name}"] if cfg.get("load_from") else []
    for node in iterate_nested_dicts(cfg.model):
        if node.get("type") == "ImageNet":
            parts.append("ImageNet backbone")
        elif node.get("type") == "Pretrained":
            parts.append(f"weights of {Path(node['checkpoint']).name}")
    if (teacher := get_distillation_cfg(cfg).get("teacher")) == IMAGENET_TEACHER:
        parts.append("ImageNet teacher")
    elif teacher:
        parts.append(f"teacher {MODEL_ZOO[teacher].config}, trained on insulators")
    return "; ".join(dict.fromkeys(parts)) or "none"

"""The loss weights of YOLOv5-style heads, which follow from ``loss_gains`` unless the user sets them."""

from collections.abc import Mapping
from typing import Any

from ..compat.config_defaults import DefaultLossWeight


def compute_loss_weights(head: Mapping[str, Any], gains: Mapping[str, float], num_classes: int) -> dict[str, float]:
    """Apply YOLOv5's scaling. The third factor, the input's area, is applied by the head to each batch."""
    level_count = len(head["prior_generator"]["strides"])
    scales = dict(cls=num_classes / 80, bbox=1, obj=1)
    return {f"loss_{name}": gains[name] * scale * 3 / level_count for name, scale in scales.items()}


def get_explicit_weights(head: Mapping[str, Any]) -> dict[str, float]:
    """Return the weights that the user set in the config ``head``, as ``load_config`` gives it."""
    weights = {key: head.get(key, {}).get("loss_weight") for key in ("loss_cls", "loss_bbox", "loss_obj")}
    return {key: weight for key, weight in weights.items() if not isinstance(weight, DefaultLossWeight | None)}


def replace_default_weights(head: dict[str, Any], weights: Mapping[str, float]) -> dict[str, float]:
    """Write those of ``weights`` that the user did not set into the config ``head``, and return them."""
    explicit_weights = get_explicit_weights(head)
    replaced = {key: weight for key, weight in weights.items() if key not in explicit_weights}
    for key, weight in replaced.items():
        head[key]["loss_weight"] = weight
    return replaced


def mark_default_weights(head: dict[str, Any], derived_weights: Mapping[str, float]) -> None:
    """Mark the weights in a run's config ``head`` that still have the values that the run derived."""
    for key, weight in derived_weights.items():
        if head[key].get("loss_weight") == weight:
            head[key]["loss_weight"] = DefaultLossWeight(weight)

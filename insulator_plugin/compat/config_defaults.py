"""MMEngine does not record which file of an inheritance chain set a value, so inherited loss weights are marked."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .config_bases import is_toolbox_config, list_product_files

_read_stock_file = Config._file2dict


class DefaultLossWeight(float):
    """A ``loss_weight`` that the user did not set. Any assignment or arithmetic replaces it by a plain number."""


def _mark_loss_weights(node: Any, is_default: Callable[[float], bool]) -> None:
    if isinstance(node, dict):
        if isinstance(node.get("loss_weight"), int | float) and is_default(node["loss_weight"]):
            node["loss_weight"] = DefaultLossWeight(node["loss_weight"])
        for child in node.values():
            _mark_loss_weights(child, is_default)


def _read_file(filename: str, *args: Any, **kwargs: Any) -> tuple[dict, str, dict]:
    settings, text, environment = _read_stock_file(filename, *args, **kwargs)
    path = Path(filename).resolve()
    if is_toolbox_config(path):
        _mark_loss_weights(settings, lambda weight: True)
    elif path.parent.name == "_base_" and "model" in settings and path in list_product_files():
        # A shipped base computes its weights from loss_gains. Any other number was edited in by the user.
        gains, class_count = settings["loss_gains"], settings["model"]["bbox_head"]["head_module"]["num_classes"]
        derived_weights = gains["bbox"], gains["obj"], gains["cls"] * class_count / 80
        _mark_loss_weights(settings, lambda weight: weight in derived_weights)
    return settings, text, environment


Config._file2dict = staticmethod(_read_file)  # type: ignore[method-assign]

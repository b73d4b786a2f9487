"""MMEngine does not record which file of an inheritance chain set a value, so inherited loss weights are marked."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from .config_bases import is_toolbox_config, list_product_files

_read_stock_file = Config._file2dict


class DefaultLossWeight(float):
    """A ``loss_weight`` that the user did not set. Any assignment or arithmetic replaces it by a plain number."""


def _mark_loss_weights(node: Any) -> None:
    if isinstance(node, dict):
        if isinstance(node.get("loss_weight"), int | float):
            node["loss_weight"] = DefaultLossWeight(node["loss_weight"])
        for child in node.values():
            _mark_loss_weights(child)


def _read_file(filename: str, *args: Any, **kwargs: Any) -> tuple[dict, str, dict]:
    settings, text, environment = _read_stock_file(filename, *args, **kwargs)
    path = Path(filename).resolve()
    if (path.parent.name == "_base_" and path in list_product_files()) or is_toolbox_config(path):
        _mark_loss_weights(settings)
    return settings, text, environment


Config._file2dict = staticmethod(_read_file)  # type: ignore[method-assign]

"""Loading a stock MMDetection or MMYOLO config for inference."""

import math
from pathlib import Path
from typing import Any

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.letterbox import STRIDE

from ..engine.derived_config import iterate_nested_dicts
from .config import list_shipped_configs, load_config

_TEMPLATE_CONFIG = "yolov5_s"
_ADJUSTABLE_SETTINGS = ("model", "image_size", "test_evaluator")


def _read_toolbox_config(path: Path) -> Config | None:
    """Return None unless ``path`` is a valid config that does not inherit a shipped one."""
    try:
        cfg = Config.fromfile(path)
    except Exception:  # load_config reports it
        return None
    return cfg if "model" in cfg and cfg.get("runner_type") != "InsulatorRunner" else None


def _find_values(node: Any, key: str) -> list[Any]:
    return [child[key] for child in iterate_nested_dicts(node) if child.get(key)]


def _adapt_toolbox_config(toolbox_cfg: Config, options: dict[str, Any]) -> Config:
    """Put the model and the evaluator of ``toolbox_cfg`` into a shipped config, which supplies the test pipeline."""
    cfg = Config(load_config(_TEMPLATE_CONFIG).to_dict(), filename=toolbox_cfg.filename)
    cfg.model, cfg.default_scope = toolbox_cfg.model, toolbox_cfg.get("default_scope", "mmdet")
    cfg.test_evaluator = toolbox_cfg.get("test_evaluator") or cfg.test_evaluator
    # Users often override only val_dataloader, so that test_dataloader still describes COCO.
    loaders = [toolbox_cfg.get("val_dataloader"), toolbox_cfg.get("test_dataloader")]
    for key in ("data_root", "metainfo"):
        if values := _find_values(loaders, key):
            cfg.test_dataloader.dataset[key] = values[0]
    if input_sizes := _find_values(cfg.model, "input_size"):  # SSD
        cfg.image_size = input_sizes[0]
        for node in iterate_nested_dicts(cfg.test_dataloader):
            if node.get("type") == "LoadLetterboxed":
                node["square"] = True
    elif scales := _find_values(loaders, "scale"):
        long_side = scales[0] if isinstance(scales[0], int) else max(scales[0])
        cfg.image_size = math.ceil(long_side / STRIDE) * STRIDE
    for key, value in options.items():
        if key.split(".")[0] not in _ADJUSTABLE_SETTINGS:
            raise InputError(f"--cfg-options {key}: for {cfg.filename}, only {_ADJUSTABLE_SETTINGS} have an effect")
        try:
            cfg.merge_from_dict({key: value})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"--cfg-options {key}: does not apply to {cfg.filename} ({error})") from error
    return cfg


def load_inference_config(config: str | Path, options: dict[str, Any] | None = None) -> Config:
    """Load a config as ``load_config`` does, but also accept one that does not inherit a shipped config."""
    try:
        return load_config(config, options)
    except InputError:
        if str(config) in list_shipped_configs() or (toolbox_cfg := _read_toolbox_config(Path(config))) is None:
            raise
    return _adapt_toolbox_config(toolbox_cfg, options or {})

"""Finding and loading a config, and applying ``--cfg-options``."""

import copy
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner

from insulator_inspect.utils.errors import InputError

from ..compat.config_bases import CONFIG_DIRECTORY, list_shipped_configs
from ..compat.custom_imports import MODULE_DIRECTORIES_KEY
from ..engine.derived_config import find_gain_scaled_heads
from ..engine.loss_weights import mark_default_weights
from ..engine.migration import migrate_run_config
from ..engine.stock_models import adapt_stock_model
from ..engine.train_loop import ScheduledTrainLoop

__all__ = ["CONFIG_DIRECTORY", "SETTINGS", "list_shipped_configs", "load_config"]

# The keys that have an effect. The toolboxes' bases also leave variables such as max_epochs and base_lr.
SETTINGS = {
    *inspect.signature(Runner).parameters,
    *("model_wrapper_cfg", "find_unused_parameters", "sync_bn", "activation_checkpointing", "efficient_conv_bn_eval"),
    *("custom_imports", "runner_type", "image_size", "from_scratch", "precision", "cache_mb", "loss_gains", "fitted"),
    *("compile", MODULE_DIRECTORIES_KEY),
}
ADJUSTABLE_SETTINGS = ("precision", "cache_mb")  # a resume may change these
RUN_SELECTORS = ("resume", "work_dir")  # these keys select the run, and do not configure it
_DERIVED_KEY = re.compile(r"num_classes|base_sizes|metainfo|^fitted|\.image_size$")
_TRAIN_LOOP_KEYS = {"type", *inspect.signature(ScheduledTrainLoop).parameters} - {"runner", "dataloader"}
# An option for one key of a pair resets the other, which the config may have set.
_EXCLUSIVE_KEYS = (
    ("train_cfg.max_epochs", "train_cfg.minutes", None),
    ("load_from", "from_scratch", False),
    ("from_scratch", "load_from", None),
)


def _read_config(name: str | Path) -> Config:
    path = Path(name) if Path(name).is_file() else list_shipped_configs().get(str(name).removesuffix(".py"))
    if path is None:
        raise InputError(f"{name}: no such config file; the shipped ones are {', '.join(list_shipped_configs())}")
    try:
        return Config.fromfile(path)
    except ImportError as error:
        cause: BaseException = error
        while isinstance(cause.__context__, ImportError):  # MMEngine wraps it twice, and lists all of sys.path
            cause = cause.__context__
        hint = "; put your module beside the config" if isinstance(cause, ModuleNotFoundError) else ""
        raise InputError(f"{path}: cannot be loaded ({cause}){hint}") from error
    except Exception as error:  # a config is a program, and can raise anything
        raise InputError(f"{path}: cannot be loaded ({type(error).__name__}: {error})") from error


def select_settings(cfg: Config) -> dict[str, Any]:
    """Return the values of ``cfg`` without its helper variables."""
    return {key: value for key, value in cfg.to_dict().items() if key in SETTINGS}


def expand_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``options``, with the resets that they imply."""
    options = dict(options)
    for key, other_key, default in _EXCLUSIVE_KEYS:
        if options.get(key) and options.setdefault(other_key, default):
            raise InputError(f"{key}={options[key]} cannot be used with {other_key}={options[other_key]}")
    return options


def _apply_options(cfg: Config, options: Mapping[str, Any]) -> None:
    for key, value in expand_options(options).items():
        if key.split(".")[0] not in SETTINGS:
            raise InputError(f"--cfg-options {key}: is not a setting, and would have no effect; see docs/training.md")
        if _DERIVED_KEY.search(key):
            raise InputError(f"--cfg-options {key}: is derived from the data")
        if key.startswith("default_hooks.param_scheduler.") and cfg.get("param_scheduler"):
            raise InputError(f"--cfg-options {key}: has no effect, because the config has a param_scheduler")
        try:
            cfg.merge_from_dict({key: value})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"--cfg-options {key}: cannot be merged into {cfg.filename} ({error})") from error
        if key.startswith("train_cfg") and (unknown := (cfg.train_cfg or {}).keys() - _TRAIN_LOOP_KEYS):
            raise InputError(
                f"--cfg-options train_cfg.{min(unknown)}: is not a setting; "
                f"train_cfg has {', '.join(sorted(_TRAIN_LOOP_KEYS))}"
            )


def load_config(config: str | Path | Config, options: Mapping[str, Any] | None = None) -> Config:
    """Load a config that inherits a shipped one, upgraded to this release and without its helper variables.

    Args:
        config: A file, the name of a shipped config, or a loaded config, which is copied.
        options: Values by dotted key, as ``--cfg-options`` takes them.

    Raises:
        InputError: If the config cannot be loaded, or an option would have no effect.
    """
    loaded = copy.deepcopy(config) if isinstance(config, Config) else _read_config(config)
    filename = str(loaded.filename or "config.py")
    if loaded.get("runner_type") != "InsulatorRunner":
        raise InputError(f"{filename}: does not inherit a shipped config; run it with mmyolo's or mmdet's own script")
    migrate_run_config(loaded)
    adapt_stock_model(loaded)
    settings = select_settings(loaded)
    cfg = Config(
        settings, cfg_text=filename, filename=filename
    )  # without a text it reads the file, which may not exist
    for head in find_gain_scaled_heads(cfg) if cfg.get("fitted") else ():
        mark_default_weights(head, cfg.fitted.loss_weights)
    _apply_options(cfg, options or {})
    return cfg

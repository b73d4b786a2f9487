"""A record of a config that tells the user's later changes from those of an upgrade."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from mmengine.config import Config

from insulator_inspect.utils.files import hash_file

from ..compat.config_bases import list_config_files, list_inherited_files, read_shipped_hashes
from ..compat.custom_imports import MODULE_DIRECTORIES_KEY
from ..engine import migration
from ..engine.derived_config import find_gain_scaled_heads
from ..engine.loss_weights import get_explicit_weights
from ..engine.user_modules import hash_source, hash_user_modules
from ..model_zoo import is_zoo_checkpoint
from .config import ADJUSTABLE_SETTINGS, RUN_SELECTORS, expand_options, select_settings
from .shipped_edits import hash_edited_configs

_IGNORED_SETTINGS = (*ADJUSTABLE_SETTINGS, *RUN_SELECTORS, "fitted", MODULE_DIRECTORIES_KEY)
_PATH_KEY = re.compile(r"(load_from|checkpoint|data_root)$")


class ConfigFingerprint(TypedDict):
    """What a run was asked to be, before anything was derived from the data. It holds no local path."""

    settings: dict[str, str]  # see flatten_settings
    config_keys: list[str]  # those of settings in which the user's files differ from their shipped bases
    option_keys: list[str]  # those that the options set, each with the keys below it
    bases: list[str]  # the names of the shipped configs that are inherited
    edited_bases: dict[str, str]  # see hash_edited_configs
    sources_sha256: str | None  # of the user's config files; None for a config that was built in Python
    release_sha256: str  # of the shipped configs and the migration
    files: dict[str, str]  # the SHA-256 of each of the user's files that a setting names, by key
    modules: dict[str, str]  # see hash_user_modules


def _hash_text(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()


def _iterate_leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf. A list without dicts is one leaf."""
    if isinstance(node, list | tuple) and any(isinstance(child, dict | list | tuple) for child in node):
        node = dict(enumerate(node))
    if isinstance(node, dict) and node:
        for name, child in node.items():
            if name not in ("_scope_", "_delete_"):
                yield from _iterate_leaves(child, f"{key}.{name}" if key else str(name))
    else:
        yield key, node


def _format_value(value: Any, key: str = "") -> str:
    """Return a text that is equal for equal values, such as 1 and 1.0, or a tuple and a list."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | Path) and (_PATH_KEY.search(key) or Path(value).is_absolute()):
        name = Path(value).name
        return name if name == str(value) else f"{name} (path {_hash_text(str(Path(value)))[:8]})"
    return repr(value)


def flatten_settings(cfg: Config) -> dict[str, str]:
    """Return the text of each setting that affects a run's result, by dotted key. A directory is only hashed."""
    settings = {key: value for key, value in select_settings(cfg).items() if key not in _IGNORED_SETTINGS}
    texts = {key: _format_value(value, key) for key, value in _iterate_leaves(settings, "")}
    for head in find_gain_scaled_heads(cfg) if "model" in cfg else ():
        for key in get_explicit_weights(head):  # a default of the same number would be replaced
            texts[f"model.bbox_head.{key}.loss_weight"] = f"exactly {_format_value(head[key]['loss_weight'])}"
    return texts


def list_changed_keys(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return the keys whose values differ, those that both have first."""
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return sorted(keys, key=lambda key: key not in old or key not in new)


def describe_changed_keys(keys: Sequence[str], old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Return a clause with both values of the first few ``keys``."""
    clauses = [f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}" for key in keys[:3]]
    return ", ".join(clauses) + (f", and {len(keys) - 3} more settings differ" if len(keys) > 3 else "")


def list_option_keys(options: Mapping[str, Any]) -> list[str]:
    """Return the dotted keys that ``options`` set. A dict is merged, so it sets only its own keys."""
    keys = []
    for key, value in expand_options(options).items():
        if isinstance(value, dict) and not value.get("_delete_"):
            keys += list_option_keys({f"{key}.{name}": child for name, child in value.items()})
        else:
            keys.append(key)
    return keys


def overlaps_keys(key: str, other_keys: Sequence[str]) -> bool:
    """Return whether the dotted ``key`` is one of ``other_keys``, or is above or below one."""
    return any(f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in other_keys)


def hash_migration() -> str:
    """Return a hash that changes when an upgrade may migrate a config differently."""
    return hash_source(inspect.getsource(migration))


def _hash_named_files(cfg: Config) -> dict[str, str]:
    digests = {}
    for key, value in _iterate_leaves(select_settings(cfg), ""):
        is_path = isinstance(value, str) and Path(value).suffix and not key.startswith("fitted")
        if is_path and not key.endswith("data_root") and Path(value).is_file() and not is_zoo_checkpoint(Path(value)):
            digests[key] = hash_file(Path(value))
    return digests


def compute_config_fingerprint(cfg: Config, options: Mapping[str, Any], is_from_file: bool = True) -> ConfigFingerprint:
    """Fingerprint the result of ``load_config``.

    Args:
        cfg: The config, before planning changes it.
        options: The options that were applied to it.
        is_from_file: Whether ``load_config`` read its file, so that only ``options`` changed it since.
    """
    settings, config_keys = flatten_settings(cfg), []
    user_paths, base_paths = list_config_files(Path(cfg.filename))
    if user_paths or not is_from_file:
        inherited: dict[str, str] = {}
        for path in base_paths:
            inherited |= flatten_settings(Config.fromfile(path, import_custom_modules=False))
        config_keys = list_changed_keys(inherited, settings)
    sources = [hash_source(path.read_bytes()) for path in user_paths]
    return ConfigFingerprint(
        settings=settings,
        config_keys=config_keys,
        option_keys=list_option_keys(options),
        bases=[path.stem for path in base_paths],
        edited_bases=hash_edited_configs(list_inherited_files(Path(cfg.filename))),
        sources_sha256=_hash_text(" ".join(sources)) if is_from_file else None,
        release_sha256=_hash_text(" ".join([hash_migration(), *read_shipped_hashes().values()])),
        files=_hash_named_files(cfg),
        modules=hash_user_modules(cfg, user_paths),
    )


def describe_module_change(old: ConfigFingerprint, new: ConfigFingerprint) -> str | None:
    """Return a clause that names the user's modules whose code differs, if any does."""
    names = [name for name, digest in old["modules"].items() if new["modules"].get(name, digest) != digest]
    return f"the code of {', '.join(names)} has changed" if names else None


def describe_config_change(
    old: ConfigFingerprint, new: ConfigFingerprint, is_ignored: Callable[[str], bool]
) -> str | None:
    """Return a clause that says what the user changed, or None if nothing or only the release did.

    Args:
        old: The stored fingerprint.
        new: The present one.
        is_ignored: Whether to skip the setting with a given key.
    """
    # A file that is still there is compared by content, so it may move.
    file_keys = [key for key in old["files"] if key in new["files"] and not is_ignored(key)]
    if key := next((key for key in file_keys if old["files"][key] != new["files"][key]), None):
        return f"the file {key}={new['settings'][key]} has other contents"
    keys = list_changed_keys(old["settings"], new["settings"])
    keys = [key for key in keys if key not in file_keys and not is_ignored(key)]
    if keys and old["bases"] != new["bases"]:
        return f"its shipped bases were {old['bases']} and are now {new['bases']}"
    edits = old.get("edited_bases", {}).items() ^ new["edited_bases"].items()
    if keys and edits:  # the shipped content is gone, so any key may be the edit's
        names = ", ".join(sorted({f"configs/{name}" for name, _ in edits}))
        return f"{names} was edited: {describe_changed_keys(keys, old['settings'], new['settings'])}"
    config_keys, option_keys = {*old["config_keys"], *new["config_keys"]}, old["option_keys"] + new["option_keys"]
    is_unedited = old["sources_sha256"] is not None and old["sources_sha256"] == new["sources_sha256"]
    if is_unedited and old["release_sha256"] != new["release_sha256"]:
        config_keys = set()  # a file may compute its values from a shipped base, and so follow an upgrade
    keys = [key for key in keys if key in config_keys or overlaps_keys(key, option_keys)]
    return describe_changed_keys(keys, old["settings"], new["settings"]) if keys else describe_module_change(old, new)

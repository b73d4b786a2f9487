"""``_base_ = 'insulator_plugin::NAME'``. MMEngine resolves that syntax only for OpenMMLab's own packages.

MMEngine does not keep a config's list of bases either, so it is recorded here as they are resolved.
"""

import json
from pathlib import Path
from typing import Any

from mmengine.config import Config

BASE_PREFIX = "insulator_plugin::"
_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIRECTORY = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SHIPPED_HASHES_FILE = "shipped_hashes.json"  # in a checkout, users keep their own files in configs/ too

_get_stock_path, _read_stock_file = Config._get_cfg_path, Config._file2dict
_bases_by_file: dict[Path, list[Path]] = {}  # as of each file's latest load
_open_files: list[Path] = []  # the files that are being read, each a base of the one before it


def list_shipped_configs() -> dict[str, Path]:
    """Map the name of each shipped config to its path."""
    return {path.stem: path for path in sorted(CONFIG_DIRECTORY.rglob("*.py")) if path.parent.name != "_base_"}


def read_shipped_hashes() -> dict[str, str]:
    """Return the hash of each config as it was shipped, by its path relative to configs/."""
    return json.loads((CONFIG_DIRECTORY / SHIPPED_HASHES_FILE).read_bytes())


def list_product_files() -> list[Path]:
    """Return the files in configs/ that an upgrade replaces, including the bases."""
    return [CONFIG_DIRECTORY / name for name in read_shipped_hashes()]


def is_toolbox_config(path: Path) -> bool:
    """Return whether ``path`` is one of the configs that MMDetection or MMYOLO installs."""
    return ".mim" in path.parts


def list_inherited_files(path: Path) -> list[Path]:
    """Return a loaded config's file, and every file that it inherits directly or indirectly."""
    path = path.resolve()
    return [path, *(file for base in _bases_by_file.get(path, ()) for file in list_inherited_files(base))]


def list_config_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the user's files among a loaded config and its bases, and the shipped or toolbox files that they name."""
    path = path.resolve()
    if path in list_product_files() or is_toolbox_config(path):
        return [], [path]
    user_paths, base_paths = [path] if path.is_file() else [], []
    for base in _bases_by_file.get(path, ()):
        more_user_paths, more_base_paths = list_config_files(base)
        user_paths += more_user_paths
        base_paths += more_base_paths
    return user_paths, base_paths


def _get_base_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
    """Return the path and the scope of a base: a shipped config's name, or a path relative to configs/."""
    if not cfg_path.startswith(BASE_PREFIX):
        return _get_stock_path(cfg_path, filename)
    name = cfg_path.removeprefix(BASE_PREFIX).removesuffix(".py")
    path = list_shipped_configs().get(name, CONFIG_DIRECTORY / f"{name}.py")
    if not path.is_file():
        raise FileNotFoundError(f"{cfg_path} is none of the shipped configs: {', '.join(list_shipped_configs())}")
    return str(path), None


def _record_base_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
    path, scope = _get_base_path(cfg_path, filename)
    _bases_by_file.setdefault(Path(filename).resolve(), []).append(Path(path))
    return path, scope


def _names_recipe(path: Path) -> bool:
    return any(Path(base).stem in ("recipe", "recipe_416") for base in Config._get_base_files(str(path)))


def _read_file(filename: str, *args: Any, **kwargs: Any) -> tuple[dict, str, dict]:
    path = Path(filename).resolve()
    _bases_by_file.pop(path, None)
    _open_files.append(path)
    try:
        settings, text, environment = _read_stock_file(filename, *args, **kwargs)
    finally:
        _open_files.pop()
    if "image_size" in settings and is_toolbox_config(path) and _open_files and _names_recipe(_open_files[-1]):
        del settings["image_size"]  # a helper variable there. MMEngine refuses two bases that share a key
    return settings, text, environment


Config._get_cfg_path = staticmethod(_record_base_path)  # type: ignore[method-assign]
Config._file2dict = staticmethod(_read_file)  # type: ignore[method-assign]

"""MMEngine looks for ``custom_imports`` only on ``sys.path``. This adds the directory of the config that names them."""

import filecmp
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine.config import Config

MODULE_DIRECTORIES_KEY = "module_directories"  # in a run's config.py, which is not beside the modules

_read_stock_file = Config._file2dict
_directories_by_package: dict[str, Path] = {}


def list_custom_imports(settings: Mapping[str, Any] | Config) -> list[str]:
    """Return the module names in a config's ``custom_imports``."""
    imports = (settings.get("custom_imports") or {}).get("imports") or []
    return [imports] if isinstance(imports, str) else list(imports)


def _list_packages(settings: Mapping[str, Any] | Config) -> list[str]:
    return [name.partition(".")[0] for name in list_custom_imports(settings) if name != "insulator_plugin"]


def list_module_directories(cfg: Config) -> list[Path]:
    """Return the directories in which the modules of a loaded config were found beside a config file."""
    return sorted({_directories_by_package[name] for name in _list_packages(cfg) if name in _directories_by_package})


def _make_importable(name: str, directories: list[Path]) -> None:
    """Add the first of ``directories`` that has ``name`` to the end of ``sys.path``, where it hides no library."""
    specs = ((directory, PathFinder.find_spec(name, [str(directory)])) for directory in directories)
    directory, spec = next((pair for pair in specs if pair[1]), (None, None))
    if directory is None or spec is None:
        return
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    origin = getattr(find_spec(name), "origin", None)
    if spec.origin and origin and not (Path(origin).is_file() and filecmp.cmp(spec.origin, origin, shallow=False)):
        raise ImportError(f"{spec.origin} cannot be imported, because {origin} has the same name; rename it")
    _directories_by_package[name] = directory


def _read_file(filename: str, *args: Any, **kwargs: Any) -> tuple[dict, str, dict]:
    settings, text, environment = _read_stock_file(filename, *args, **kwargs)
    parent = Path(filename).resolve().parent
    directories = [parent, *((parent / path).resolve() for path in settings.get(MODULE_DIRECTORIES_KEY, ()))]
    for name in _list_packages(settings):
        _make_importable(name, directories)
    return settings, text, environment


Config._file2dict = staticmethod(_read_file)  # type: ignore[method-assign]

"""``_base_ = 'insulator_plugin::NAME'``. MMEngine resolves that syntax only for OpenMMLab's own packages."""

from pathlib import Path

from mmengine.config import Config

BASE_PREFIX = "insulator_plugin::"
_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIRECTORY = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_get_stock_path = Config._get_cfg_path


def list_shipped_configs() -> dict[str, Path]:
    """Map the name of each shipped config to its path."""
    return {path.stem: path for path in sorted(CONFIG_DIRECTORY.rglob("*.py")) if path.parent.name != "_base_"}


def is_toolbox_config(path: Path) -> bool:
    """Return whether ``path`` is one of the configs that MMDetection or MMYOLO installs."""
    return ".mim" in path.parts


def _get_base_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
    """Return the path and the scope of a base: a shipped config's name, or a path relative to configs/."""
    if not cfg_path.startswith(BASE_PREFIX):
        return _get_stock_path(cfg_path, filename)
    name = cfg_path.removeprefix(BASE_PREFIX).removesuffix(".py")
    path = list_shipped_configs().get(name, CONFIG_DIRECTORY / f"{name}.py")
    if not path.is_file():
        raise FileNotFoundError(f"{cfg_path} is none of the shipped configs: {', '.join(list_shipped_configs())}")
    return str(path), None


Config._get_cfg_path = staticmethod(_get_base_path)  # type: ignore[method-assign]

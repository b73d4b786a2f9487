"""Finding and hashing the user's own Python source: all that is neither installed in site-packages nor ours."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import Registry, root

from ..compat.custom_imports import list_custom_imports
from .derived_config import iterate_nested_dicts

# These may be editable installs, which are outside site-packages.
_PRODUCT_PACKAGES = {"insulator_plugin", "insulator_inspect", "mmengine", "mmcv", "mmdet", "mmyolo"}


def hash_source(source: bytes | str) -> str:
    """Return a SHA-256 of Python source that ignores comments, docstrings and formatting."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a JSON or YAML config, or a module that is not imported yet
        return hashlib.sha256(repr(source).encode()).hexdigest()
    for node in ast.walk(tree):
        is_scope = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if is_scope and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()


def _list_imports(path: Path, package: str) -> Iterator[str]:
    """Yield the absolute names that a file of ``package`` imports. Those after ``from`` may not be modules."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
                yield from (".".join(filter(None, [parent, node.module, alias.name])) for alias in node.names)


def _is_library_path(path: str) -> bool:
    directories = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    directories = [directory for directory in directories if directory != sys.prefix]  # Windows lists the prefix too
    return any(Path(path).resolve().is_relative_to(Path(directory).resolve()) for directory in directories)


def _find_user_specs(name: str) -> Iterator[ModuleSpec]:
    """Yield the specs of a dotted name's packages and of its module, if they are the user's. Nothing is imported."""
    top_name, *parts = name.split(".")
    if top_name in _PRODUCT_PACKAGES:
        return
    try:
        spec = find_spec(top_name)
    except ValueError:  # a module without a spec, such as __main__
        return
    if spec is None or (spec.origin and _is_library_path(spec.origin)):
        return
    while spec:
        if spec.origin and spec.origin.endswith(".py") and not _is_library_path(spec.origin):
            yield spec
        locations = list(spec.submodule_search_locations or ())
        # A finder uses only the last part of a name, and a dotted one would make it look up an unimported parent.
        child = PathFinder.find_spec(parts[0], locations) if parts and locations else None
        if child:
            child.name = f"{spec.name}.{parts.pop(0)}"
        spec = child


def _iterate_registries(registries: Iterable[Registry]) -> Iterator[Registry]:
    for registry in registries:
        yield registry
        yield from _iterate_registries(registry.children.values())


def _list_components(type_names: Iterable[str]) -> list[object]:
    """Return whatever any registry has under ``type_names``, with the base classes of each class."""
    names = {name.rpartition(".")[2] for name in type_names}
    registries = _iterate_registries(value for value in vars(root).values() if isinstance(value, Registry))
    components = [registry.module_dict[name] for registry in registries for name in names & registry.module_dict.keys()]
    return [base for component in components for base in getattr(component, "__mro__", [component])]


def hash_user_modules(cfg: Config, config_paths: Iterable[Path]) -> dict[str, str]:
    """Return ``hash_source`` of each of the user's modules that ``cfg`` depends on, by name.

    They are those in ``custom_imports``, those that define a component, those that the files ``config_paths`` import,
    and all that these import in turn. Of a script or a notebook, only the components themselves count.
    """
    type_names = [
        value
        for node in iterate_nested_dicts(cfg.to_dict())
        for key, value in node.items()
        if key in ("type", "constructor", "ema_type") and isinstance(value, str)
    ]
    components, pending = _list_components(type_names), set(list_custom_imports(cfg))
    pending |= {name for name in type_names if "." in name} | {component.__module__ for component in components}
    pending |= {name for path in config_paths for name in _list_imports(path, "")}
    digests, visited = {}, {"__main__"}
    while name := next(iter(pending - visited), None):
        visited.add(name)
        for spec in _find_user_specs(name):
            if spec.name not in digests and (path := Path(str(spec.origin))).is_file():
                digests[spec.name] = hash_source(path.read_bytes())
                pending.update(_list_imports(path, spec.parent or ""))
    for component in components:
        if component.__module__ == "__main__":
            with suppress(OSError, TypeError):  # an interactive session may keep no source
                digests[f"__main__.{component.__name__}"] = hash_source(inspect.getsource(component))  # type: ignore
    return dict(sorted(digests.items()))

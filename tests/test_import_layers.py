"""Imports point one way. The sources are parsed, not imported, so this takes milliseconds."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[1]
# From the top down. A subpackage may import only those of lower layers; one layer's members are independent.
LAYERS = {
    "insulator_plugin": [
        {"commands"},
        {"experiments"},
        {"apis"},
        {"export"},
        {"engine"},
        {"visualization"},
        {"evaluation"},
        {"datasets"},
        {"models"},
        {"compat"},
    ],
    "insulator_inspect": [
        {"review"},
        {"report"},
        {"pipeline"},
        {"store"},
        {"geometry"},
        {"inference"},
        {"io"},
        {"structures"},
        {"utils"},
    ],
}


def list_modules(package):
    """Map the name of each module in ``package`` to its path."""
    paths = REPO.joinpath(*package.split(".")).rglob("*.py")
    modules = {".".join(path.relative_to(REPO).with_suffix("").parts): path for path in paths}
    assert modules
    return {name.removesuffix(".__init__"): path for name, path in modules.items()}


def list_imports(path):
    """Return the absolute, dotted name of everything that a file imports, including inside functions."""
    package = ".".join(path.parent.relative_to(REPO).parts)
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def find_imports(package, forbidden_packages):
    """Return (module, imported name) for each import from one of ``forbidden_packages`` in ``package``."""
    prefixes = tuple(f"{name}." for name in forbidden_packages)
    modules = list_modules(package).items()
    return [
        (module, name) for module, path in modules for name in list_imports(path) if f"{name}.".startswith(prefixes)
    ]


@pytest.mark.parametrize("package", LAYERS)
def test_subpackages_import_only_lower_layers(package):
    forbidden = set()
    for layer in LAYERS[package]:
        forbidden |= layer
        for subpackage in layer:
            others = [f"{package}.{name}" for name in forbidden - {subpackage}]
            assert find_imports(f"{package}.{subpackage}", others) == []


def test_engine_does_not_import_evaluation():
    assert find_imports("insulator_plugin.engine", ["insulator_plugin.evaluation"]) == []


def test_no_command_imports_another():
    commands = list_modules("insulator_plugin.commands").keys()
    commands -= {"insulator_plugin.commands", "insulator_plugin.commands.options"}
    assert find_imports("insulator_plugin.commands", commands) == []


def test_inspect_package_imports_neither_torch_nor_openmmlab():
    forbidden = ["insulator_plugin", "torch", "torchvision", "mmcv", "mmdet", "mmengine", "mmyolo"]
    assert find_imports("insulator_inspect", forbidden) == []

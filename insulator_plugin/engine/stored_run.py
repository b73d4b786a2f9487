"""Reading where a run's data is. Checkpoints hold no paths, so this comes from config.py, which is never executed."""

import ast
import json
import os
from dataclasses import dataclass
from pathlib import Path

from insulator_inspect.utils.files import get_cache_directory, write_json

from .derived_config import DerivedConfig


@dataclass
class StoredRun:
    """The paths that a run's config.py records."""

    directory: Path  # where its config.py is now
    work_dir: Path  # where it was written
    derived_config: dict[str, str]  # the string fields of ``DerivedConfig``
    extra_roots: list[str]  # the data_root of each of its extra_datasets
    weight_sources: list[str]  # its load_from and its teacher

    def locate_data(self) -> list[str]:
        """Return ``DerivedConfig.data_paths``, following data that was moved together with the run."""
        paths = [self.derived_config["source"], self.derived_config["data_root"], *self.extra_roots]
        return [self._relocate(Path(path)) for path in paths]

    def _relocate(self, path: Path) -> str:
        if path.anchor != self.work_dir.anchor:
            return str(path)
        moved_path = Path(os.path.normpath(self.directory / os.path.relpath(path, self.work_dir)))
        has_moved = moved_path.exists() and (path.is_relative_to(self.work_dir) or not path.exists())
        return str(moved_path if has_moved else path)


def _list_weight_sources(values: dict[str, ast.expr]) -> list[str]:
    hook_nodes = ast.walk(values["default_hooks"]) if "default_hooks" in values else ()
    teachers = [node.value for node in hook_nodes if isinstance(node, ast.keyword) and node.arg == "teacher"]
    constants = [node.value for node in (values.get("load_from"), *teachers) if isinstance(node, ast.Constant)]
    return [value for value in constants if isinstance(value, str)]


def read_stored_run(config_path: Path) -> StoredRun | None:
    """Parse a config.py that ``train`` wrote. Return None for any other file, or a missing one."""
    try:
        statements = ast.parse(config_path.read_bytes()).body
    except OSError, SyntaxError, ValueError:
        return None
    values = {ast.unparse(node.targets[0]): node.value for node in statements if isinstance(node, ast.Assign)}
    match values.get("work_dir"), values.get("fitted"):
        case ast.Constant(value=str(work_dir)), ast.Call(keywords=keywords):
            constants = {str(k.arg): k.value.value for k in keywords if isinstance(k.value, ast.Constant)}
            derived_config = {key: value for key, value in constants.items() if isinstance(value, str)}
            if {"name", "source", "data_root"} <= derived_config.keys():
                nested = [node for k in keywords if k.arg == "extra_datasets" for node in ast.walk(k)]
                roots = [
                    ast.literal_eval(k.value) for k in nested if isinstance(k, ast.keyword) and k.arg == "data_root"
                ]
                return StoredRun(
                    config_path.parent.resolve(), Path(work_dir), derived_config, roots, _list_weight_sources(values)
                )
    return None


def _get_location_path(derived_config: DerivedConfig) -> Path:
    return (
        get_cache_directory()
        / "data-locations"
        / f"{derived_config.images_sha256[:16]}-{derived_config.annotations_sha256[:16]}.json"
    )


def save_data_location(derived_config: DerivedConfig) -> None:
    """Keep the data's paths in the cache, for a checkpoint that is copied out of its run directory."""
    write_json(_get_location_path(derived_config), derived_config.data_paths)


def find_training_data(derived_config: DerivedConfig, config_path: Path, checkpoint_path: Path) -> list[str]:
    """Return the ``data_paths`` of a checkpoint's ``fitted``. They are absolute only if known.

    They come from the given config or the config.py beside the checkpoint, if it has the same data fingerprint, and
    else from the cache.
    """
    given_run, adjacent_run = read_stored_run(config_path), read_stored_run(checkpoint_path.with_name("config.py"))
    if not derived_config.images_sha256:  # from 0.1.0, which stored absolute paths and no fingerprint
        if (
            adjacent_run
            and adjacent_run.derived_config["name"] == derived_config.name
            and not Path(derived_config.data_root).exists()
        ):
            return adjacent_run.locate_data()
        return derived_config.data_paths
    for run in filter(None, (given_run, adjacent_run)):
        if all(
            run.derived_config.get(key) == getattr(derived_config, key)
            for key in ("images_sha256", "annotations_sha256")
        ):
            return run.locate_data()
    if (path := _get_location_path(derived_config)).is_file():
        return json.loads(path.read_bytes())
    return derived_config.data_paths

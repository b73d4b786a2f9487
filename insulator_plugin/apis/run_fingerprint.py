"""A run's fingerprint.json: the config, the code and the data that it was started with."""

import copy
import json
from pathlib import Path
from typing import TypedDict

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_json
from insulator_inspect.utils.manifest import record_outputs

from ..datasets.fingerprint import SourceFingerprint, compute_source_fingerprint
from ..datasets.mixing import read_datasets
from ..datasets.spec import DatasetSpec
from ..engine.run_directory import FINGERPRINT_FILE
from .config import load_config
from .config_fingerprint import (
    ConfigFingerprint,
    describe_changed_keys,
    flatten_settings,
    hash_migration,
    list_changed_keys,
    overlaps_keys,
)
from .training_data import apply_config_defaults


class InputFingerprint(TypedDict):
    """The inputs of a run. A table's row keeps them too."""

    config: ConfigFingerprint
    data: SourceFingerprint


class RunFingerprint(InputFingerprint):
    """The inputs, and the settings of the config.py that was written from them."""

    resolved_settings: dict[str, str]
    migration_sha256: str  # when config.py was last written


def fingerprint_data(cfg: Config, dataset_spec: DatasetSpec) -> SourceFingerprint:
    """Fingerprint the data that a new run of ``cfg`` would read, before any split is made for it."""
    dataset_spec, datasets = apply_config_defaults(copy.deepcopy(cfg), dataset_spec)
    return compute_source_fingerprint(read_datasets(datasets), dataset_spec)


def read_run_fingerprint(directory: Path) -> RunFingerprint | None:
    """Return None for a run of an earlier release, which has no such file."""
    if not (path := directory / FINGERPRINT_FILE).is_file():
        return None
    try:
        fingerprint = json.loads(path.read_bytes())
    except ValueError:
        fingerprint = None
    if not isinstance(fingerprint, dict) or not fingerprint.keys() >= RunFingerprint.__required_keys__:
        raise InputError(f"{path}: is damaged; delete it to use the run without checking its config")
    return fingerprint  # type: ignore[return-value]


def write_run_fingerprint(directory: Path, inputs: InputFingerprint) -> None:
    """Store ``inputs`` with the present settings of the run's config.py."""
    fingerprint = RunFingerprint(
        config=inputs["config"],
        data=inputs["data"],
        resolved_settings=flatten_settings(load_config(directory / "config.py")),
        migration_sha256=hash_migration(),
    )
    with record_outputs(directory, [FINGERPRINT_FILE]):
        write_json(directory / FINGERPRINT_FILE, fingerprint)


def describe_resolved_change(fingerprint: RunFingerprint, cfg: Config, ignored_keys: list[str]) -> str | None:
    """Return a clause that says how ``cfg``, a run's config.py or a copy, was edited other than in its data's paths."""
    if fingerprint["migration_sha256"] != hash_migration():
        return None
    old, new = fingerprint["resolved_settings"], flatten_settings(cfg)
    keys = [
        key
        for key in list_changed_keys(old, new)
        if not key.endswith("data_root") and not overlaps_keys(key, ignored_keys)
    ]
    return f"{cfg.filename} was edited: {describe_changed_keys(keys, old, new)}" if keys else None

"""Checking that a run continues with the settings and the data that it started with, wherever that data is now."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_json
from insulator_inspect.utils.portability import get_relative_path

from ..datasets.annotations.structures import AnnotationSet
from ..datasets.fingerprint import compute_fingerprint
from ..datasets.mixing import DatasetOptions, read_datasets, resolve_annotation_source
from ..datasets.sources import locate_dataset
from ..datasets.spec import DatasetSpec
from ..engine.checkpoint import read_checkpoint, write_best_checkpoint
from ..engine.derived_config import DerivedConfig, apply_data_location, format_override
from ..engine.stored_run import read_stored_run
from .config import load_config

_ADJUSTABLE_SETTINGS = ("precision", "cache_mb")
_RUN_SELECTORS = ("resume", "work_dir")  # these keys select the run, and do not configure it


class RunFinishedError(InputError):
    """The run has reached the end of its schedule, and its last.pth has been deleted since."""


def _find_changed_data_options(dataset_spec: DatasetSpec, derived_config: DerivedConfig) -> list[str]:
    """Return the data options that are given, and differ from the run's."""
    rename = {old: new for options in derived_config.datasets for old, new in options["rename"].items()}
    has_roles = dataset_spec.insulator_classes or dataset_spec.defect_classes
    source_count = 1 + len(dataset_spec.extra_sources)
    is_changed = {
        "number of --data": dataset_spec.source is not None and source_count != len(derived_config.datasets),
        "--data-weights": dataset_spec.weights and list(dataset_spec.weights) != derived_config.dataset_weights,
        "--all-labeled": dataset_spec.all_labeled and not derived_config.all_labeled,
        "--rename": dataset_spec.rename and dict(dataset_spec.rename) != rename,
        "--insulator-class or --defect-class": (
            has_roles and dataset_spec.get_roles(derived_config.classes, derived_config.roles) != derived_config.roles
        ),
    }
    for key, value in dataset_spec.policy.items():
        is_changed[f"--{key.replace('_', '-')}"] = derived_config.policy.get(key) != value
    return [name for name, changed in is_changed.items() if changed]


def _load_settings(directory: Path, config_name: str, dataset_spec: DatasetSpec, overrides: dict) -> Config:
    stored_cfg = load_config(directory / "config.py")
    derived_config = DerivedConfig(**stored_cfg.fitted)
    # The original options are already in config.py, where their values may be rewritten or their keys nested.
    new_overrides = {
        key: value
        for key, value in overrides.items()
        if key not in _RUN_SELECTORS
        and (key in _ADJUSTABLE_SETTINGS or format_override(key, value) not in derived_config.overrides)
    }
    cfg = load_config(directory / "config.py", new_overrides)
    changed = [key for key in cfg if cfg[key] != stored_cfg.get(key) and key not in _ADJUSTABLE_SETTINGS]
    if config_name not in (derived_config.name, "config"):
        changed.append("config")
    if changed := changed + _find_changed_data_options(dataset_spec, derived_config):
        raise InputError(
            f"Cannot resume {directory}: it was started with another {changed[0]}. "
            "Repeat the original options, or use a new --work-dir"
        )
    return cfg


def _point_split_at(split_directory: Path, data_path: Path) -> None:
    path = split_directory / "source.json"
    relative_path = get_relative_path(data_path.resolve(), split_directory.resolve()).as_posix()
    write_json(path, {**json.loads(path.read_bytes()), "data": relative_path})


def _read_annotations(datasets: list[DatasetOptions], own_split: Path | None) -> AnnotationSet:
    """Read ``datasets``, the first of them through ``own_split`` if the run has one."""
    if own_split is None:
        return read_datasets(datasets)
    with tempfile.TemporaryDirectory() as temp_directory:  # the run's split is changed only after the data is accepted
        split_copy = Path(shutil.copytree(own_split, Path(temp_directory, "split")))
        _point_split_at(split_copy, resolve_annotation_source(datasets[0]).path)
        return read_datasets([{**datasets[0], "data_root": str(split_copy)}, *datasets[1:]])


def _count_training_images(directory: Path) -> int | None:
    """Recover the size of train from best.pth, for a run that has no fingerprint."""
    if not (directory / "best.pth").exists():
        return None
    meta = read_checkpoint(directory / "best.pth")["meta"]
    return round(meta["images_seen"] / meta["history"][-1]["epoch"])


def _check_data(directory: Path, derived_config: DerivedConfig, annotations: AnnotationSet) -> DerivedConfig:
    """Return ``derived_config`` with the fingerprint of ``annotations``, which must be the run's data."""

    def describe_change(reason: str) -> InputError:
        return InputError(
            f"Cannot resume {directory}: {reason}. Restore the data, give the original as --data, "
            "or start a new run in another --work-dir"
        )

    annotations.check_valid()
    location = f"{annotations.root} or another --data" if derived_config.extra_datasets else annotations.root
    if annotations.classes != derived_config.classes[: len(annotations.classes)]:  # the rest are from --weights
        raise describe_change(f"its classes are {derived_config.classes}, but the data has {annotations.classes}")
    if missing_splits := sorted({"train", "val"} - set(annotations.splits)):
        raise describe_change(f"{annotations.root} has no {missing_splits[0]} split")
    fingerprint, image_count = compute_fingerprint(annotations), len(annotations.get_split("train"))
    if not derived_config.images_sha256:
        if (expected_count := _count_training_images(directory)) not in (None, image_count):
            raise describe_change(f"it had {expected_count} training images, but {annotations.root} has {image_count}")
    elif fingerprint.images_sha256 != derived_config.images_sha256:
        raise describe_change(f"train or val images in {location} were added, removed or changed")
    elif fingerprint.annotations_sha256 != derived_config.annotations_sha256:
        raise describe_change(f"train or val labels in {location} were changed")
    return replace(derived_config, **fingerprint._asdict())


def _check_last_checkpoint(directory: Path) -> None:
    last_path, best_path, history_path = (directory / name for name in ("last.pth", "best.pth", "history.json"))
    if not last_path.exists():
        history = json.loads(history_path.read_bytes()) if history_path.is_file() else [{}]
        next_step = f"Use {best_path} as it is, or pass it as --weights to a new run in another --work-dir"
        if history[-1].get("progress", 0) >= 1:
            raise RunFinishedError(f"Cannot resume {directory}: the run is finished, and has no last.pth. {next_step}")
        raise InputError(f"Cannot resume {directory}: its last.pth is missing. {next_step}")
    checkpoint = read_checkpoint(last_path)
    if "optimizer" not in checkpoint or "loop" not in checkpoint["meta"]:
        raise InputError(f"Cannot resume {directory}: {last_path} has no optimizer state; pass it as --weights instead")
    if not best_path.exists() and len(checkpoint["meta"]["history"]) == 1 and checkpoint["meta"]["thresholds"]:
        write_best_checkpoint(best_path, checkpoint)  # the run was killed between its first last.pth and best.pth


def plan_resumed_run(directory: Path, config_name: str, dataset_spec: DatasetSpec, overrides: dict) -> Config:
    """Return the config with which the run in ``directory`` continues. ``dataset_spec`` may give moved data."""
    if (run := read_stored_run(directory / "config.py")) is None:
        raise InputError(
            f"Cannot resume {directory}: it has a checkpoint, but no config.py written by train. "
            "Restore that file, or give another --work-dir"
        )
    cfg = _load_settings(directory, config_name, dataset_spec, overrides)
    derived_config, (source, data_root, *extra_sources) = DerivedConfig(**cfg.fitted), run.locate_data()
    own_split = run.directory / "split" if data_root != source else None
    if dataset_spec.source is not None:
        given_path = locate_dataset(dataset_spec.source, detect_idd=not derived_config.yolo_names)
        if given_path not in (own_split, Path(source)):
            if not derived_config.images_sha256 and Path(source).exists():  # no fingerprint can verify a copy
                raise InputError(f"Cannot resume {directory}: it was started with another --data, {source}")
            source = str(given_path)
        extra_sources = [str(locate_dataset(extra_source)) for extra_source in dataset_spec.extra_sources]
    if missing := [path for path in (source, *extra_sources) if not Path(path).exists()]:
        raise InputError(
            f"Cannot resume {directory}: its data is no longer at {missing[0]}. Give the new path as --data"
        )
    if own_split and not (own_split / "source.json").is_file():
        raise InputError(f"Cannot resume {directory}: its split is missing. Restore {own_split}, or start a new run")

    datasets = derived_config.with_data_paths([source, source, *extra_sources]).datasets
    if dataset_spec.yolo_names:  # other names change the classes, which _check_data reports
        for options in [options for options in datasets if options["yolo_names"]] or datasets[:1]:
            options["yolo_names"] = list(dataset_spec.yolo_names)
    dataset_spec.locate_report_images(datasets)
    derived_config = _check_data(directory, derived_config, _read_annotations(datasets, own_split))
    _check_last_checkpoint(directory)
    if own_split:
        _point_split_at(own_split, resolve_annotation_source(datasets[0]).path)
    apply_data_location(cfg, derived_config.with_data_paths([source, str(own_split or source), *extra_sources]))
    return cfg

"""Checking that a run continues with the settings and the data that it started with, wherever that data is now."""

import json
import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_json
from insulator_inspect.utils.portability import get_relative_path

from ..datasets.annotations.structures import AnnotationSet
from ..datasets.fingerprint import compute_fingerprint, hash_labels
from ..datasets.mixing import DatasetOptions, read_datasets, resolve_annotation_source
from ..datasets.sources import locate_dataset
from ..datasets.spec import DatasetSpec
from ..engine.checkpoint import read_checkpoint, write_best_checkpoint
from ..engine.derived_config import DerivedConfig, apply_data_location, format_override, remove_local_paths
from ..engine.initial_weights import get_distillation_cfg
from ..engine.lineage import hash_teacher
from ..engine.stored_run import read_stored_run
from .config import ADJUSTABLE_SETTINGS, RUN_SELECTORS, load_config
from .config_fingerprint import (
    ConfigFingerprint,
    describe_changed_keys,
    describe_config_change,
    describe_module_change,
    flatten_settings,
    list_changed_keys,
    overlaps_keys,
)
from .run_fingerprint import RunFingerprint, describe_resolved_change, read_run_fingerprint

logger = logging.getLogger(__name__)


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


def _describe_config_edit(
    stored: RunFingerprint, stored_cfg: Config, given_cfg: Config, given: ConfigFingerprint, has_data_option: bool
) -> str | None:
    """Return a clause that says what the user changed in the run's config.py, in the given config or in a module."""
    old = stored["config"]
    option_keys = old["option_keys"] + given["option_keys"]  # options may be omitted, and _load_settings checks them

    def is_ignored(key: str) -> bool:
        if key in old["files"] and old["settings"][key] == given["settings"].get(key):
            return True  # initial weights, which a resume does not read
        return overlaps_keys(key, option_keys) or (has_data_option and key.endswith("data_root"))

    if change := describe_resolved_change(stored, stored_cfg, []):
        return change
    if given_cfg.get("fitted") and remove_local_paths(given_cfg.fitted) == remove_local_paths(stored_cfg.fitted):
        return describe_resolved_change(stored, given_cfg, option_keys) or describe_module_change(old, given)
    return describe_config_change(old, given, is_ignored)


def _load_settings(
    directory: Path, stored_cfg: Config, config_name: str, dataset_spec: DatasetSpec, overrides: dict
) -> Config:
    derived_config = DerivedConfig(**stored_cfg.fitted)
    # The original options are already in config.py, where their values may be rewritten or their keys nested.
    new_overrides = {
        key: value
        for key, value in overrides.items()
        if key not in RUN_SELECTORS
        and (key in ADJUSTABLE_SETTINGS or format_override(key, value) not in derived_config.overrides)
    }
    cfg = load_config(directory / "config.py", new_overrides)
    old, new = flatten_settings(stored_cfg), flatten_settings(cfg)
    changed = _find_changed_data_options(dataset_spec, derived_config)
    if config_name not in (derived_config.name, "config"):
        changed.insert(0, f"config, {derived_config.name}")
    if keys := list_changed_keys(old, new):
        changed.insert(0, f"{keys[0].split('.')[0]}: {describe_changed_keys(keys, old, new)}")
    if changed:
        raise InputError(
            f"Cannot resume {directory}: it was started with another {changed[0]}. "
            "Repeat the original options, or use a new --work-dir"
        )
    return cfg


def _update_split_source(split_directory: Path, data_path: Path) -> None:
    path = split_directory / "source.json"
    relative_path = get_relative_path(data_path.resolve(), split_directory.resolve()).as_posix()
    write_json(path, {**json.loads(path.read_bytes()), "data": relative_path})


def _read_annotations(datasets: list[DatasetOptions], own_split: Path | None) -> AnnotationSet:
    """Read ``datasets``, the first of them through ``own_split`` if the run has one."""
    if own_split is None:
        return read_datasets(datasets)
    with tempfile.TemporaryDirectory() as temp_directory:  # the run's split is changed only after the data is accepted
        split_copy = Path(shutil.copytree(own_split, Path(temp_directory, "split")))
        _update_split_source(split_copy, resolve_annotation_source(datasets[0]).path)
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


def _check_ignored_regions(directory: Path, stored: RunFingerprint, datasets: list[DatasetOptions]) -> None:
    """Compare the labels again, since the hash in a checkpoint omits crowd regions."""
    if not stored["data"]["labels"].keys() >= {"train", "val"}:
        return  # the run made its own splits, which are not those of the fingerprint
    annotations = read_datasets(datasets)
    for split in {"train", "val"} & set(annotations.splits):
        if hash_labels(annotations.get_split(split)) != stored["data"]["labels"][split]:
            raise InputError(
                f"Cannot resume {directory}: {split} labels were changed. Restore them, or use a new --work-dir"
            )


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


def plan_resumed_run(
    directory: Path, given_cfg: Config, given: ConfigFingerprint, dataset_spec: DatasetSpec, overrides: dict
) -> Config:
    """Return the config with which the run in ``directory`` continues.

    Args:
        directory: The run directory.
        given_cfg: The command's config, which must be the one that the run was started with, or its config.py.
        given: The fingerprint of ``given_cfg``.
        dataset_spec: The command's data options. They may give moved data.
        overrides: The options that were applied to ``given_cfg``.
    """
    if (run := read_stored_run(directory / "config.py")) is None:
        raise InputError(
            f"Cannot resume {directory}: it has a checkpoint, but no config.py written by train. "
            "Restore that file, or give another --work-dir"
        )
    stored_cfg, stored = load_config(directory / "config.py"), read_run_fingerprint(directory)
    cfg = _load_settings(directory, stored_cfg, Path(given_cfg.filename).stem, dataset_spec, overrides)
    if stored and (change := _describe_config_edit(stored, stored_cfg, given_cfg, given, bool(dataset_spec.source))):
        raise InputError(f"Cannot resume {directory}: {change}. Undo the change, or use a new --work-dir")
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
    if stored:
        _check_ignored_regions(directory, stored, datasets)
    _check_last_checkpoint(directory)
    if derived_config.teacher_sha256 and (digest := hash_teacher(cfg)) != derived_config.teacher_sha256:
        logger.warning(
            f"The teacher '{get_distillation_cfg(cfg)['teacher']}' has changed since {directory} was started: its "
            f"SHA-256 was {derived_config.teacher_sha256[:12]} and is now {digest[:12]}. "
            "Any remaining steps use the new one."
        )
    if own_split:
        _update_split_source(own_split, resolve_annotation_source(datasets[0]).path)
    apply_data_location(cfg, derived_config.with_data_paths([source, str(own_split or source), *extra_sources]))
    return cfg

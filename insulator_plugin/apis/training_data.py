"""Choosing, splitting and checking the datasets of a new run, and finding them again for a trained model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.manifest import record_outputs

from ..datasets.annotations.structures import AnnotationSet
from ..datasets.mixing import DatasetOptions, read_datasets, resolve_annotation_source
from ..datasets.sources import DEFAULT_DATA, is_synthetic
from ..datasets.spec import DatasetSpec
from ..datasets.splits.assignment import check_training_splits, complete_splits, get_missing_split_ratios
from ..datasets.splits.grouping import find_groups
from ..datasets.splits.leakage import describe_leaks
from ..engine.derived_config import DerivedConfig, group_datasets_by_root
from ..engine.run_directory import check_run_files

logger = logging.getLogger(__name__)


def _list_config_datasets(cfg: Config) -> list[DatasetOptions]:
    """Return the options of each distinct ``data_root`` in the config's training dataset."""
    datasets = [
        DatasetOptions(
            data_root=data_root,
            yolo_names=list(node.get("yolo_names", ())),
            rename=dict(node.get("rename") or {}),
            policy=dict(node.get("policy") or {}),  # type: ignore[typeddict-item]
            unlabeled_classes=list(node.get("unlabeled_classes", ())),
        )
        for data_root, (node, *_) in group_datasets_by_root(cfg.train_dataloader).items()
    ]
    if not datasets:
        raise InputError(f"{cfg.filename}: train_dataloader.dataset has no InsulatorDataset")
    return datasets


def _check_weights(weights: Sequence[float], dataset_count: int) -> None:
    if dataset_count == 1 or len(weights) != dataset_count:
        raise InputError(
            f"--data-weights needs one value for each of several --data, got {len(weights)} for {dataset_count}"
        )
    if not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"--data-weights must be greater than 0, got {list(weights)}")


def apply_config_defaults(cfg: Config, dataset_spec: DatasetSpec) -> tuple[DatasetSpec, list[DatasetOptions]]:
    """Return ``dataset_spec``, with the config's datasets if it names none, and the options of each dataset."""
    defaults, stored = _list_config_datasets(cfg), cfg.get("fitted")
    roots = [options["data_root"] for options in defaults]
    if dataset_spec.source is None:
        dataset_spec = replace(dataset_spec, source=roots[0], extra_sources=roots[1:])
        if stored:
            dataset_spec.all_labeled |= stored.get("all_labeled", False)
            dataset_spec.weights = dataset_spec.weights or stored.get("dataset_weights")
        elif others := group_datasets_by_root(cfg.val_dataloader).keys() - {*roots, DEFAULT_DATA}:
            raise InputError(
                f"val_dataloader has data_root {min(others)}, but validation uses the val split of {roots}; "
                "put both splits in one dataset, for example with a data.yaml"
            )
    dataset_count = 1 + len(dataset_spec.extra_sources)
    if stored:  # what the earlier run derived does not apply to other data
        cfg.train_dataloader.sampler.pop("weights", None)
        for options in defaults:
            options["unlabeled_classes"] = []
    elif len(roots) not in (1, dataset_count):
        raise InputError(f"{cfg.filename}: has {len(roots)} datasets, but --data is given {dataset_count} times")
    if dataset_spec.weights is not None:
        _check_weights(dataset_spec.weights, dataset_count)
    return dataset_spec, dataset_spec.resolve_datasets(defaults)


def _describe_dataset(annotations: AnnotationSet, options: DatasetOptions) -> None:
    sizes = ", ".join(f"{name} {len(annotations.get_split(name))}" for name in annotations.splits)
    classes = ", ".join(annotations.classes)
    logger.info("%s: %s labels; classes %s; images: %s", annotations.root, annotations.format, classes, sizes)
    if is_synthetic(annotations.root) and "val" in annotations.splits:
        logger.warning("  These scenes are synthetic. Scores on them say nothing about real images.")
    if options["unlabeled_classes"]:
        logger.info("  Not labeled here, so not trained as background: %s", ", ".join(options["unlabeled_classes"]))
    for line in annotations.summarize_issues():
        logger.info("  %s", line)


def prepare_datasets(
    dataset_spec: DatasetSpec, datasets: Sequence[DatasetOptions], run_directory: Path
) -> tuple[list[DatasetOptions], AnnotationSet]:
    """Check the datasets and log a summary. If the first lacks train or val, write a split of it in the run.

    Returns:
        The options with which training reads each dataset, and the union of their annotations.
    """
    datasets, annotation_sets = list(datasets), [read_datasets([options]) for options in datasets]
    for annotations in annotation_sets:
        annotations.check_valid()
    for annotations in annotation_sets[1:]:
        annotations.get_split("train")
    first, union = annotation_sets[0], read_datasets(datasets)
    roles = dataset_spec.get_roles(union.classes, union.roles)
    uses_other_val = union.records[0].is_rendered and "val" in union.splits
    if get_missing_split_ratios(first.splits) and not uses_other_val:
        split_directory = run_directory.resolve() / "split"
        check_run_files(run_directory, ["split"])
        groups = find_groups(first, roles)
        with record_outputs(run_directory, ["split"]):
            complete_splits(first, groups, resolve_annotation_source(datasets[0]), split_directory)
        logger.info(
            "The data lacks a train or a val split, so one was made that keeps groups whole: %s", split_directory
        )
        datasets[0] = {**datasets[0], "data_root": str(split_directory)}
        annotation_sets[0], union = read_datasets(datasets[:1]), read_datasets(datasets)
    for annotations, options in zip(annotation_sets, datasets, strict=True):
        _describe_dataset(annotations, options)
    for line in describe_leaks(union, find_groups(union, roles)):
        logger.warning("  %s", line)
    check_training_splits(union)
    return datasets, union


def resolve_model_datasets(derived_config: DerivedConfig, dataset_spec: DatasetSpec) -> list[DatasetOptions]:
    """Return the datasets on which to evaluate a model: those of ``dataset_spec``, or else all that it was trained on.

    A training dataset is read as it was then, with any split that training made for it.
    """
    first, *extra_datasets = derived_config.datasets
    source_path = Path(derived_config.source)
    if dataset_spec.source is None and source_path.is_absolute() and source_path.exists():
        extra_sources = [options["data_root"] for options in extra_datasets]
        if missing := [source for source in extra_sources if not Path(source).exists()]:
            raise InputError(f"{missing[0]}: a training dataset is no longer there; give each dataset as --data")
        dataset_spec = replace(dataset_spec, source=derived_config.source, extra_sources=extra_sources)
    defaults: list[DatasetOptions] = [first, {**first, "data_root": derived_config.source}, *extra_datasets]
    dataset_spec = replace(dataset_spec, all_labeled=dataset_spec.all_labeled or derived_config.all_labeled)
    datasets = dataset_spec.resolve_datasets([options for options in defaults if Path(options["data_root"]).anchor])
    for options in datasets:
        if options["data_root"] == derived_config.source:
            if not Path(derived_config.data_root).exists():
                raise InputError(f"{derived_config.data_root}: the run's split is missing; give its new path as --data")
            options["data_root"] = derived_config.data_root
    return datasets

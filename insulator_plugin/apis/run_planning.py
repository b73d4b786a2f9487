"""Resolving a config and a ``DatasetSpec`` into the config of a new run, or of a resumed one."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import DATASETS

from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.manifest import record_outputs
from insulator_inspect.utils.portability import get_relative_path

from ..compat.custom_imports import MODULE_DIRECTORIES_KEY, list_custom_imports, list_module_directories
from ..datasets.annotations.coco_ids import find_main_file
from ..datasets.annotations.structures import AnnotationSet
from ..datasets.cache import IMAGE_CACHE
from ..datasets.dataset import InsulatorDataset
from ..datasets.detail_scale import compute_median_box_sizes
from ..datasets.enclosure import compute_enclosed_fractions, find_multi_label_classes
from ..datasets.fingerprint import compute_fingerprint
from ..datasets.mixing import DatasetOptions, has_report, list_union_classes, read_datasets
from ..datasets.spec import DatasetSpec
from ..datasets.splits.seen_images import find_teacher_leaks
from ..datasets.splits.sufficiency import describe_small_val, describe_unchecked_images, list_rare_classes
from ..engine.checkpoint import Checkpoint, get_checkpoint_classes, read_checkpoint
from ..engine.derived_config import (
    DerivedConfig,
    apply_data_location,
    apply_derived_config,
    check_image_size,
    derive_anchors,
    derive_detail_scales,
    find_ignored_region_conflict,
    format_override,
    group_datasets_by_root,
)
from ..engine.fine_tuning import adapt_recipe, plan_retention
from ..engine.initial_weights import choose_anchors, prepare_initial_weights
from ..engine.lineage import find_inherited_datasets, hash_teacher, replace_leaking_teacher
from ..engine.run_directory import RUN_FILES, check_resumed_run_files, check_run_files, has_checkpoint
from ..engine.settings import check_training_settings
from .config_fingerprint import compute_config_fingerprint
from .resume import plan_resumed_run
from .training_data import apply_config_defaults, prepare_datasets

logger = logging.getLogger(__name__)


@dataclass
class TrainingRequest:
    """What to train, on which data, and where."""

    cfg: Config  # with the user's options applied
    dataset_spec: DatasetSpec
    work_dir: Path | None = None
    resume: bool = False
    is_from_file: bool = True  # false for a ``Config`` object, which may differ from its file

    @property
    def continues_run(self) -> bool:
        """Whether there is a checkpoint to resume from."""
        return self.resume and self.work_dir is not None and has_checkpoint(self.work_dir)


def _check_ignored_regions(cfg: Config, datasets: list[DatasetOptions]) -> None:
    """Refuse partly labeled data if ``cfg`` would train its ignored regions as background."""
    if not (component := find_ignored_region_conflict(cfg)):
        return
    for options in datasets:
        if options["unlabeled_classes"]:
            reason, hint = f"does not label {options['unlabeled_classes']}", "--all-labeled if they are absent"
        elif any(record.is_partly_checked for record in read_datasets([options]).records):
            reason, hint = "has regions that nobody checked", "mark each reviewed image as fully checked"
        else:
            continue
        raise InputError(
            f"{options['data_root']}: {reason}, and {component} would train them as background there. "
            f"Use a model with a YOLOv5 or YOLOv8 loss, or {hint}"
        )


def _keep_checkpoint_classes(
    checkpoint: Checkpoint, dataset_spec: DatasetSpec, datasets: list[DatasetOptions]
) -> dict[str, str | None]:
    """If a dataset is a report, add the classes that only ``checkpoint`` has to every dataset's unlabeled classes.

    Returns:
        The role of each such class.
    """
    if not has_report(datasets):
        return {}
    replaced = {*read_datasets(datasets).classes, *map(normalize_class_name, dataset_spec.rename)}
    kept = [name for name in get_checkpoint_classes(checkpoint) if name not in replaced]
    for options in () if dataset_spec.all_labeled else datasets:
        options["unlabeled_classes"] = list_union_classes([options["unlabeled_classes"], kept])
    roles = checkpoint["meta"].get("dataset_meta", {}).get("roles", {})
    return {name: roles.get(name) for name in kept}


def _verify_images(cfg: Config, annotations: AnnotationSet) -> None:
    """Decode train and val at the resolutions that training reads, which also fills the cache."""
    IMAGE_CACHE.resize(cfg.cache_mb)
    IMAGE_CACHE.preload([record.path for record in annotations.get_split("val")], cfg.image_size)
    for nodes in group_datasets_by_root(cfg.train_dataloader).values():
        for node in nodes:
            DATASETS.build({**node, "type": InsulatorDataset, "pipeline": []}).verify_images()


def _log_retention(derived_config: DerivedConfig, annotations: AnnotationSet) -> None:
    if "boxes" in derived_config.retained_outputs:
        logger.info("Fine-tuning on little data: the starting model's outputs are kept wherever no label differs.")
    elif all(record.is_partly_checked for record in annotations.records):
        logger.warning(
            "No image is marked as fully checked, so the only background is around decided boxes, and false detections "
            "may increase. Mark some images as fully checked, or add a fully labeled --data."
        )


def _plan_validation(derived_config: DerivedConfig, annotations: AnnotationSet) -> None:
    """Record what val is too small to choose, and log what it cannot measure."""
    val, classes = annotations.get_split("val"), derived_config.classes
    if small_val_note := describe_small_val(annotations, derived_config.roles):
        logger.warning(f"{small_val_note} So none is printed, and best.pth gets the final weights.")
        derived_config.has_small_val, derived_config.rare_val_classes = True, list(classes)
        return
    derived_config.rare_val_classes = list_rare_classes(val, classes)
    for note in describe_unchecked_images(val):
        logger.warning(f"Val: {note}")


def _derive_run_config(request: TrainingRequest, overrides: dict, directory: Path) -> None:
    """Read and check the data, and write all that follows from it into ``request.cfg``."""
    cfg = request.cfg
    checkpoint = read_checkpoint(cfg.load_from) if cfg.get("load_from") else None
    dataset_spec, sources = apply_config_defaults(cfg, request.dataset_spec)
    kept_roles = _keep_checkpoint_classes(checkpoint, dataset_spec, sources) if checkpoint else {}
    _check_ignored_regions(cfg, sources)
    pretrained = prepare_initial_weights(cfg)
    (first, *extra_datasets), annotations = prepare_datasets(dataset_spec, sources, directory)
    replace_leaking_teacher(cfg, annotations)
    seen_datasets = find_inherited_datasets(cfg)
    if cfg.get("load_from") and (leaked_paths := find_teacher_leaks(annotations, seen_datasets)):
        logger.warning(
            f"  Leakage: the initial weights have learned from {len(leaked_paths)} of the images in val and test. "
            "`insulator test` counts them as leaked, and also gives the scores without them."
        )
    classes = [*annotations.classes, *kept_roles]
    derived_config = DerivedConfig(
        name=Path(cfg.filename).stem,
        source=sources[0]["data_root"],
        data_root=first["data_root"],
        classes=classes,
        image_size=cfg.image_size,
        roles=dataset_spec.get_roles(classes, kept_roles | annotations.roles),
        yolo_names=first["yolo_names"],
        rename=first["rename"],
        pretrained=pretrained,
        teacher_sha256=hash_teacher(cfg),
        seen_datasets=seen_datasets,
        policy=first["policy"],
        unlabeled_classes=first["unlabeled_classes"],
        extra_datasets=extra_datasets,
        dataset_weights=list(dataset_spec.weights) if dataset_spec.weights else None,
        all_labeled=dataset_spec.all_labeled,
        overrides=[format_override(key, value) for key, value in overrides.items()],
        **compute_fingerprint(annotations)._asdict(),
    )
    apply_data_location(cfg, derived_config)
    records = annotations.get_split("train")
    derived_config.dataset_detail_scales = derive_detail_scales(cfg, records, derived_config.roles)
    derived_config.detail_scale = max(derived_config.dataset_detail_scales)
    derived_config.box_sizes = compute_median_box_sizes(
        records, derived_config.roles, cfg.image_size, derived_config.dataset_weights
    )
    inherited_fractions = checkpoint["meta"].get("fitted", {}).get("enclosed_fractions", {}) if checkpoint else {}
    derived_config.enclosed_fractions = compute_enclosed_fractions(records, classes, inherited_fractions)
    derived_config.multi_label_classes = find_multi_label_classes(records)
    if coco_file := find_main_file([record.coco_entries for record in records]):
        derived_config.categories = {name: entry for name, entry in coco_file.map_classes().items() if name in classes}
    for options, scale in zip(sources, derived_config.dataset_detail_scales, strict=True):
        if scale > 1:
            logger.info(
                "%s: its defects are small, so they are trained at %g x image_size", options["data_root"], scale
            )
    plan_retention(cfg, derived_config, records, checkpoint, has_report(sources))
    if "boxes" in derived_config.retained_outputs:
        adapt_recipe(cfg, overrides)
    _log_retention(derived_config, annotations)
    _plan_validation(derived_config, annotations)
    derived_config.anchors = choose_anchors(cfg, checkpoint, derive_anchors(cfg, records, derived_config))
    apply_derived_config(cfg, derived_config)
    _verify_images(cfg, annotations)
    with record_outputs(directory, ["data_notes.txt"]):
        annotations.write_issues(directory / "data_notes.txt")


def _record_modules(cfg: Config, directory: Path) -> None:
    """Let the run's config.py import the user's modules, whether the run moves with them or without them."""
    if "insulator_plugin" not in (imports := list_custom_imports(cfg)):  # the user's list replaced the recipe's
        cfg.custom_imports = {**(cfg.get("custom_imports") or {}), "imports": ["insulator_plugin", *imports]}
    if paths := list_module_directories(cfg):
        relative_paths = [get_relative_path(path, directory.resolve()) for path in paths]
        cfg[MODULE_DIRECTORIES_KEY] = [path.as_posix() for path in (*relative_paths, *paths)]


def plan_run(request: TrainingRequest, overrides: dict) -> Config:
    """Return the config to train with. ``overrides`` are the command line's settings, which a resume may repeat."""
    cfg, directory = request.cfg, request.work_dir
    assert directory is not None, "reserve_run_directory chooses it"
    if request.continues_run:
        check_resumed_run_files(directory)
        fingerprint = compute_config_fingerprint(cfg, overrides, request.is_from_file)
        cfg = plan_resumed_run(directory, cfg, fingerprint, request.dataset_spec, overrides)
    else:
        check_run_files(directory, RUN_FILES)
        check_image_size(cfg)
        if key := next((key for key in overrides if key.endswith(".detail_scale")), None):
            raise InputError(f"--cfg-options {key}: follows from the data; set max_detail_scale to limit it")
        check_training_settings(cfg)
        if request.resume:
            logger.info("%s has no last.pth yet, so the run starts from step 0.", directory)
        _derive_run_config(request, overrides, directory)
        _record_modules(cfg, directory)
    cfg.work_dir = str(directory.resolve())
    return cfg

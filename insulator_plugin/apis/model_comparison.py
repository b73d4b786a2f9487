"""The comparison of a run that was trained on a report with its starting model."""

from collections.abc import Sequence
from pathlib import Path

from insulator_inspect.inference.multiscale import MultiScaleDetector
from insulator_inspect.io.lazy_image import LazyImage

from ..datasets.annotations.structures import ImageAnnotation
from ..datasets.spec import DatasetSpec
from ..datasets.splits.grouping import find_groups
from ..datasets.splits.leakage import find_leaked_images
from ..engine.checkpoint import read_checkpoint, write_best_checkpoint
from ..engine.multiscale import build_batch_detector, build_model_info
from ..evaluation.conversion import build_sample
from ..evaluation.matching import DEFAULT_THRESHOLD
from ..evaluation.verdict import DefectCounts, ModelComparison, count_defects, decide_verdict, sum_counts
from ..export.inheritance import read_calibration
from .inference import TrainedDetector


def _count_defects_by_image(
    detector: TrainedDetector,
    records: Sequence[ImageAnnotation],
    thresholds: dict[str, float],
    defect_classes: list[str],
) -> list[DefectCounts]:
    """Inspect ``records`` in the default mode. A defect of a class that ``detector`` lacks counts too."""
    info = build_model_info(detector.derived_config)
    multiscale_detector = MultiScaleDetector(build_batch_detector(detector.model), info, "closer")
    classes = list(dict.fromkeys([*info.classes, *defect_classes]))
    counts = []
    for record in records:
        detections = multiscale_detector(LazyImage.open(record.path, multiscale_detector.initial_decode_size_px))
        sample = build_sample(record, detections, classes, info.multi_labels)
        sample = sample.apply_thresholds([thresholds.get(name, DEFAULT_THRESHOLD) for name in classes])
        counts.append(count_defects(sample, [classes.index(name) for name in defect_classes]))
    return counts


def compare_with_initial_model(config_path: Path, checkpoint_path: Path) -> ModelComparison:
    """Compare a run's checkpoint with its ``load_from`` on the val towers, and store the result in the checkpoint.

    Both get the starting model's thresholds, because thresholds that were chosen on these images would favor one.

    Raises:
        InputError: ``load_from`` is missing, or is of another network.
    """
    tuned = TrainedDetector.load(config_path, checkpoint_path)
    annotations, roles = tuned.read_annotations(DatasetSpec())[0], tuned.derived_config.roles
    group_ids = find_groups(annotations, roles).group_ids
    leaked_paths = find_leaked_images(annotations, group_ids, "val", tuned.derived_config.seen_datasets or ())
    records = [record for record in annotations.get_split("val") if record.path not in leaked_paths]
    tower_count = len({group_ids[annotations.get_image_name(record)] for record in records})
    initial = TrainedDetector.load(config_path, tuned.cfg.load_from)
    thresholds = read_calibration(initial.checkpoint_path)["closer"].thresholds
    defect_classes = [name for name, role in roles.items() if role == "defect"]
    initial_counts, tuned_counts = (
        _count_defects_by_image(detector, records, thresholds, defect_classes) for detector in (initial, tuned)
    )
    comparison = ModelComparison(
        verdict=decide_verdict(initial_counts, tuned_counts, tower_count),
        tower_count=tower_count,
        image_count=len(records),
        partly_checked_count=sum(record.is_partly_checked for record in records),
        initial=sum_counts(initial_counts),
        tuned=sum_counts(tuned_counts),
    )
    checkpoint = read_checkpoint(checkpoint_path)
    checkpoint["meta"]["comparison"] = comparison
    write_best_checkpoint(checkpoint_path, checkpoint)
    return comparison

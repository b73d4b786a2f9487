"""Evaluation of an exported model, as ``insulator-inspect`` runs it."""

from pathlib import Path

import numpy as np

from insulator_inspect.inference.onnx_detector import MIN_SCORE, OnnxDetector
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_json
from insulator_inspect.utils.manifest import check_outputs, write_outputs
from insulator_inspect.utils.parallel import get_cpu_count

from ..datasets.spec import DatasetSpec
from ..datasets.splits.grouping import find_groups
from ..datasets.splits.leakage import find_leaked_images
from ..datasets.splits.sufficiency import describe_score_limits
from ..evaluation.alarm_rates import compute_alarm_rates
from ..evaluation.bootstrap import compute_ap_with_intervals
from ..evaluation.conversion import build_sample
from ..evaluation.structures import ExportedModelMetrics
from ..model_zoo import find_exported_model, get_training_datasets
from .predictor_loading import build_onnx_predictor
from .score_files import is_score_file


def evaluate_onnx_model(
    model: str | Path,
    data: str | Path | DatasetSpec | None = None,
    split: str = "test",
    *,
    work_dir: str | Path | None = None,
) -> ExportedModelMetrics:
    """Evaluate the output of ``insulator-inspect --min-score 0.001``, with and without ``--fast``.

    Args:
        model: An ONNX file that ``export_onnx`` wrote, or ``bundled``.
        data: What ``--data`` takes, or a ``DatasetSpec``.
        split: The name of a split, or ``all``.
        work_dir: A directory to write metrics.json to.
    """
    if work_dir:
        check_outputs(Path(work_dir), ["metrics.json"], is_score_file)
    model_path = find_exported_model(model) or Path(model)
    dataset_spec = data if isinstance(data, DatasetSpec) else DatasetSpec(str(data) if data else None)
    annotations = dataset_spec.read_annotations()
    annotations.check_valid()
    records, roles = annotations.get_split(split), dataset_spec.get_roles(annotations.classes)
    groups = find_groups(annotations, roles)
    duplicate_ids = groups.get_duplicate_ids(annotations, records)
    is_defective = np.array(
        [any(roles.get(box.label) == "defect" for box in record.boxes + record.crowds) for record in records]
    )
    metrics_by_mode, unleaked_by_mode = {}, {}
    detector = OnnxDetector(model_path, streams=get_cpu_count())
    info = detector.info
    if not set(info.classes) & set(annotations.classes):
        raise InputError(
            f"{annotations.root}: has the classes {annotations.classes}, but {model} has {info.classes}; see --rename"
        )
    for mode in ("fast", "closer"):
        predictions = build_onnx_predictor(detector, mode, MIN_SCORE)(record.path for record in records)
        samples = [
            build_sample(record, prediction, info.classes, info.multi_labels)
            for record, prediction in zip(records, predictions, strict=True)
        ]
        alarm_rates = {}
        if info.get_labels_with_role("defect"):
            thresholds = [info.get_thresholds(mode)[name] for name in info.classes]
            alarm_rates = compute_alarm_rates(samples, is_defective, thresholds, info.flag_rule)
        metrics_by_mode[mode] = {**compute_ap_with_intervals(samples, info.classes, duplicate_ids), **alarm_rates}
        seen_datasets = get_training_datasets(model_path) or info.seen_datasets
        leaked_paths = find_leaked_images(annotations, groups.group_ids, split, seen_datasets)
        indices = [index for index, record in enumerate(records) if record.path not in leaked_paths]
        if leaked_paths and any(records[index].boxes for index in indices):
            unleaked_samples, unleaked_ids = [samples[i] for i in indices], [duplicate_ids[i] for i in indices]
            unleaked_by_mode[mode] = compute_ap_with_intervals(unleaked_samples, info.classes, unleaked_ids)
    metrics = ExportedModelMetrics(
        name=info.name,
        sha256=detector.sha256,
        data=annotations.root.name,
        split=split,
        photos=len(records),
        healthy_photos=int((~is_defective).sum()),
        data_notes=describe_score_limits(annotations, split, roles),
        modes=metrics_by_mode,
        leaked_photos=len(leaked_paths),
        without_leaks=unleaked_by_mode or None,
    )
    if work_dir:
        with write_outputs(Path(work_dir), ["metrics.json"], is_score_file, blocking=True):
            write_json(Path(work_dir, "metrics.json"), metrics)
    return metrics

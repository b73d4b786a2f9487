"""Evaluation of one checkpoint on one split."""

import pickle
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import make_unique_stems, write_atomically
from insulator_inspect.utils.manifest import check_outputs, write_outputs
from insulator_inspect.utils.parallel import map_with_progress

from ..compat.device import use_device
from ..compat.distributed import call_on_rank_0, init_distributed
from ..datasets.spec import DatasetSpec
from ..evaluation.complexity import count_flops, count_parameters
from ..evaluation.matching import (
    EvaluationSample,
    choose_thresholds,
)
from ..evaluation.metric import convert_data_sample
from ..model_zoo import is_zoo_checkpoint
from ..models import AWDMSM
from ..visualization.drawing import build_grid, encode_image
from ..visualization.error_analysis import draw_comparison
from .config_evaluator import build_config_evaluator
from .inference import TrainedDetector
from .score_files import SCORE_FILES, is_score_file
from .split_scoring import DetectorDescription, EvaluationResult, get_scored_records, score_split


def _describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return f"{platform.machine()} MPS"
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def _get_default_directory(detector: TrainedDetector, data_name: str | None, split: str, tta: bool) -> Path:
    checkpoint_path = detector.checkpoint_path
    parent = Path("work_dirs") if is_zoo_checkpoint(checkpoint_path) else checkpoint_path.parent
    parts = [checkpoint_path.stem, data_name, split, "tta" if tta else None]
    return parent / "scores" / "-".join(filter(None, parts))


def _describe_detector(
    detector: TrainedDetector, data_classes: Sequence[str], thresholds: Sequence[float], extra_metrics: dict[str, Any]
) -> DetectorDescription:
    derived_config, model = detector.derived_config, detector.model
    metrics = {
        "parameters": count_parameters(model),
        "size_mb": count_parameters(model) * 4 / 2**20,
        "gflops": count_flops(model, derived_config.image_size) / 1e9,
        "image_size": derived_config.image_size,
        "hardware": _describe_hardware(detector.device),
        "images_seen": detector.meta.get("images_seen"),
        "minutes": detector.meta.get("minutes"),
        "pretrained": derived_config.pretrained,
        "xi": [module.xi.weight.item() for module in model.modules() if isinstance(module, AWDMSM)],
        **extra_metrics,
    }
    roles, seen_datasets = DatasetSpec().get_roles(data_classes) | derived_config.roles, derived_config.seen_datasets
    return DetectorDescription(
        derived_config.name, derived_config.classes, thresholds, roles, seen_datasets or (), metrics
    )


def _save_comparisons(
    samples: Sequence[EvaluationSample], classes: Sequence[str], directory: Path, names: Sequence[str]
) -> None:
    def save_comparison(index: int) -> None:
        grid = build_grid(draw_comparison(samples[index], classes), columns=2)
        outputs.write_bytes(names[index], encode_image(grid, ".jpg"))

    with write_outputs(directory, names, blocking=True) as outputs:
        map_with_progress(save_comparison, range(len(samples)), "Drawing")


def _dump_predictions(data_samples: Sequence[dict], path: Path) -> None:
    """Write the pickle that MMDetection's ``DumpDetResults`` would: the data samples without their ground truth."""
    gt_keys = ("gt_instances", "ignored_instances")
    predictions = [{key: value for key, value in sample.items() if key not in gt_keys} for sample in data_samples]
    with write_outputs(path.parent, [path.name], blocking=True), write_atomically(path) as temp_path:
        temp_path.write_bytes(pickle.dumps(predictions))


def evaluate_detector(
    detector: TrainedDetector,
    dataset_spec: DatasetSpec,
    split: str,
    work_dir: Path | None = None,
    show_dir: Path | None = None,
    pickle_path: Path | None = None,
    tta: bool = False,
) -> EvaluationResult:
    """Evaluate a loaded detector. See ``evaluate_checkpoint`` for the arguments."""
    classes = detector.derived_config.classes
    annotations, dataset_options = detector.read_annotations(dataset_spec)
    records = get_scored_records(annotations, split)
    data_name = None if dataset_options["data_root"] == detector.derived_config.data_root else annotations.root.name
    output_directory = work_dir or _get_default_directory(detector, data_name, split, tta)
    comparison_names = [f"{stem}.jpg" for stem in make_unique_stems([record.path for record in records])]
    check_outputs(output_directory, SCORE_FILES, is_score_file)
    if show_dir:
        check_outputs(output_directory / show_dir, comparison_names)
    if pickle_path:
        check_outputs(pickle_path.parent, [pickle_path.name])

    evaluator = build_config_evaluator(detector.cfg, classes, records)
    on_sample = evaluator.process_sample if evaluator else None
    data_samples, fps = detector.predict_split({**dataset_options, "split": split}, tta, on_sample)
    extra_metrics: dict[str, object] = {"fps": fps, "tta": True} if tta else {"fps": fps}
    if evaluator:
        extra_metrics["test_evaluator"] = evaluator.compute_metrics(len(data_samples))
    thresholds = detector.get_stored_thresholds()
    if thresholds is None:
        thresholds = choose_thresholds(detector.predict(**dataset_options, split="val")[0], len(classes))

    def save_results() -> EvaluationResult:
        samples = [convert_data_sample(sample, detector.derived_config.multi_labels) for sample in data_samples]
        description = _describe_detector(detector, annotations.classes, thresholds, extra_metrics)
        result = score_split(samples, description, annotations, split, output_directory)
        if show_dir:
            thresholded = [sample.apply_thresholds(thresholds) for sample in samples]
            _save_comparisons(thresholded, classes, output_directory / show_dir, comparison_names)
        if pickle_path:
            _dump_predictions(data_samples, pickle_path)
        return result

    return call_on_rank_0(save_results)


def evaluate_checkpoint(
    config: str | Path,
    checkpoint: str | Path | None = None,
    data: str | Path | DatasetSpec | None = None,
    split: str = "test",
    *,
    work_dir: str | Path | None = None,
    cfg_options: dict[str, Any] | None = None,
    show_dir: str | Path | None = None,
    pickle_path: str | Path | None = None,
    tta: bool = False,
    launcher: str = "none",
    device: str | None = None,
) -> EvaluationResult:
    """Compute COCO's AP with bootstrap intervals, and save the metrics and an error analysis.

    Args:
        config: A config file, the name of a shipped config, or a name in the model zoo.
        checkpoint: A checkpoint file. None for a name in the model zoo.
        data: What ``--data`` takes, or a ``DatasetSpec``. By default, the model's training data.
        split: The name of a split, or ``all``.
        work_dir: The output directory. By default, one below scores/ beside the checkpoint.
        cfg_options: Settings to override, as ``--cfg-options`` takes them.
        show_dir: A directory for each image's ground truth beside its detections, relative to the output directory.
        pickle_path: A .pkl file for the predictions, in MMDetection's format.
        tta: Whether to use test-time augmentation.
        launcher: ``none``, ``pytorch`` or ``slurm``. Every rank returns the result, and rank 0 writes the files.
        device: ``cpu``, ``cuda``, ``cuda:N`` or ``mps``. The default is CUDA if there is a GPU, and else the CPU.

    Raises:
        InputError: An argument or a file is invalid, or a file that this function did not write would be overwritten.
    """
    if pickle_path and Path(pickle_path).suffix not in (".pkl", ".pickle"):
        raise InputError(f"--out must end in .pkl or .pickle, got {pickle_path}")
    with use_device(device):
        init_distributed(launcher, {})  # first: it selects the GPU that the model is loaded onto
        detector = TrainedDetector.load(config, checkpoint, cfg_options)
    dataset_spec = data if isinstance(data, DatasetSpec) else DatasetSpec(str(data) if data else None)
    work_dir, show_dir, pickle_path = (Path(path) if path else None for path in (work_dir, show_dir, pickle_path))
    return evaluate_detector(detector, dataset_spec, split, work_dir, show_dir, pickle_path, tta)

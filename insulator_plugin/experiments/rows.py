"""The results of one run, and the small file in which they outlive the run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, cast

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_text_atomically

from ..apis.config import load_config
from ..apis.evaluate import evaluate_detector
from ..apis.inference import TrainedDetector
from ..apis.run_fingerprint import InputFingerprint
from ..apis.split_scoring import EvaluationResult
from ..datasets.spec import DatasetSpec
from ..engine.stored_run import read_stored_run
from ..evaluation.structures import CheckpointMetrics
from .recipes import describe_pretraining, describe_recipe


class RowMetrics(CheckpointMetrics):
    """The metrics of one split, with the bootstrap values of ``EvaluationResult`` for paired comparisons."""

    resampled: list[float]
    resampled_50_95: NotRequired[list[float]]  # 0.1.0 did not store it
    photos_sha256: str


class TableRow(NamedTuple):
    """One run's metrics by split, its history.json, and how it was trained. Earlier releases stored the first two."""

    splits: dict[str, RowMetrics]
    history: list[dict[str, float]]
    recipe: dict[str, str] | None = None
    pretraining: str | None = None
    fingerprint: InputFingerprint | None = None


type RunsByRow = Mapping[str, Mapping[int, TableRow]]  # by the row's name, and then by seed


def format_run_name(row_name: str, seed: int) -> str:
    """Return the name of a seed's run directory and row file."""
    return f"{row_name}-seed{seed}" if seed else row_name


def convert_to_row_metrics(result: EvaluationResult) -> RowMetrics:
    """Return the metrics of a test, with its bootstrap values."""
    metrics = cast(RowMetrics, result.metrics)
    del metrics["data_notes"]  # they contain local paths
    metrics["resampled"] = result.resampled_map50.round(2).tolist()
    metrics["resampled_50_95"] = result.resampled_map50_95.round(2).tolist()
    metrics["photos_sha256"] = result.images_sha256
    return metrics


def evaluate_run(
    directory: Path, dataset_spec: DatasetSpec, splits: Sequence[str], overrides: dict[str, Any]
) -> TableRow:
    """Evaluate the best.pth in a run directory on each split."""
    detector = TrainedDetector.load(directory / "config.py", directory / "best.pth", overrides)
    metrics_by_split = {}
    for split in splits:
        metrics_by_split[split] = convert_to_row_metrics(evaluate_detector(detector, dataset_spec, split))
    history_path = directory / "history.json"
    history = json.loads(history_path.read_bytes()) if history_path.is_file() else []
    if read_stored_run(directory / "config.py") is None:  # a toolbox's run
        return TableRow(metrics_by_split, history)
    cfg = load_config(directory / "config.py")
    return TableRow(metrics_by_split, history, describe_recipe(cfg), describe_pretraining(cfg))


def write_row(path: Path, row: TableRow) -> None:
    """Write a row file atomically."""
    with write_text_atomically(path) as file:
        file.write(json.dumps(row._asdict()) + "\n")


def read_row(path: Path, splits: Sequence[str]) -> TableRow:
    """Read a row file, which must have each of ``splits``."""
    try:
        row = TableRow(**json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: is damaged, or is not a row file; delete it to measure the row again") from error
    if missing := [split for split in splits if split not in row.splits]:
        raise InputError(f"{path}: has {list(row.splits)} but not '{missing[0]}'; delete it to measure the row again")
    return row

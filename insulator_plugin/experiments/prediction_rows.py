"""Rows of a table that come from another detector's saved boxes. They are scored on every call, and never stored."""

from collections.abc import Sequence
from pathlib import Path

from insulator_inspect.utils.errors import InputError

from ..apis.prediction_scoring import SPLIT_PLACEHOLDER, PredictionSource, evaluate_predictions
from ..datasets.spec import DatasetSpec
from .rows import TableRow, convert_to_row_metrics, format_run_name

SEED_PLACEHOLDER = "{seed}"


def is_prediction_argument(argument: str) -> bool:
    """Return whether an argument that is no config has the form of a prediction source."""
    return argument.lower().endswith(".json") or Path(argument).is_dir() or "=" in argument or "{" in argument


def evaluate_prediction_row(
    source: PredictionSource, dataset_spec: DatasetSpec, splits: Sequence[str], seed_count: int, parent_directory: Path
) -> dict[int, TableRow]:
    """Score ``source`` on each split, by seed. A path without ``{seed}`` is one run."""
    if len(splits) > 1 and Path(source.path).is_file():  # the COCO files of two splits may use the same image IDs
        raise InputError(
            f"{source.path}: has the results of one split; for several, put {SPLIT_PLACEHOLDER} in the path"
        )
    runs = {}
    for seed in range(seed_count if SEED_PLACEHOLDER in source.path else 1):
        path, metrics_by_split = source.path.replace(SEED_PLACEHOLDER, str(seed)), {}
        for split in splits:
            directory = parent_directory / "predictions" / f"{format_run_name(source.name, seed)}-{split}"
            result = evaluate_predictions(
                path, dataset_spec, split, name=source.name, class_names=source.class_names, work_dir=directory
            )
            metrics_by_split[split] = convert_to_row_metrics(result)
        runs[seed] = TableRow(metrics_by_split, [], pretraining="unknown")
    return runs

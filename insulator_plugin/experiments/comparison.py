"""A table of finished runs and of saved predictions."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from insulator_inspect.utils.errors import NO_SPACE_ERRNOS, InputError, describe_error
from insulator_inspect.utils.manifest import check_outputs

from ..apis.prediction_scoring import PredictionSource
from ..datasets.spec import DatasetSpec
from .prediction_rows import evaluate_prediction_row
from .rows import TableRow, evaluate_run
from .tables import TABLE_FILES, is_table_file, save_table

logger = logging.getLogger(__name__)


def compare_runs(
    run_directories: Sequence[Path],
    dataset_spec: DatasetSpec,
    split: str,
    overrides: dict[str, Any],
    output_directory: Path,
    predictions: Sequence[PredictionSource] = (),
    columns: Sequence[str] = (),
) -> list[str]:
    """Evaluate each run's best.pth and save the table. Return the names of the runs that failed, which are omitted."""
    check_outputs(output_directory, TABLE_FILES, is_table_file)
    directories = {directory.resolve().name: directory for directory in run_directories}
    if len(directories) < len(run_directories):
        directories = {str(directory): directory for directory in run_directories}
    prediction_rows: dict[str, dict[int, TableRow]] = {}
    for source in predictions:
        if source.name in {*directories, *prediction_rows}:
            raise InputError(f"{source.path}: the table already has a row named {source.name}; give it as NAME=PATH")
        prediction_rows[source.name] = evaluate_prediction_row(source, dataset_spec, [split], 1, output_directory)
    runs_by_row = {}
    for name, directory in directories.items():
        try:
            runs_by_row[name] = {0: evaluate_run(directory, dataset_spec, [split], overrides)}
        except (InputError, OSError, RuntimeError) as error:
            if isinstance(error, OSError) and error.errno in NO_SPACE_ERRNOS:
                raise
            logger.error(f"{name} is omitted: {describe_error(error)}")
    save_table(lambda: runs_by_row | prediction_rows, split, {}, output_directory, columns)
    return [name for name in directories if name not in runs_by_row]

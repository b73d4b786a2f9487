"""A table of finished runs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from insulator_inspect.utils.errors import NO_SPACE_ERRNOS, InputError, describe_error
from insulator_inspect.utils.manifest import check_outputs

from ..datasets.spec import DatasetSpec
from .rows import evaluate_run
from .tables import TABLE_FILES, is_table_file, save_table

logger = logging.getLogger(__name__)


def compare_runs(
    run_directories: Sequence[Path],
    dataset_spec: DatasetSpec,
    split: str,
    overrides: dict[str, Any],
    output_directory: Path,
) -> list[str]:
    """Evaluate each run's best.pth and save the table. Return the names of the runs that failed, which are omitted."""
    check_outputs(output_directory, TABLE_FILES, is_table_file)
    directories = {directory.resolve().name: directory for directory in run_directories}
    if len(directories) < len(run_directories):
        directories = {str(directory): directory for directory in run_directories}
    runs_by_row = {}
    for name, directory in directories.items():
        try:
            runs_by_row[name] = {0: evaluate_run(directory, dataset_spec, [split], overrides)}
        except (InputError, OSError, RuntimeError) as error:
            if isinstance(error, OSError) and error.errno in NO_SPACE_ERRNOS:
                raise
            logger.error(f"{name} is omitted: {describe_error(error)}")
    save_table(lambda: runs_by_row, split, {}, output_directory)
    return [name for name in directories if name not in runs_by_row]

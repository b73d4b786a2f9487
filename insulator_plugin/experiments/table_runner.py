"""Training and evaluation of every row and seed of a table, resumable and shared between processes."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from insulator_inspect.utils.errors import InputError, describe_error
from insulator_inspect.utils.files import check_output_locks, lock_output_directory
from insulator_inspect.utils.manifest import check_outputs, write_outputs

from ..apis.config import list_shipped_configs, load_config
from ..apis.prediction_scoring import PredictionSource, parse_prediction_source
from ..apis.run_fingerprint import InputFingerprint, read_run_fingerprint
from ..compat.device import resolve_device
from ..datasets.spec import DatasetSpec
from ..datasets.splits.assignment import get_missing_split_ratios
from ..engine.run_directory import has_checkpoint
from .paper_tables import PAPER_TABLES, PaperRow
from .prediction_rows import evaluate_prediction_row, is_prediction_argument
from .reuse import RequestedInputs
from .rows import RunsByRow, TableRow, evaluate_run, format_run_name, read_row, write_row
from .tables import TABLE_FILES, is_table_file, save_summary_page, save_table
from .training_process import train_in_subprocess

logger = logging.getLogger(__name__)


class TableDefinition(NamedTuple):
    """A table's name, and each row's config or predictions, and its counterpart in a paper, by the row's name."""

    name: str
    configs: dict[str, str]
    predictions: dict[str, PredictionSource]
    paper_rows: dict[str, PaperRow | None]  # every row, in order


class _Run(NamedTuple):
    row_name: str
    seed: int

    @property
    def name(self) -> str:
        return format_run_name(self.row_name, self.seed)


def _parse_rows(argument: str, class_names: Mapping[int | str, str]) -> Mapping[str, str | PredictionSource]:
    """Return the config or the predictions of each row that one argument gives, by the row's name."""
    if argument in PAPER_TABLES:
        return {config: config for config in PAPER_TABLES[argument]}
    is_config_file = Path(argument).is_file() and Path(argument).suffix.lower() != ".json"
    if is_config_file or argument.removesuffix(".py") in list_shipped_configs():
        return {Path(argument).name.removesuffix(".py"): argument}
    if not is_prediction_argument(argument):
        raise InputError(
            f"{argument}: is neither a config nor one of the tables {', '.join(PAPER_TABLES)}, nor saved predictions"
        )
    source = parse_prediction_source(argument, class_names)
    return {source.name: source}


def define_table(
    arguments: Sequence[str], name: str | None = None, class_names: Mapping[int | str, str] | None = None
) -> TableDefinition:
    """Build a table from at most one name in ``PAPER_TABLES``, and any number of configs and prediction files.

    ``class_names`` gives the class of each ID in the prediction files.
    """
    paper_names = [argument for argument in arguments if argument in PAPER_TABLES]
    if len(paper_names) > 1:
        raise InputError(f"Expected at most one of the papers' tables, got {', '.join(paper_names)}")
    if name is not None and (not name or Path(name).name != name):
        raise InputError(f"--name must be a file name without a directory, got '{name}'")
    rows: dict[str, str | PredictionSource] = {}
    for argument in arguments:
        for row_name, row in _parse_rows(argument, class_names or {}).items():
            if row_name in rows:
                raise InputError(
                    f"{argument}: the table already has a row named {row_name}; "
                    "rename the config file, or give predictions as NAME=PATH"
                )
            rows[row_name] = row
    paper_rows = PAPER_TABLES[paper_names[0]] if paper_names else {}
    if name is None:
        name = "-".join(paper_names if len(paper_rows) == len(rows) else [*paper_names, "custom"])
    configs = {row_name: row for row_name, row in rows.items() if isinstance(row, str)}
    predictions = {row_name: row for row_name, row in rows.items() if not isinstance(row, str)}
    if class_names and not predictions:
        raise InputError("--prediction-classes has no effect, because no row is a file of predictions")
    return TableDefinition(name, configs, predictions, {row_name: paper_rows.get(row_name) for row_name in rows})


@dataclass
class TableRunner:
    """Measures the runs of a table that are not finished yet, and saves the table.

    Attributes:
        table: The rows.
        dataset_spec: The data to train and test on.
        work_dir: The parent of the run directories and of the table's directories.
        splits: The splits to test on. Each gets a table.
        overrides: Settings for every run, as ``--cfg-options`` takes them.
        seed_count: Each row is trained with the seeds from 0 to ``seed_count - 1``.
        results_directory: Where row files are kept. A run that has one there from the same inputs is not trained
            again.
        columns: The columns to show, as ``parse_columns`` returns them. By default, those of each file format.
    """

    table: TableDefinition
    dataset_spec: DatasetSpec
    work_dir: Path
    splits: Sequence[str]
    overrides: dict[str, Any]
    seed_count: int = 1
    results_directory: Path | None = None
    columns: Sequence[str] = ()
    _prediction_rows: dict[str, dict[int, TableRow]] = field(default_factory=dict, init=False)

    def _list_runs(self, row_names: Sequence[str]) -> list[_Run]:
        """Order by seed, so that the rows of an interrupted table have about as many seeds each."""
        return [_Run(row_name, seed) for seed in range(self.seed_count) for row_name in row_names]

    def _get_row_path(self, run: _Run) -> Path:
        if self.results_directory:
            return self.results_directory / f"{run.name}.json"
        return self.work_dir / run.name / "scores" / "row.json"

    def _is_stored(self, run: _Run) -> bool:
        return self.results_directory is not None and self._get_row_path(run).exists()

    def _get_overrides(self, run: _Run) -> dict[str, Any]:
        overrides = {**self.overrides, "randomness.seed": run.seed} if self.seed_count > 1 else self.overrides
        paper_row, directory = self.table.paper_rows[run.row_name], self.work_dir / run.name
        is_legacy_run = has_checkpoint(directory) and not read_run_fingerprint(directory)  # it keeps its own size
        if paper_row and paper_row.image_size and not is_legacy_run:
            return {"image_size": paper_row.image_size, **overrides}
        return overrides

    def _get_inputs(self, run: _Run) -> RequestedInputs:
        return RequestedInputs(self.table.configs[run.row_name], self._get_overrides(run), self.dataset_spec)

    def _check_reuse(self, pending_runs: Sequence[_Run], failed_runs: Sequence[_Run] = ()) -> None:
        """Raise ``InputError`` if a run that would be continued, or a row that would be shown, has other inputs."""
        for run in pending_runs:
            if has_checkpoint(self.work_dir / run.name):
                self._get_inputs(run).check_run(self.work_dir / run.name)
        for row_name, rows in self._read_runs([*pending_runs, *failed_runs]).items():
            for seed, row in rows.items():
                run = _Run(row_name, seed)
                self._get_inputs(run).check_row(self._get_row_path(run), row.fingerprint, list(self.splits))

    def _read_runs(self, omitted_runs: Sequence[_Run] = ()) -> RunsByRow:
        """Read every finished run of the table, including those that other commands measured."""
        runs_by_row: dict[str, dict[int, TableRow]] = {row_name: {} for row_name in self.table.configs}
        for run in self._list_runs(list(self.table.configs)):
            if run not in omitted_runs and (path := self._get_row_path(run)).exists():
                # A file in --results must have every split. One beside a run may be from another --split.
                row = read_row(path, self.splits if self.results_directory else ())
                if set(self.splits) <= row.splits.keys():
                    runs_by_row[run.row_name][run.seed] = row
        return {row_name: runs for row_name, runs in runs_by_row.items() if runs}

    def _read_rows(self, omitted_runs: Sequence[_Run] = ()) -> RunsByRow:
        """Return the finished runs and the scored predictions, in the table's order."""
        runs_by_row = {**self._read_runs(omitted_runs), **self._prediction_rows}
        return {row_name: runs_by_row[row_name] for row_name in self.table.paper_rows if row_name in runs_by_row}

    def _check_inputs(self, runs: Sequence[_Run]) -> None:
        """Fail before hours of training, which creates some splits itself."""
        for config in dict.fromkeys(self.table.configs[run.row_name] for run in runs):
            if config not in list_shipped_configs():
                load_config(config, self.overrides)
        annotations = self.dataset_spec.read_annotations()
        for split in set(self.splits) - set(get_missing_split_ratios(annotations.splits)):
            annotations.get_split(split)

    def _measure_run(self, run: _Run) -> None:
        logger.info(f"\n{run.name}")
        run_directory, row_path = self.work_dir / run.name, self._get_row_path(run)
        overrides = self._get_overrides(run)
        check_output_locks(run_directory)
        train_in_subprocess(
            self.table.configs[run.row_name], self.dataset_spec, run_directory, overrides, str(resolve_device())
        )
        row = evaluate_run(run_directory, self.dataset_spec, self.splits, {})
        if (stored := read_run_fingerprint(run_directory)) and (data := self._get_inputs(run).data):
            row = row._replace(fingerprint=InputFingerprint(config=stored["config"], data=data))  # as it was tested
        with write_outputs(row_path.parent, [row_path.name], blocking=True):
            write_row(row_path, row)

    def _save_results_page(self, directory: Path) -> None:
        page = directory / f"{self.table.name}.md"
        with write_outputs(directory, [page.name], is_table_file, blocking=True):
            if runs_by_row := self._read_rows():
                save_summary_page(runs_by_row, self.splits, self.table.paper_rows, page, self.columns)

    def _measure_runs(self, runs: Sequence[_Run]) -> list[_Run]:
        """Return the runs that failed. An ``OSError``, as from a full disk, would fail all, and is raised."""
        failed_runs = []
        for run in runs:
            try:
                if not self._is_stored(run):
                    self._measure_run(run)
            except (InputError, RuntimeError) as error:
                logger.error(f"{run.name} is omitted: {describe_error(error)}")
                failed_runs.append(run)
            if self.results_directory:
                self._save_results_page(self.results_directory)
        return failed_runs

    def run(self, row_names: Sequence[str] | None = None) -> list[str]:
        """Measure ``row_names``, by default all, and save the table. Return the names of the runs that failed."""
        table = self.table
        if self.seed_count < 1:
            raise InputError(f"--seeds must be at least 1, got {self.seed_count}")
        if self.seed_count > 1 and self.overrides.keys() & {"randomness", "randomness.seed"}:
            raise InputError(f"--seeds {self.seed_count} sets randomness.seed; remove it from --cfg-options")
        row_names = list(dict.fromkeys(Path(name).name.removesuffix(".py") for name in row_names or table.configs))
        if unknown := [name for name in row_names if name not in table.paper_rows]:
            raise InputError(
                f"--rows {unknown[0]}: is not in {table.name}, whose rows are {', '.join(table.paper_rows)}"
            )
        table_directories = {split: self.work_dir / f"{table.name}-{split}" for split in self.splits}
        for directory in table_directories.values():
            check_outputs(directory, TABLE_FILES, is_table_file)
        if self.results_directory:
            check_outputs(self.results_directory, [f"{table.name}.md"], is_table_file)

        runs = self._list_runs([name for name in row_names if name in table.configs])
        pending_runs = [run for run in runs if not self._is_stored(run)]
        directories = {path.resolve(): path for path in (self.work_dir, self.results_directory) if path}.values()
        with ExitStack() as stack:
            # One lock for each run, so that commands with different --rows can share a table.
            for directory, run in product(directories, pending_runs):
                stack.enter_context(lock_output_directory(directory, f".{run.name}.lock"))
            if pending_runs:
                self._check_inputs(pending_runs)
            self._check_reuse(pending_runs)
            for name, source in table.predictions.items():  # before training, which an invalid file would waste
                self._prediction_rows[name] = evaluate_prediction_row(
                    source, self.dataset_spec, self.splits, self.seed_count, self.work_dir
                )
            if self.results_directory and table.predictions:
                self._save_results_page(self.results_directory)
            if names := [run.name for run in self._list_runs(list(table.configs)) if self._is_stored(run)]:
                logger.info(f"Read from {self.results_directory}, and not trained again: {', '.join(names)}")
            if failed_runs := self._measure_runs(runs):
                logger.error(f"these runs did not finish: {', '.join(run.name for run in failed_runs)}")
            if pending_runs:  # while they trained, a file may have been edited, or another command added a row
                self._check_reuse([], failed_runs)
            for split, directory in table_directories.items():
                save_table(lambda: self._read_rows(failed_runs), split, table.paper_rows, directory, self.columns)
        return [run.name for run in failed_runs]

"""Formatting of a comparison table as Markdown, CSV and LaTeX, with two charts."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

from insulator_inspect.io.tables import write_csv
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_text_atomically
from insulator_inspect.utils.manifest import write_outputs

from ..visualization.chart_files import is_print_file, list_chart_files
from ..visualization.plots import plot_history, plot_speed
from .columns import HEADINGS_BY_COLUMN, PRINT_COLUMNS, Table, select_columns
from .latex import format_latex, is_fitted_table
from .paper_tables import PaperRow
from .rows import RowMetrics, RunsByRow, TableRow, format_run_name
from .seed_statistics import MetricName, MetricsByRow, MetricsBySeed, estimate_difference, estimate_map
from .table_notes import describe_recipes, describe_table

logger = logging.getLogger(__name__)

type PaperRows = Mapping[str, PaperRow | None]  # every row of the table; None for one that is not in a paper

TABLE_FILES = ("table.md", "table.csv", "table.tex", *list_chart_files("speed", "curves"))
_OMITTED_FROM_SUMMARY = {"AP75", "APs", "APm", "APl", "precision", "recall", "F1", "MB", "GFLOPs", "FPS"}
_SUMMARY_COLUMNS = [column for column in HEADINGS_BY_COLUMN if column not in _OMITTED_FROM_SUMMARY]
# The mean, its standard deviation, its interval, the difference from the first row, and that one's interval over seeds.
_MAP_COLUMN_SUFFIXES = ("", "-sd", "-interval", "-diff", "-seed-diff")


def is_table_file(path: Path) -> bool:
    """Recognize a table that has no manifest, as that of 0.1.0, by the start of its Markdown page."""
    if is_print_file(path) and path.stem != "table" and not is_fitted_table(path.with_name("table.tex")):
        return False
    page = path if path.suffix == ".md" else path.with_name("table.md")
    pattern = rb"Scores on .+\.\s+(\| Model +)?\| Run +\| AP50 "
    return page.is_file() and re.match(pattern, page.read_bytes()) is not None


def _format_mean(values: Iterable[float | None], decimals: int = 1) -> str:
    defined_values = [value for value in values if value is not None]
    return f"{fmean(defined_values):.{decimals}f}" if defined_values else ""


def _format_distinct(values: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(str(value) for value in values if value is not None))


def _format_interval(interval: Sequence[float] | None, number_format: str = ".1f") -> str:
    return " to ".join(format(bound, number_format) for bound in interval or ())


def _format_map_cells(row: MetricsBySeed, baseline: MetricsBySeed, metric: MetricName) -> dict[str, str]:
    estimate = estimate_map(row, metric)
    cells = [_format_mean([estimate.mean]), _format_mean([estimate.std]), _format_interval(estimate.image_interval)]
    if row is baseline:
        cells += ["", ""]
    elif difference := estimate_difference(row, baseline, metric):
        interval = _format_interval(difference.image_interval, "+.1f")
        cells.append(f"{difference.mean:+.1f} ({interval})" if interval else f"{difference.mean:+.1f}")
        cells.append(_format_interval(difference.seed_interval, "+.1f"))
    else:
        cells += ["other data", ""]
    return {HEADINGS_BY_COLUMN[metric + suffix]: cell for suffix, cell in zip(_MAP_COLUMN_SUFFIXES, cells, strict=True)}


def _get_pretraining(run: TableRow, split: str) -> str:
    return run.pretraining or ("yes" if run.splits[split]["pretrained"] else "none")


def format_table_rows(runs_by_row: RunsByRow, split: str, paper_rows: PaperRows) -> Table:
    """Return each row's cells by heading, as means over seeds. Columns that are empty in every row are omitted."""
    rows = _select_split(runs_by_row, split)
    baseline = next(iter(rows.values()))
    classes = dict.fromkeys(name for row in rows.values() for run in row.values() for name in run["classes"])
    has_seeds = any(len(row) > 1 for row in rows.values())
    table = []
    for name, row in rows.items():
        runs, paper_row = list(row.values()), paper_rows.get(name)
        cells = {"Model": paper_row.name if paper_row else "", "Run": name}
        for class_name in classes:
            class_metrics = [run["classes"][class_name] for run in runs if class_name in run["classes"]]
            cells[f"AP50 {class_name}"] = _format_mean(metrics["AP50"] for metrics in class_metrics)
        cells |= {
            "Seeds": str(len(runs)) if has_seeds else "",
            **_format_map_cells(row, baseline, "mAP50"),
            "mAP50 without leaks": _format_mean(run["without_leaks"]["mAP50"] for run in runs if run["without_leaks"]),
            "Paper's mAP50": str(paper_row.map50) if paper_row else "",
            **_format_map_cells(row, baseline, "mAP50-95"),
            "AP75": _format_mean(run.get("mAP75") for run in runs),  # an earlier release's row has none of these four
            "AP small": _format_mean(run.get("mAP_small") for run in runs),
            "AP medium": _format_mean(run.get("mAP_medium") for run in runs),
            "AP large": _format_mean(run.get("mAP_large") for run in runs),
            "precision": _format_mean(run["precision"] for run in runs),
            "recall": _format_mean(run["recall"] for run in runs),
            "F1": _format_mean(run["F1"] for run in runs),
            "Parameters": _format_distinct(run["parameters"] for run in runs),
            "MB": _format_mean(run["size_mb"] for run in runs),
            "Input": _format_distinct(run["image_size"] for run in runs),
            "GFLOPs": _format_mean(run["gflops"] for run in runs),
            "FPS": _format_mean(run["fps"] for run in runs),
            "Images seen": _format_mean((run["images_seen"] for run in runs), decimals=0),
            "Minutes": _format_mean(run["minutes"] for run in runs),
            "Pretraining": _format_distinct(_get_pretraining(run, split) for run in runs_by_row[name].values()),
            "Tested on": _format_distinct(run["hardware"] for run in runs),
        }
        table.append(cells)
    headings = [heading for heading in table[0] if any(cells[heading] for cells in table)]
    return [{heading: cells[heading] for heading in headings} for cells in table]


def _get_run_metrics(run: TableRow, split: str) -> RowMetrics:
    """Return a split's metrics, with the training images and minutes of the whole run and not only of best.pth."""
    metrics = run.splits[split].copy()
    image_count, minutes = metrics["images_seen"], metrics["minutes"]
    if run.history and image_count and minutes is not None:
        best_entry = min(run.history, key=lambda entry: abs(entry["minutes"] - minutes))
        metrics["images_seen"] = round(image_count * run.history[-1]["epoch"] / best_entry["epoch"])
        metrics["minutes"] = run.history[-1]["minutes"]
    return metrics


def _select_split(runs_by_row: RunsByRow, split: str) -> MetricsByRow:
    return {
        name: {seed: _get_run_metrics(run, split) for seed, run in runs.items()} for name, runs in runs_by_row.items()
    }


def _escape_markdown(text: str) -> str:
    return re.sub(r"([|<\[*`\\])", r"\\\1", text)


def _format_markdown(table: Table, rows: MetricsByRow, notes: Sequence[str]) -> str:
    data_names = _format_distinct(
        f"{run['data']} {run['split']}{' (synthetic)' if run['synthetic'] else ''}"
        for row in rows.values()
        for run in row.values()
    )
    lines = [table[0], *(cells.values() for cells in table)]
    escaped = [list(map(_escape_markdown, line)) for line in lines]
    paragraphs = [f"Scores on {data_names}.", tabulate(escaped, "firstrow", "pipe", disable_numparse=True)]
    return "\n\n".join([*paragraphs, *map(_escape_markdown, notes)]) + "\n"


def save_summary_page(
    runs_by_row: RunsByRow, splits: Sequence[str], paper_rows: PaperRows, path: Path, columns: Sequence[str] = ()
) -> None:
    """Write one Markdown page with ``columns`` or the main ones for each split, and the names of the missing rows."""
    sections = []
    for split in splits:
        rows = _select_split(runs_by_row, split)
        table = select_columns(format_table_rows(runs_by_row, split, paper_rows), columns or _SUMMARY_COLUMNS)
        sections.append(_format_markdown(table, rows, describe_table(rows, table[0])))
    sections += [f"{_escape_markdown(paragraph)}\n" for paragraph in describe_recipes(runs_by_row)]
    if missing_names := [name for name in paper_rows if name not in runs_by_row]:
        sections.append(f"Not measured yet: {', '.join(missing_names)}.\n")
    with write_text_atomically(path) as file:
        file.write("\n".join(sections))


def _write_table_files(
    runs_by_row: RunsByRow, split: str, paper_rows: PaperRows, output_directory: Path, columns: Sequence[str]
) -> str:
    """Write ``TABLE_FILES``, and return the Markdown."""
    rows, recipes = _select_split(runs_by_row, split), describe_recipes(runs_by_row)
    full_table = format_table_rows(runs_by_row, split, paper_rows)
    table = select_columns(full_table, columns or list(HEADINGS_BY_COLUMN))
    if empty_columns := [c for c in columns if select_columns(table, [c]) == select_columns(table, [])]:
        logger.warning(f"No row has a value for {', '.join(empty_columns)}, so the table has no such column.")
    print_table = select_columns(full_table, columns or PRINT_COLUMNS)
    markdown = _format_markdown(table, rows, [*describe_table(rows, table[0]), *recipes])
    print_rows = {cells.get("Model") or cells["Run"]: rows[cells["Run"]] for cells in print_table}
    latex = format_latex(print_table, describe_table(print_rows, print_table[0]), recipes)
    for name, text in {"table.md": markdown, "table.tex": latex}.items():
        with write_text_atomically(output_directory / name) as file:
            file.write(text)
    write_csv(output_directory / "table.csv", [table[0], *(cells.values() for cells in table)])
    points = {}
    histories: dict[str, list[dict[str, float]]] = {}
    for name, row in rows.items():
        mean, _, interval, _ = estimate_map(row, "mAP50")
        if speeds := [run["fps"] for run in row.values() if run["fps"]]:
            points[name] = fmean(speeds), mean, interval or (mean, mean)
        histories |= {
            format_run_name(name, seed): run.history for seed, run in runs_by_row[name].items() if run.history
        }
    plot_speed(points, output_directory / "speed.png")
    plot_history(histories, output_directory / "curves.png")
    return markdown


def save_table(
    get_runs: Callable[[], RunsByRow],
    split: str,
    paper_rows: PaperRows,
    output_directory: Path,
    columns: Sequence[str] = (),
) -> None:
    """Save and log a table. ``get_runs`` is called under the lock, so that the last writer has the latest rows.

    Without ``columns``, the LaTeX table has ``PRINT_COLUMNS``, and the others have all.
    """
    with write_outputs(output_directory, TABLE_FILES, is_table_file, blocking=True):
        if not (runs_by_row := get_runs()):
            raise InputError("There is no run to put in the table")
        logger.info(_write_table_files(runs_by_row, split, paper_rows, output_directory, columns))
    logger.info(f"Saved in {output_directory}: {', '.join(TABLE_FILES)}")

"""Charts. Each is saved as PNG, as PDF for print, and as a CSV of its numbers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from insulator_inspect.io.tables import write_csv
from insulator_inspect.utils.files import write_atomically

_HISTORY_KEYS = ("epoch", "train_loss", "val_loss", "mAP50", "mAP50-95")


def save_pdf(figure: Figure, path: Path) -> None:
    """Save with TrueType fonts, since publishers refuse matplotlib's default, Type 3."""
    with matplotlib.rc_context({"pdf.fonttype": 42}), write_atomically(path) as temp_path:
        figure.savefig(temp_path, format="pdf", metadata={"CreationDate": None})


@contextmanager
def create_figure(path: Path, rows: Iterable[Sequence], panel_count: int = 1, width: float = 6) -> Iterator[Any]:
    """Yield the axes of a figure that is then saved. Math text is off, since names may contain ``$``.

    Args:
        path: The PNG file. The PDF and the CSV are beside it.
        rows: The plotted numbers, after a row of headings.
        panel_count: The number of axes, side by side.
        width: The width of each, in inches.
    """
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((width * panel_count, 4.5), layout="constrained")
        yield figure.subplots(1, panel_count)
        with write_atomically(path) as temp_path:
            figure.savefig(temp_path, dpi=110)
        figure.set_layout_engine("none")  # the layout is known, and takes longer than the drawing
        save_pdf(figure, path.with_suffix(".pdf"))
    write_csv(path.with_suffix(".csv"), rows)


def plot_history(runs: Mapping[str, Sequence[Mapping[str, Any]]], path: Path) -> None:
    """Plot the losses and the validation mAP of each named run against the epoch."""
    rows = [[name, *(entry[key] for key in _HISTORY_KEYS)] for name, history in runs.items() for entry in history]
    with create_figure(path, [("run", *_HISTORY_KEYS), *rows], 2) as (loss_axes, score_axes):
        for index, (name, history) in enumerate(runs.items()):
            epochs = [entry["epoch"] for entry in history]
            for axes, keys in ((loss_axes, ("train_loss", "val_loss")), (score_axes, ("mAP50", "mAP50-95"))):
                for key, style in zip(keys, (".-", ".--"), strict=True):
                    label = key if len(runs) == 1 else name if style == ".-" else None
                    axes.plot(epochs, [entry[key] for entry in history], style, color=f"C{index}", label=label)
        loss_axes.set(xlabel="epoch", title="Loss per training crop (solid) and per val image (dashed)", ylim=0)
        score_axes.set(xlabel="epoch", title="mAP50 (solid) and mAP50-95 (dashed) on val", ylim=(0, 100))
        if runs:  # a table of prediction files has none
            loss_axes.legend()
            score_axes.legend()


def plot_confusion(matrix: np.ndarray, classes: Sequence[str], path: Path) -> None:
    """Plot a matrix from ``compute_confusion_matrix``, shaded by the fraction of each row."""
    names = [*classes, "background"]
    rows = [[name, *counts] for name, counts in zip(names, matrix.tolist(), strict=True)]
    with create_figure(path, [["true class", *names], *rows]) as axes:
        fractions = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(matrix):
            color = "white" if fractions[row, column] > 0.6 else "black"
            axes.text(column, row, str(count or ""), ha="center", va="center", color=color)
        axes.set_xticks(range(len(names)), names, rotation=25, ha="right")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="predicted class", ylabel="true class")


def plot_speed(points: Mapping[str, tuple[float, float, Sequence[float]]], path: Path) -> None:
    """Plot accuracy against speed, from each model's (FPS, mAP50, [low, high] of mAP50)."""
    rows = [[name, fps, map50, *interval] for name, (fps, map50, interval) in points.items()]
    with create_figure(path, [["run", "FPS", "mAP50", "mAP50 low", "mAP50 high"], *rows], width=8) as axes:
        markers = []
        for (fps, map50, (low, high)), shape in zip(points.values(), cycle("osD^vPX")):
            markers += axes.plot(fps, map50, shape)
            axes.vlines(fps, low, high, color=markers[-1].get_color(), alpha=0.5)
        if markers:  # names beside the points would overlap
            axes.legend(markers, list(points), loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(xlabel="images/s", ylabel="mAP50, with its 95% interval", xlim=0)

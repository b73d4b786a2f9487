"""The LaTeX table, and the PDF and the CSV of a chart."""

import csv
from pathlib import Path

import numpy as np

from insulator_plugin.apis.score_files import is_score_file
from insulator_plugin.experiments.columns import HEADINGS_BY_COLUMN, PRINT_COLUMNS, select_columns
from insulator_plugin.experiments.latex import format_latex
from insulator_plugin.experiments.rows import read_row
from insulator_plugin.experiments.tables import format_table_rows
from insulator_plugin.visualization.plots import plot_confusion, save_pdf

ROWS = Path(__file__).parents[2] / "docs/results/idd"


def test_default_latex_table_has_the_main_columns_and_keeps_names_as_text():
    runs = {seed: read_row(ROWS / f"yolov5_s{suffix}.json", ["test"]) for seed, suffix in enumerate(["", "-seed1"])}
    table = format_table_rows({"base": runs, "[a]_b&c|": {0: runs[0]}}, "test", {})
    assert select_columns(table, list(HEADINGS_BY_COLUMN)) == table
    header, _, baseline, variant = format_latex(select_columns(table, PRINT_COLUMNS), []).splitlines()[4:8]
    assert header == r"Model & mAP50 & $\Delta$mAP50 & mAP50-95 & Params (M) & GFLOPs \\"
    assert baseline.startswith(rf"base & {table[0]['mAP50']}$\pm${table[0]['SD over seeds']} & -- & ")
    assert baseline.endswith(r" & 7.03 & 15.8 \\")
    assert variant.startswith(r"{[}a]\_b\&c\textbar{} & ")


def test_chart_is_saved_as_pdf_and_csv(monkeypatch):
    monkeypatch.setattr("insulator_plugin.visualization.plots.save_pdf", save_pdf)  # conftest.py replaces it
    plot_confusion(np.array([[3, 1], [2, 0]]), ["=a"], Path("chart.png"))
    with open("chart.csv", encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [
            ["true class", "'=a", "background"],
            ["'=a", "3", "1"],
            ["background", "2", "0"],
        ]
    pdf = Path("chart.pdf").read_bytes()
    assert b"/CIDFontType2" in pdf
    assert b"/Type3" not in pdf


def test_users_pdf_beside_the_scores_of_an_earlier_release_is_not_taken_for_an_output():
    Path("metrics.json").write_text('{"mAP50_interval": [], "leaked_photos": 0}')
    assert is_score_file(Path("pr_curves.png"))
    assert not is_score_file(Path("pr_curves.pdf"))

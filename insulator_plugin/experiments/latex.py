"""A table as LaTeX that fits the width of the text."""

from collections.abc import Sequence
from pathlib import Path

from tabulate import LATEX_ESCAPE_RULES

from .columns import NAME_HEADINGS, Table

# After the \\ that ends a row, LaTeX would take [ or * for an option. Its default fonts print | and " as other glyphs.
_ESCAPES = str.maketrans({**LATEX_ESCAPE_RULES, "[": "{[}", "*": "{*}", "|": r"\textbar{}", '"': "''", "\n": " "})
_SD_HEADINGS = {"mAP50": "SD over seeds", "mAP50-95": "mAP50-95 SD over seeds"}
_SHORT_HEADINGS = {
    "Against the first": r"$\Delta$mAP50",
    "mAP50-95 against the first": r"$\Delta$mAP50-95",
    "Difference over seeds": r"$\Delta$mAP50, seeds",
    "mAP50-95 difference over seeds": r"$\Delta$mAP50-95, seeds",
    "Parameters": "Params (M)",
}
_TEXT_HEADINGS = (*NAME_HEADINGS, "Pretraining", "Tested on")
_TEMPLATE = r"""%% Needs \usepackage{booktabs,graphicx}. Put \input{table} in a table environment.
\begingroup\footnotesize\setlength{\tabcolsep}{3pt}
\sbox0{\begin{tabular}{@{}%(alignment)s@{}}
\toprule
%(header)s \\
\midrule
%(body)s \\
\bottomrule
\end{tabular}}
\noindent\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\par
\medskip\scriptsize\raggedright
%(notes)s\par
\endgroup
%(comments)s"""


def is_fitted_table(path: Path) -> bool:
    """Return whether ``path`` is from ``format_latex``, and not from an earlier release."""
    return path.is_file() and path.read_bytes().startswith(rb"% Needs \usepackage")


def _format_cell(cells: dict[str, str], heading: str) -> str:
    text = cells[heading].translate(_ESCAPES)
    if heading in _TEXT_HEADINGS:
        return text
    if heading == "Parameters" and text:
        return ", ".join(f"{int(count) / 1e6:.2f}" for count in text.split(", "))
    if deviation := cells.get(_SD_HEADINGS.get(heading, "")):
        text += rf"$\pm${deviation}"
    return text.replace("-", "$-$") or "--"


def format_latex(table: Table, notes: Sequence[str], comments: Sequence[str] = ()) -> str:
    """Return a tabular with ``notes`` below it, and ``comments`` that are not printed.

    A standard deviation joins its mean, and a paper's name for a row replaces the run's.
    """
    merged_headings = {sd_heading for heading, sd_heading in _SD_HEADINGS.items() if heading in table[0]}
    table = [{**cells, "Model": cells.get("Model") or cells["Run"]} for cells in table]
    headings = ["Model", *(heading for heading in table[0] if heading not in {*NAME_HEADINGS, *merged_headings})]
    return _TEMPLATE % dict(
        alignment="".join("l" if heading in _TEXT_HEADINGS else "r" for heading in headings),
        header=" & ".join(_SHORT_HEADINGS.get(heading) or heading.translate(_ESCAPES) for heading in headings),
        body=" \\\\\n".join(" & ".join(_format_cell(cells, heading) for heading in headings) for cells in table),
        notes="\n\n".join(note.translate(_ESCAPES) for note in notes),
        comments="".join(f"% {comment.translate(_ESCAPES)}\n" for comment in comments),
    )

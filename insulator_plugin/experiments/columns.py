"""The columns of a table: the names that ``--columns`` takes, and their headings."""

from collections.abc import Sequence

from insulator_inspect.utils.errors import InputError

type Table = list[dict[str, str]]  # each row's cells by heading

NAME_HEADINGS = ("Model", "Run")
CLASS_COLUMN = "AP50"  # one column for each class, headed "AP50 CLASS"
HEADINGS_BY_COLUMN = {
    CLASS_COLUMN: "AP50",
    "seeds": "Seeds",
    "mAP50": "mAP50",
    "mAP50-sd": "SD over seeds",
    "mAP50-interval": "95% interval",
    "mAP50-diff": "Against the first",
    "mAP50-seed-diff": "Difference over seeds",
    "mAP50-no-leaks": "mAP50 without leaks",
    "paper": "Paper's mAP50",
    "mAP50-95": "mAP50-95",
    "mAP50-95-sd": "mAP50-95 SD over seeds",
    "mAP50-95-interval": "95% interval of mAP50-95",
    "mAP50-95-diff": "mAP50-95 against the first",
    "mAP50-95-seed-diff": "mAP50-95 difference over seeds",
    "AP75": "AP75",
    "APs": "AP small",
    "APm": "AP medium",
    "APl": "AP large",
    "precision": "precision",
    "recall": "recall",
    "F1": "F1",
    "parameters": "Parameters",
    "MB": "MB",
    "input": "Input",
    "GFLOPs": "GFLOPs",
    "FPS": "FPS",
    "images": "Images seen",
    "minutes": "Minutes",
    "pretraining": "Pretraining",
    "hardware": "Tested on",
}
PRINT_COLUMNS = ("mAP50", "mAP50-sd", "mAP50-diff", "AP75", "mAP50-95", "mAP50-95-sd", "parameters", "GFLOPs")


def parse_columns(arguments: Sequence[str]) -> list[str]:
    """Return the columns that names or headings select, in any letter case, also with commas between them."""
    aliases = {"mAP75": "AP75", "params": "parameters"}
    aliases |= {text: column for column, heading in HEADINGS_BY_COLUMN.items() for text in (column, heading)}
    columns_by_alias = {alias.casefold(): column for alias, column in aliases.items()}
    names = [name.strip() for argument in arguments for name in argument.split(",") if name.strip()]
    names = [name for name in names if name.capitalize() not in NAME_HEADINGS]  # these are always shown
    if unknown := [name for name in names if name.casefold() not in columns_by_alias]:
        raise InputError(f"--columns {unknown[0]}: is not a column; the choices are {', '.join(HEADINGS_BY_COLUMN)}")
    return [columns_by_alias[name.casefold()] for name in names]


def select_columns(table: Table, columns: Sequence[str]) -> Table:
    """Keep the rows' names, and then those of ``columns`` that the table has, in that order."""
    headings = list(NAME_HEADINGS)
    for column in columns:
        is_per_class = column == CLASS_COLUMN
        headings += (
            [h for h in table[0] if h.startswith(f"{column} ")] if is_per_class else [HEADINGS_BY_COLUMN[column]]
        )
    return [{heading: cells[heading] for heading in headings if heading in cells} for cells in table]

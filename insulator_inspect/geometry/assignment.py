"""One-to-one assignment between two sets."""

import numpy as np


def assign_greedily(affinities: np.ndarray) -> dict[int, int]:
    """Pair rows with columns in descending order of affinity.

    Args:
        affinities: (R, C) values. A pair whose value is 0 or less is never assigned.

    Returns:
        The column of each assigned row. No column occurs twice.
    """
    rows, columns = np.nonzero(affinities > 0)
    order = np.argsort(-affinities[rows, columns], kind="stable")
    assignment: dict[int, int] = {}
    used_columns = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in assignment and column not in used_columns:
            assignment[row] = column
            used_columns.add(column)
    return assignment

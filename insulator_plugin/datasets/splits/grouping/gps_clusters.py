"""Finds images that were taken at nearly the same GPS position."""

from collections.abc import Iterator, Sequence

import numpy as np

from insulator_inspect.geometry.towers import convert_to_ecef_m

CELLS_PER_RADIUS = 20


def find_gps_neighbors(positions: Sequence[tuple[float, float] | None], radius_m: float) -> Iterator[tuple[int, int]]:
    """Yield index pairs that connect the (latitude, longitude) positions within ``radius_m``, to 10% of it."""
    located = [index for index, position in enumerate(positions) if position]
    if not located or not radius_m:
        return
    points_m = np.array([convert_to_ecef_m(*position) for position in positions if position])
    # One image represents each small grid cell, or a hovering drone would give a quadratic number of pairs.
    grid = (points_m * CELLS_PER_RADIUS / radius_m).round()
    grid = np.roll(grid, -np.ptp(grid, axis=0).argmax(), axis=1)  # cells are sorted, and swept, along the longest axis
    cells, first_members, cell_indices = np.unique(grid, axis=0, return_index=True, return_inverse=True)
    representatives = [located[index] for index in first_members]
    yield from ((index, representatives[cell]) for index, cell in zip(located, cell_indices.ravel(), strict=True))
    for start, end in enumerate(np.searchsorted(cells[:, 0], cells[:, 0] + CELLS_PER_RADIUS, "right")):
        is_near = np.linalg.norm(cells[start + 1 : end] - cells[start], axis=1) <= CELLS_PER_RADIUS
        yield from ((representatives[start], representatives[start + 1 + offset]) for offset in np.flatnonzero(is_near))

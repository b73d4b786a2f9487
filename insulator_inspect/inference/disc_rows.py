"""Links disc positions into strings, and fits each string's spacing with perspective."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..structures.discs import Discs, InsulatorString, is_inside_box

MAX_LINK_STEPS = 5  # a link may pass over positions that steelwork hides
# How far a neighbor may be from where a position's step predicts it, in pitches, for one step and for each further one.
AXIAL_TOLERANCE = (0.4, 0.02)
LATERAL_TOLERANCE = (0.35, 0.07)
MIN_STRING_DISCS = 2
MAX_TRIMMED_DISCS = 2  # at each end
MIN_END_SCORE = 0.3
# A count needs all of these.
MIN_COUNTED_DISCS = 3
MAX_RESIDUAL = 0.3  # in pitches
MAX_HIDDEN_FRACTION = 0.2
MIN_MEAN_SCORE = 0.5
MAX_INNER_END_SCORE = 0.6


class Chain(NamedTuple):
    """The detected positions of one string, in order."""

    discs: Discs
    indices: np.ndarray  # (N,) increasing from 0; a position that was not detected is skipped


def _list_links(discs: Discs) -> list[tuple[int, int, int, bool, bool]]:
    """Return each plausible link, best first: two positions, their distance in steps, and the side of each."""
    # In units of the first position's step: the real part runs along the string, and the imaginary part across it.
    relative = (discs.points - discs.points[:, None]) / discs.steps[:, None]
    axial = np.abs(relative.real)
    first, second = np.nonzero(np.triu((axial < MAX_LINK_STEPS + 1) & (np.abs(relative.imag) < 1.5), 1))
    forward, backward = relative[first, second], relative[second, first]
    distances = (np.abs(forward.real) + np.abs(backward.real)) / 2
    step_counts = distances.round().clip(1, MAX_LINK_STEPS)
    axial_errors = np.abs(distances - step_counts) / np.polyval(AXIAL_TOLERANCE[::-1], step_counts - 1)
    lateral = (np.abs(forward.imag) + np.abs(backward.imag)) / 2
    lateral_errors = lateral / np.polyval(LATERAL_TOLERANCE[::-1], step_counts - 1)
    is_between_strings = (step_counts > 1) & (np.minimum(discs.end_scores[first], discs.end_scores[second]) > 0.5)
    is_valid = (axial_errors < 1) & (lateral_errors < 1) & ~is_between_strings
    costs = step_counts + np.hypot(axial_errors, lateral_errors) - np.minimum(discs.scores[first], discs.scores[second])
    order = np.flatnonzero(is_valid)[np.argsort(costs[is_valid], kind="stable")]
    columns = first, second, step_counts.astype(int), forward.real > 0, backward.real > 0
    return list(zip(*(column[order].tolist() for column in columns), strict=True))


def link_discs(discs: Discs) -> Iterator[Chain]:
    """Yield the chains that result from greedily giving each position at most one neighbor on each side."""
    neighbors: dict[tuple[int, bool], tuple[int, bool, int]] = {}
    for first, second, step_count, first_side, second_side in _list_links(discs):
        if (first, first_side) not in neighbors and (second, second_side) not in neighbors:
            neighbors[first, first_side] = second, second_side, step_count
            neighbors[second, second_side] = first, first_side, step_count
    for start, side in list(neighbors):
        if (start, not side) in neighbors:
            continue
        members, indices = [start], [0]
        while link := neighbors.get((members[-1], side)):
            members.append(link[0])
            indices.append(indices[-1] + link[2])
            side = not link[1]
        if start < members[-1]:  # each chain is walked from both of its ends
            yield Chain(discs[np.array(members)], np.array(indices))


def _count_spurious_discs(discs: Discs) -> int:
    """Return how many leading positions are more likely to be fittings than the string's first discs."""
    scores, end_scores = discs.scores[: MAX_TRIMMED_DISCS + 1], discs.end_scores[: MAX_TRIMMED_DISCS + 1]
    odds_of_spurious = np.cumprod(np.r_[1, (1.05 - scores[:-1]) / scores[:-1]])
    count = int(np.argmax(odds_of_spurious * (end_scores + 0.05)))
    return count if end_scores[count] >= MIN_END_SCORE else 0


def _trim_ends(chain: Chain) -> Chain:
    start, stop = _count_spurious_discs(chain.discs), len(chain.discs) - _count_spurious_discs(chain.discs[::-1])
    if stop - start < MIN_STRING_DISCS:
        return chain
    return Chain(chain.discs[start:stop], chain.indices[start:stop] - chain.indices[start])


def compute_spacing_residual(chain: Chain) -> float:
    """Return the largest distance along the string, in pitches, from a position to its location in an even row.

    In perspective, position ``k`` of an even row is at ``(a k + b) / (c k + 1)``. Sag barely changes that distance.
    """
    points, pitches = chain.discs.points, chain.discs.pitches
    chord = points[-1] - points[0]
    distances, fractions = ((points - points[0]) / chord).real, chain.indices / chain.indices[-1]
    design = np.column_stack([fractions, np.ones(len(points)), -fractions * distances])
    a, b, c = np.linalg.lstsq(design, distances)[0]
    fitted = (a * fractions + b) / np.maximum(c * fractions + 1, 1e-3)
    return float((np.abs(fitted - distances) * abs(chord) / pitches).max())


def _build_string(chain: Chain, view_xyxy: np.ndarray) -> InsulatorString:
    """Interpolate the hidden positions, and decide whether the count is certain."""
    discs, indices = chain
    all_indices = np.arange(indices[-1] + 1)
    is_detected = np.isin(all_indices, indices)
    points, scores = np.interp(all_indices, indices, discs.points), np.zeros(len(all_indices))
    missing_scores = np.full(len(points), np.nan)
    scores[is_detected], missing_scores[is_detected] = discs.scores, discs.missing_scores
    beyond_ends = 2 * points[[0, -1]] - points[[1, -2]]
    is_whole = is_inside_box(beyond_ends, view_xyxy).all() and discs.end_scores[[0, -1]].min() >= MIN_END_SCORE
    is_counted = (
        is_whole
        and len(discs) >= MIN_COUNTED_DISCS
        and 1 - is_detected.mean() <= MAX_HIDDEN_FRACTION
        and discs.scores.mean() >= MIN_MEAN_SCORE
        and discs.end_scores[2:-2].max(initial=0) <= MAX_INNER_END_SCORE
        and compute_spacing_residual(chain) <= MAX_RESIDUAL
    )
    return InsulatorString(points, scores, missing_scores, bool(is_whole), bool(is_counted))


def fit_strings(discs: Discs, view_xyxy: np.ndarray) -> list[InsulatorString]:
    """Return the strings among the ``discs`` of one view, which shows the (4,) rectangle ``view_xyxy``."""
    return [_build_string(_trim_ends(chain), view_xyxy) for chain in link_discs(discs)]

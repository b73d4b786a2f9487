"""Combines strings of discs with boxes: the choice among views, missing discs' scores, and failed positions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..structures.box_ops import compute_box_sizes
from ..structures.detections import Detections, concatenate_detections
from ..structures.discs import InsulatorString, is_inside_box
from ..structures.results import StringResult
from .disc_rows import fit_strings
from .fusion import RegionDetections

MISSING_DISC_CLASS = "missing-disc"
BROKEN_DISC_CLASS = "broken"
MIN_CONTAINED_FRACTION = 0.5  # of a string's positions, for it to belong to a box or to repeat another string
SAME_POSITION_DISTANCE = 0.45  # in pitches
MAX_BOX_DISTANCE = 0.8  # in pitches, from a box's center to the position that it is about
UNKNOWN_EVIDENCE = 0.35  # for a box on no string, or on a position that was not detected
MIN_EVIDENCE = 0.01
MIN_PROPOSAL_EVIDENCE = 0.3
UNBOXED_SCORE = 0.05  # stands in for the box's score where only the string shows a missing disc


def _compute_centers(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, :2] + compute_box_sizes(xyxy) / 2) @ (1, 1j)


def _is_repeated(string: InsulatorString, points: np.ndarray) -> bool:
    distances = np.abs(string.points[:, None] - points).min(1, initial=np.inf)
    return bool((distances < SAME_POSITION_DISTANCE * string.pitches).mean() > MIN_CONTAINED_FRACTION)


def select_strings(views: Sequence[RegionDetections]) -> list[InsulatorString]:
    """Fit the strings of each view, and keep each physical string once, from the view that shows it best."""
    candidates = [
        string
        for region, view_detections in views
        if view_detections.discs
        for string in fit_strings(view_detections.discs, region.xyxy)
    ]
    strings, points = [], np.zeros(0, complex)
    for string in sorted(candidates, key=lambda string: -string.scores.sum()):
        if not _is_repeated(string, points):
            strings.append(string)
            midpoints = (string.points[1:] + string.points[:-1]) / 2  # another view may be out of phase
            points = np.r_[points, string.points, midpoints]
    return strings


def rescore_missing_discs(detections: Detections, strings: Sequence[InsulatorString], label: int) -> Detections:
    """Replace the score of each box of class ``label`` by its geometric mean with the evidence of the strings.

    The evidence is the confidence that a position in the box has lost its shell, so an evenly filled row counts against
    a box. A confident position that has no box, or only weak ones, gets one new box.
    """
    points = np.concatenate([np.zeros(0, complex), *(string.points for string in strings)])
    pitches = np.concatenate([[], *(string.pitches for string in strings)])
    missing_scores = np.concatenate([[], *(string.missing_scores for string in strings)])
    evidence, is_detected = np.nan_to_num(missing_scores, nan=UNKNOWN_EVIDENCE), ~np.isnan(missing_scores)
    is_rescored = detections.labels == label
    boxes = detections[is_rescored]
    is_near = np.abs(_compute_centers(boxes.xyxy)[:, None] - points) < MAX_BOX_DISTANCE * pitches
    box_evidence = np.where(is_near, evidence, 0).max(1, initial=MIN_EVIDENCE)
    box_evidence[~is_near.any(1)] = UNKNOWN_EVIDENCE

    is_covered = is_near | np.reshape([is_inside_box(points, xyxy) for xyxy in boxes.xyxy], is_near.shape).astype(bool)
    is_strong = boxes.scores >= UNBOXED_SCORE
    is_proposed = is_detected & (evidence >= MIN_PROPOSAL_EVIDENCE) & ~is_covered[is_strong].any(0)
    is_replaced = ~is_strong & is_near[:, is_proposed].any(1)
    boxes = replace(boxes, scores=np.sqrt(boxes.scores * box_evidence))[~is_replaced]
    centers = np.column_stack([points.real, points.imag])[is_proposed]
    half_sides = 0.7 * pitches[is_proposed, None]
    proposals = Detections(
        np.hstack([centers - half_sides, centers + half_sides]),
        np.sqrt(UNBOXED_SCORE * evidence[is_proposed]),
        np.full(len(centers), label),
    )
    return concatenate_detections([detections[~is_rescored], boxes, proposals])


def _find_failed_positions(
    strings: Sequence[InsulatorString], missing_xyxy: np.ndarray, broken_xyxy: np.ndarray
) -> list[set[int]]:
    """Return the failed positions of each string, from 0. Each box goes to the string that is nearest to it."""
    if not strings:
        return []
    failed: list[set[int]] = [set() for _ in strings]
    for xyxy, center in zip(missing_xyxy, _compute_centers(missing_xyxy), strict=True):
        distances = [np.abs(string.points - center) / string.pitches for string in strings]
        # Of the positions in a box, such as those of overlapping strings, the one that looks bare is meant.
        affinities = [
            np.where(d < MAX_BOX_DISTANCE, np.nan_to_num(s.missing_scores, nan=UNKNOWN_EVIDENCE) + 0.1 * (1 - d), 0)
            for s, d in zip(strings, distances, strict=True)
        ]
        index = int(np.argmax([affinity.max() for affinity in affinities]))
        if affinities[index].any():
            is_bare = is_inside_box(strings[index].points, xyxy) & (strings[index].missing_scores > 0.5)
            failed[index] |= {int(affinities[index].argmax()), *np.flatnonzero(is_bare).tolist()}
    for center in _compute_centers(broken_xyxy):
        distances = [np.abs(string.points - center) / string.pitches for string in strings]
        index = int(np.argmin([distance.min() for distance in distances]))
        if distances[index].min() < 2:  # a shell's radius is up to two foreshortened pitches
            failed[index].add(int(distances[index].argmin()))
    return failed


def describe_strings(
    strings: Sequence[InsulatorString], insulators: Detections, missing_xyxy: np.ndarray, broken_xyxy: np.ndarray
) -> list[list[StringResult]]:
    """Return the strings of each insulator. A string belongs to the smallest box among those that contain most of it.

    Args:
        strings: The image's strings.
        insulators: The reported insulators.
        missing_xyxy: (N, 4) reported missing discs.
        broken_xyxy: (M, 4) reported broken discs.
    """
    results: list[list[StringResult]] = [[] for _ in range(len(insulators))]
    areas = compute_box_sizes(insulators.xyxy).prod(1)
    for string, failed in zip(strings, _find_failed_positions(strings, missing_xyxy, broken_xyxy), strict=True):
        fractions = np.array([is_inside_box(string.points, xyxy).mean() for xyxy in insulators.xyxy])
        if fractions.max(initial=0) < MIN_CONTAINED_FRACTION:
            continue
        index = int(np.where(fractions >= 0.9 * fractions.max(), areas, np.inf).argmin())
        results[index].append(
            StringResult(
                end_points=[[round(point.real, 1), round(point.imag, 1)] for point in string.points[[0, -1]].tolist()],
                disc_count=len(string.points) if string.is_counted else None,
                failed_positions=sorted(position + 1 for position in failed) if string.is_counted else [],
                is_whole=string.is_whole,
            )
        )
    return results

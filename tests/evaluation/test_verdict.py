"""The comparison of a fine-tuned model with its starting model."""

import numpy as np
import pytest

from insulator_plugin.evaluation.defect_matching import match_defects
from insulator_plugin.evaluation.matching import EvaluationSample
from insulator_plugin.evaluation.verdict import DefectCounts, count_defects, decide_verdict

FOUND, MISSED, UNDECIDED = DefectCounts(1, 0, 0, 0), DefectCounts(0, 1, 0, 0), "too little data to tell"


def test_defect_matches_once_by_center_and_area():
    xyxy = np.array([(0, 0, 200, 200), (48, 48, 52, 52), (45, 45, 55, 55), (40, 40, 60, 60), (61, 40, 81, 60)], float)
    assert match_defects(xyxy, np.array([(40.0, 40, 60, 60)])).tolist() == [-1, -1, 0, -1, -1]


def test_box_in_an_unchecked_region_is_neither_found_nor_false():
    gt_xyxy = np.array([(0, 0, 10, 10), (20, 0, 30, 10)], float)
    xyxy = np.array([(0, 0, 10, 10), (50, 0, 60, 10), (50, 50, 60, 60), (20, 0, 30, 10)], float)
    labels, unchecked = np.array([1, 1, 1, 2]), (np.array([(0.0, 40, 99, 99)]), np.array([1]))
    sample = EvaluationSample("a.jpg", gt_xyxy, np.array([0, 0]), xyxy, labels, np.full(4, 0.9), *unchecked)
    assert count_defects(sample, [0, 1]) == DefectCounts(found=1, missed=1, false=1, unchecked=1)


@pytest.mark.parametrize(
    ("initial", "tuned", "tower_count", "expected"),
    [
        ([MISSED] * 5, [FOUND] * 5, 2, "better"),
        ([FOUND] * 5, [MISSED] * 5, 2, "worse"),
        ([FOUND] * 5, [FOUND._replace(false=1)] * 5, 2, "worse"),
        ([MISSED] * 50, [FOUND] * 50, 1, UNDECIDED),
        ([MISSED] * 4, [FOUND] * 4, 4, UNDECIDED),
        ([FOUND] * 50, [FOUND] * 50, 9, UNDECIDED),
        ([MISSED] * 5, [FOUND._replace(unchecked=2)] * 5, 5, UNDECIDED),
        ([MISSED] * 9 + [FOUND], [FOUND] * 9 + [FOUND._replace(false=30)], 9, UNDECIDED),
    ],
)
def test_verdict_needs_several_towers_and_a_consistent_difference(initial, tuned, tower_count, expected):
    assert decide_verdict(initial, tuned, tower_count) == expected

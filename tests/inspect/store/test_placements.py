"""Strings and discs, from the results that a perfect disc model gives in known cameras."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.locating import SIZE_WH, create_result
from benchmarks.synthetic_tower import STRINGS, create_orbit, locate_disc, project_to_pixels
from insulator_inspect.geometry.cameras import LocalFrame
from insulator_inspect.geometry.poses import create_pose, triangulate_views
from insulator_inspect.io.grading_rules import read_grading_rule
from insulator_inspect.store.events import EventLog
from insulator_inspect.store.placements import compute_placements
from insulator_inspect.store.resolution import resolve_boxes
from insulator_inspect.structures.defects import Defect, Observation
from insulator_inspect.structures.towers import Tower

DISCS = [(3, 4), (3, 14), (2, 11)]  # the index of the string, and the number from its tower end
REGISTER = SimpleNamespace(
    log=EventLog([]),
    grading_rule=read_grading_rule(),
    towers=SimpleNamespace(towers={"T": Tower("T", 45, 7, attributes=(("kV", "330"),))}),
    get_flight=lambda image_key: 0,
    get_last_flight=lambda defect: 0,
)


def create_defects(has_strings, image_indices):
    """The end points are reversed in every other image, and the last image miscounts."""
    observations = [[] for _ in DISCS]
    for index, camera in enumerate(create_orbit([40, 70, 100, 130])):
        image = create_result(camera, camera, np.array([locate_disc(*disc) for disc in DISCS]))
        image.update(preview="", pose=create_pose(camera, np.zeros(8), LocalFrame(45, 7), True, True))
        for string_index, ends in enumerate(project_to_pixels(camera, STRINGS, SIZE_WH)[0] if has_strings else ()):
            numbers = sorted(17 - number if index % 2 else number for key, number in DISCS if key == string_index)
            string = dict(end_points=ends[:: -1 if index % 2 else 1].tolist(), failed_positions=numbers)
            image["boxes"][string_index]["strings"] = [dict(string, disc_count=15 if index == 3 else 16, is_whole=True)]
        for items, box, indices in zip(
            observations, resolve_boxes(image, {}, True)[len(STRINGS) :], image_indices, strict=True
        ):
            items += [Observation(str(index), image, box, True)] * (index in indices)
    positions = [triangulate_views([(item.image, item.box["xyxy"]) for item in items]) for items in observations]
    return [
        Defect(name, [name], items, len(items), "open", "missing-disc", "T", "", position=position)
        for name, items, position in zip("ABC", observations, positions, strict=True)
    ]


@pytest.mark.parametrize("image_indices", [[range(4)] * 3, [(0, 2), (1, 3), range(4)]])
def test_views_are_combined_into_a_disc_from_the_tower_end(image_indices):
    placements = compute_placements(REGISTER, create_defects(True, image_indices))
    assert [(item.string, item.side, item.grade.priority) for item in placements.values()] == [
        ("A", "north-east", "high"),
        ("A", "north-east", "high"),
        ("C", "south-east", "low"),
    ]
    assert [(placements[name].disc_numbers, placements[name].is_from_tower_end) for name in "AC"] == [
        ([4], True),
        ([11], True),
    ]
    assert placements["C"].disc_count == 16


def test_one_view_counts_from_the_nearer_end():
    placement = compute_placements(REGISTER, create_defects(True, [[0]] * 3))["C"]
    assert (placement.disc_numbers, placement.disc_count, placement.is_from_tower_end) == ([6], 16, False)


def test_without_discs_only_the_insulator_is_known():
    placement = compute_placements(REGISTER, create_defects(False, [range(4)] * 3))["B"]
    assert (placement.string, placement.is_single_string, placement.disc_numbers) == ("A", False, [])
    assert placement.grade.priority == "medium"
    assert "assumes" in placement.grade.note and "number of discs is unknown" in placement.grade.note

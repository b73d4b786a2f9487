import random

import pytest

from insulator_inspect.store.resolution import resolve_boxes, resolve_status

ROLES = dict(insulator="insulator", broken="defect", flashover="defect")
INSULATOR = dict(label="insulator", role="insulator", score=0.9, xyxy=[0, 0, 1000, 100])


def create_defect_box(left, label="broken", insulator=0):
    return dict(label=label, role="defect", score=0.5, xyxy=[left, 20, left + 40, 60], insulator=insulator)


def create_result(boxes, content_id="a", status="defect"):
    return dict(content_id=content_id, preview="a.jpg", tower="T1", status=status, boxes=[INSULATOR, *boxes])


def resolve_result(result, decided_boxes=(), roles=ROLES):
    """Apply (state, box) pairs that were decided under another model."""
    annotations = {
        f"box{index}": dict(box, state=state, defect_id=f"D{index}", detection=box, detections_hash="earlier")
        for index, (state, box) in enumerate(decided_boxes)
    }
    boxes = resolve_boxes(result, annotations, "insulator" in roles)
    result["review"] = dict(boxes=boxes, status=resolve_status(result, boxes, False, "insulator" in roles))


@pytest.mark.parametrize("seed", range(10))
def test_decisions_follow_jittered_detections_and_none_is_lost(seed):
    rng = random.Random(seed)
    decided_boxes = [(rng.choice(["confirmed", "dismissed"]), create_defect_box(60 * index)) for index in range(10)]
    indices = rng.sample(range(14), 9)
    result = create_result([create_defect_box(60 * index + rng.uniform(-8, 8)) for index in indices])
    resolve_result(result, decided_boxes)
    boxes = result["review"]["boxes"][1:]
    expected_states = [decided_boxes[index][0] if index < 10 else "unreviewed" for index in indices]
    assert [box["state"] for box in boxes[:9]] == expected_states
    assert {box["defect_id"] for box in boxes if box["state"] != "unreviewed"} == {f"D{index}" for index in range(10)}
    assert len(boxes) == len({*indices, *range(10)})


def test_dismissal_hides_neither_another_class_nor_a_confirmed_duplicate():
    result = create_result([create_defect_box(0, "flashover"), create_defect_box(100)])
    dismissed_boxes = [("dismissed", create_defect_box(0)), ("dismissed", create_defect_box(100))]
    resolve_result(result, [*dismissed_boxes, ("confirmed", create_defect_box(110))])
    assert [box["state"] for box in result["review"]["boxes"][1:3]] == ["unreviewed", "confirmed"]


def test_box_off_an_insulator_counts_only_if_confirmed_or_if_the_model_has_no_insulator_class():
    box = create_defect_box(0, insulator=None)
    for decided_boxes, roles, is_counted, expected_status in [
        ([], ROLES, False, "insulators_too_small"),
        ([("dismissed", box)], ROLES, False, "insulators_too_small"),
        ([("confirmed", box)], ROLES, True, "defect"),
        ([], dict(broken="defect"), True, "insulators_too_small"),
    ]:
        result = create_result([box], status="insulators_too_small")
        resolve_result(result, decided_boxes, roles)
        assert result["review"]["boxes"][1]["is_counted"] == is_counted
        assert result["review"]["status"] == expected_status


def test_dismissing_the_defects_of_small_insulators_does_not_clear_the_image():
    box = create_defect_box(0)
    result = create_result([box]) | {"is_too_small": True}
    resolve_result(result, [("dismissed", box)])
    assert result["review"]["status"] == "insulators_too_small"

"""Seeded random sequences of decisions, undos, inspections and imports, on two migrated copies of one report."""

import random
import shutil
from pathlib import Path

import pytest
from blobs import BROKEN_XYXY
from reviewing import read_csv

from insulator_inspect.pipeline.importing import import_report
from insulator_inspect.review.operations import OperationRequest, perform_operation
from insulator_inspect.review.session import ReviewSession
from insulator_inspect.store.opening import open_store, read_store
from insulator_inspect.store.questions import list_conflicts, list_question_items
from insulator_inspect.utils.errors import InputError

OPTIONS = ["--model", "model.onnx", "--fast"]


def load_session(directory):
    with open_store(Path(directory)) as store:
        return ReviewSession(store, directory)


def import_copy(directory, other_directory):
    with open_store(Path(directory)) as store, read_store(Path(other_directory)) as source:
        import_report(store, source, is_previous=False, author=directory)


def describe_defects(session, statuses=None):
    return {
        defect.id: (
            *defect._replace(observations=None, member_ids=sorted(defect.member_ids)),
            sorted((item.image_key, item.box["id"], item.box["state"]) for item in defect.observations),
        )
        for defect in session.register.defects.values()
        if statuses is None or defect.status in statuses
    }


def describe_progress(session):
    totals, (tower_counts, _) = session.progress.get_totals(), session.progress.list_tower_counts()
    assert totals["questions"] == len(list_question_items(session.register))
    return totals, {name: counts for name, counts in tower_counts.items() if any(counts.values())}


def list_open_defects(session):
    defects = session.register.defects.values()
    return {defect.id: (defect.label, defect.priority, defect.comment) for defect in defects if defect.status == "open"}


def choose_operation(rng, session):
    register = session.register
    image_keys = sorted({*register.boxes.images, *register.captures})
    boxes = [(key, box) for key in image_keys for box in register.boxes.list_boxes(key)]
    boxes = [(key, box) for key, box in boxes if box["role"] == "defect" or rng.random() < 0.2]
    (image_key, box), (other_key, other_box) = rng.choices(boxes, k=2)
    xyxy = [corner / 2 + rng.uniform(-20, 20) for corner in BROKEN_XYXY]
    label, on_box = rng.choice([None, None, "broken", "flashover", "insulator"]), dict(box_id=box["id"])
    operations = [
        *[dict(on_box, type="decide", state=rng.choice(["confirmed", "confirmed", "dismissed"]), label=label)] * 3,
        *[dict(on_box, type="merge", other_image_key=other_key, other_box_id=other_box["id"])] * 3,
        *[dict(on_box, type="split")] * 2,
        dict(type="draw", label=label or "broken", xyxy=xyxy),
        dict(type="assign", tower=rng.choice(["T1", "T2", None])),
        dict(type="mark", is_fully_checked=True),
        dict(on_box, type="move", xyxy=xyxy),
        dict(on_box, type="edit", comment=str(rng.random()), priority=rng.choice(["high", "low", None])),
        dict(
            on_box, type="close", reason=rng.choice(["repaired", "mistake"]), date=f"{rng.choice([2025, 2026])}-01-01"
        ),
        dict(on_box, type="reopen"),
    ]
    for conflict in list_conflicts(register)[:3]:
        event_ids = [head.event.id for head in conflict.heads]
        operations.append(dict(type="settle", event_ids=event_ids, chosen_event_id=rng.choice(event_ids)))
    operation = dict(rng.choice(operations), image_key=image_key)
    return operation | (dict(label=box["label"]) if operation["type"] == "merge" else {})


def perform(session, operation):
    return perform_operation(session, OperationRequest(client_id="tab", revision=10**6, operation=operation))


def check_random_operations(rng, directory, count):
    """Return how many were valid. Some are undone at once, which must restore the state before them."""
    session, valid_count = load_session(directory), 0
    for _ in range(count):
        before, open_before = describe_defects(session), list_open_defects(session)
        try:
            event_id = perform(session, operation := choose_operation(rng, session))["operation_id"]
        except InputError:
            assert describe_defects(session) == before
            continue
        valid_count += 1
        assert describe_progress(session)[0]["open"] == len(list_open_defects(session))
        if operation["type"] not in ("decide", "close", "settle", "merge", "split"):  # no other closes a defect
            assert list_open_defects(session).keys() >= open_before.keys()
        if rng.random() < 0.25:
            perform(session, dict(type="undo", operation_id=event_id))
            assert describe_defects(session) == before
    loaded_session = load_session(directory)
    assert describe_defects(loaded_session) == describe_defects(session)
    assert describe_progress(loaded_session) == describe_progress(session)
    return valid_count


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_loses_an_open_defect_and_copies_converge(stored_reviews, run_inspect, seed):
    rng, valid_count = random.Random(seed), 0
    shutil.copytree("report", "copy")
    for _ in range(3):
        directory, other_directory = rng.sample(["report", "copy"], 2)
        valid_count += check_random_operations(rng, directory, 25) + check_random_operations(rng, other_directory, 15)
        import_copy(directory, other_directory)

        expected = list_open_defects(load_session(directory))
        options = ["--frame-stride", rng.choice([1, 2, 3]), "--min-score", rng.choice([0.3, 0.7]), "--prune"]
        inputs = [f"flight/{name}" for name in rng.sample(["a.jpg", "b.jpg", "c.jpg", "d.jpg", "no_position.jpg"], 3)]
        run_inspect(*OPTIONS, *options, inputs=[*inputs, "flight/clip.avi"], out=directory)
        assert list_open_defects(load_session(directory)) == expected
        assert {row["defect_id"] for row in read_csv("repairs.csv", directory)} == expected.keys()
    for directory, other_directory in (("report", "copy"), ("copy", "report")):
        import_copy(directory, other_directory)
    assert valid_count > 50 and list_open_defects(load_session("report")) == list_open_defects(load_session("copy"))

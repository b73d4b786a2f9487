"""The reviewed reports and the exported model that commit b26e82f wrote."""

from pathlib import Path

import pytest
from reviewing import Reviewer, read_csv, read_json
from stored_formats.fixtures import FIXTURE_DIRECTORY

from insulator_inspect import Inspector
from insulator_inspect.review.labels import read_reviewed_images

OPTIONS = ["--model", "model.onnx", "--fast", "--towers", "towers.csv", "--frame-stride", "2"]
REPAIR_COLUMNS = ("tower", "label", "priority", "comment", "path", "frame", "observations")


def read_repairs(directory="report"):
    rows = read_csv("repairs.csv", directory)
    return {row["defect_id"]: [row[column] for column in REPAIR_COLUMNS] for row in rows}


def test_exported_model_gives_the_same_boxes(stored_reviews):
    inspector, expected = Inspector("model.onnx", "fast", engine="onnxruntime"), read_json("expected.json", ".")
    assert sum(map(len, expected.values())) >= 4
    for name, expected_boxes in expected.items():
        boxes = inspector.inspect(FIXTURE_DIRECTORY / "data/images/train" / name)["boxes"]
        for box, expected_box in zip(boxes, expected_boxes, strict=True):
            assert box["label"] == expected_box["label"] and box["xyxy"] == pytest.approx(expected_box["xyxy"], abs=0.3)


def test_repeated_inspection_keeps_every_result_and_decision(stored_reviews, run_inspect, blob_backend):
    expected_repairs, expected_boxes = read_repairs(), read_csv("defects.csv")
    run_inspect(*OPTIONS, status=3)
    assert blob_backend.calls == 0 and len(expected_repairs) == 6
    assert read_repairs().items() >= expected_repairs.items() and read_csv("defects.csv") == expected_boxes


@pytest.mark.parametrize("directory", ["report", "earlier_report", "upgraded_report"])
def test_review_continues(stored_reviews, directory):
    expected_repairs, reviewer = read_repairs(directory), Reviewer(directory)
    reviewer.post_operation("draw", next(iter(reviewer.keys)), label="broken", xyxy=[2, 2, 30, 30])
    reviewer.export_report()
    assert read_repairs(directory).items() > expected_repairs.items()


def test_decisions_are_read_for_training(stored_reviews):
    images = read_reviewed_images(Path("report"))
    assert [(image.name, image.frame, len(image.confirmed), len(image.dismissed)) for image in images] == [
        ("a.jpg", None, 1, 0),
        ("b.jpg", None, 1, 0),
        ("c.jpg", None, 2, 0),
        ("clip.avi", 2, 1, 0),
        ("clip.avi", 4, 1, 0),
        ("d.jpg", None, 1, 1),
        ("no_position.jpg", None, 1, 0),
    ]

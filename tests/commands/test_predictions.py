"""Scoring another detector's saved boxes, in the layouts that Ultralytics 8.4 and MMDetection write."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_error_line, run_insulator, write_files, write_image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from insulator_inspect import InputError
from insulator_plugin.apis import TrainedDetector, evaluate_predictions
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.evaluation.prediction_files import read_predictions

ROW = "0.5 0.5 0.2 0.4"  # [80, 30, 120, 70] in a 200 x 100 image


def build_result(**changes):
    result = dict(image_id=7, file_name="007.jpg", category_id=2, bbox=[80, 30, 40, 40], score=0.9) | changes
    return {key: value for key, value in result.items() if value is not None}


@pytest.fixture
def read_boxes():
    """Return a function that reads predictions on a YOLO dataset, and returns each image's class names and boxes."""
    for name in ("test/007", "test/a/1", "test/b/1", "train/9"):
        write_image(Path(f"data/images/{name}.jpg"))
        write_files(Path("data/labels"), {f"{name}.txt": f"1 {ROW}"})
    Path("data/classes.txt").write_text("Broken\ninsulator\nflashover")

    def read(content, class_names=None, rename=None):
        is_text = isinstance(content, dict)
        write_files(Path(), {f"p/labels/{k}": v for k, v in content.items()} if is_text else {"p": json.dumps(content)})
        annotations = DatasetSpec("data", rename=rename or {}).read_annotations()
        return [
            [(annotations.classes[label], box) for label, box in zip(d.labels, d.xyxy.round().tolist(), strict=True)]
            for d in read_predictions(Path("p"), annotations, "test", class_names).detections
        ]

    return read


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ([build_result(), build_result(image_id=9, file_name="9.jpg")], {}, "insulator"),
        ([build_result(file_name=None, category_id=0)], {}, "broken"),
        ([build_result(file_name=None, image_id=7.0, category_id=3.0)], {}, "flashover"),
        ([build_result(file_name=None)], dict(class_names={"2": "Broken"}), "broken"),
        ({"007.txt": f"\ufeff1 {ROW} 0.9\r\n\r\n", "classes.txt": "x"}, {}, "insulator"),
        ({"007.txt": f"2 {ROW} 0.9"}, dict(rename={"insulator": "broken"}), "flashover"),
    ],
)
def test_ids_are_read_as_the_tool_wrote_them(read_boxes, content, options, expected):
    assert read_boxes(content, **options) == [[(expected, [80, 30, 120, 70])], [], []]


def test_flattened_name_tells_equal_stems_apart(read_boxes):
    assert list(map(len, read_boxes({"b_1.txt": f"1 {ROW} 0.9"}))) == [0, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"007.txt": f"1 {ROW}"}, r"007.txt:1: has 5 values.*save_conf=True"),
        ({"007.txt": "1 100 50 40 40 0.9"}, "must be fractions"),
        ({"007.txt": f"5 {ROW} 0.9"}, "class ID 5 is none of"),
        ({"1.txt": f"1 {ROW} 0.9"}, "'1' could be"),
        ({"other.txt": f"1 {ROW} 0.9"}, "has no image named 'other'"),
        ({"9.txt": f"1 {ROW} 0.9"}, "no box in any image of the test split"),
        ([build_result(file_name=None)], "could count from 0 or from 1"),
        ([build_result(score=None)], "entry 1: expected image_id"),
        ([build_result(score=90)], "score from 0 to 1"),
        ([build_result(bbox=[80, 30, -40, 40])], "negative width"),
        ("text", "is not COCO results"),
    ],
)
def test_invalid_or_ambiguous_predictions_are_refused(read_boxes, content, message):
    with pytest.raises(InputError, match=message):
        read_boxes(content)


def test_coco_results_have_the_scores_of_pycocotools():
    rng, images, annotations, results = np.random.default_rng(0), [], [], []
    for image_id in (30, 10, 20):  # each is the stem of another image
        write_image(Path(f"data/test/{image_id % 30 + 10}.jpg"), np.zeros((300, 300, 3), np.uint8))
        images.append(dict(id=image_id, file_name=f"{image_id % 30 + 10}.jpg", width=300, height=300))
        for category_id, side in ((9, 20), (4, 25), (9, 60), (4, 120)):
            box = dict(image_id=image_id, category_id=category_id, bbox=[50, 50, side, side])
            annotations.append(dict(box, id=len(annotations) + 1, area=side**2, iscrowd=0))
            for bbox in np.array(box["bbox"]) + rng.normal(0, side / 12, (2, 4)):
                results.append(dict(box, bbox=bbox.tolist(), score=rng.random()))
    categories = [dict(id=9, name="Insulator"), dict(id=4, name="broken")]
    dataset = dict(info={}, images=images, annotations=annotations, categories=categories)
    write_files(Path(), {"data/test/labels.json": json.dumps(dataset), "dino.json": json.dumps(results)})
    metrics = evaluate_predictions("dino.json", "data").metrics
    truth = COCO("data/test/labels.json")
    evaluation = COCOeval(truth, truth.loadRes("dino.json"), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    keys = "mAP50-95", "mAP50", "mAP75", "mAP_small", "mAP_medium", "mAP_large"
    assert [metrics[key] for key in keys] == pytest.approx(100 * evaluation.stats[:6])
    assert (metrics["name"], metrics["parameters"]) == ("dino", None)


def test_saved_boxes_of_a_run_equal_its_row(stored_files, capsys):
    detector = TrainedDetector.load("run/config.py", "run/best.pth")
    for split in ("val", "test"):
        results = [
            dict(
                image_id=0,
                file_name=Path(sample.path).name,
                category_id=label + 1,
                score=score,
                bbox=[x, y, r - x, b - y],
            )
            for sample in detector.predict(split=split)[0]
            for (x, y, r, b), label, score in zip(
                *(a.tolist() for a in (sample.xyxy, sample.labels, sample.scores)), strict=True
            )
        ]
        write_files(Path("peer"), {f"{split}/predictions.json": json.dumps(results)})
    shutil.copytree("rows", "results")
    source, options = "peer/{split}/predictions.json", ["--data", "split", "--work-dir", "out"]
    columns = ["--columns", "F1,map50", "mAP50-diff", "Parameters"]
    assert run_insulator("table", "ac_yolo_s", source, *options, "--results", "results", *columns) == 0
    with open("out/custom-test/table.csv", encoding="utf-8-sig") as file:
        header, run, peer = csv.reader(file)
    assert header == ["Run", "F1", "mAP50", "Against the first", "Parameters"]
    assert peer[:3] == ["peer", *run[1:3]]
    assert [peer[3].replace("-", "+"), peer[4]] == ["'+0.0 (+0.0 to +0.0)", ""]
    assert "peer is scored from saved predictions" in Path("results/custom.md").read_text()

    assert run_insulator("table", "peer/val/predictions.json", *options, "--split", "val", "test") == 2
    assert "put {split} in the path" in read_error_line(capsys)

    assert run_insulator("test", "--predictions", "mine=peer/test/predictions.json", *options) == 0
    output = capsys.readouterr().out
    assert "mine on data test" in output
    assert f"mAP50 {run[2]} (95% interval" in output
    assert "Thresholds are the default" in output
    assert Path("out/pr_curves.pdf").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["test"], "Give a model"),
        (["test", "ac_yolo_s", "--predictions", "p.json"], "is not a run directory"),
        (["test", "--predictions", "p.json", "--image-size", 64], "takes no --device"),
        (["table", "a/p.json", "b/p.json", "--work-dir", "out"], "give predictions as NAME=PATH"),
        (["table", "yolov5_s", "--work-dir", "out", "--columns", "speed"], "--columns speed: is not a column"),
    ],
)
def test_invalid_options_are_refused(arguments, message, capsys):
    assert run_insulator(*arguments) == 2
    assert message in read_error_line(capsys)

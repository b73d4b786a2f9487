"""COCO output is scored by pycocotools against the user's own file."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import create_texture, run_insulator, run_train, write_files, write_image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.errors import InputError
from insulator_plugin.apis import predict_images
from insulator_plugin.apis.predictor import Predictor
from insulator_plugin.datasets.annotations.reading import read_annotations

MODEL = ["run/config.py", "run/best.pth"]
CATEGORIES = {
    "insulator": dict(id=40, name="Insulator"),
    "unused": dict(id=0, name="insulator"),  # as Roboflow writes
    "pollution-flashover": dict(id=7, name="Pollution-Flashover"),
    "broken": dict(id=12, name="BROKEN"),
}


def write_coco_dataset(source, root, rename=None):
    """Copy a dataset, with IDs that descend and that repeat from split to split."""
    annotations = read_annotations(Path(source))
    categories = {
        name: {**entry, "name": (rename or {}).get(name, entry["name"])} for name, entry in CATEGORIES.items()
    }
    for split in annotations.splits:
        images, boxes = [], []
        Path(root, "images", split).mkdir(parents=True)
        for index, record in enumerate(annotations.get_split(split)):
            shutil.copy(record.path, Path(root, "images", split))
            image_id, (width, height) = 900 - 3 * index, record.size_wh
            images.append(dict(id=image_id, file_name=f"{split}\\{record.path.name}", width=width, height=height))
            for label, (x, y, right, bottom), _ in record.boxes:
                ids = dict(id=len(boxes) + 1, image_id=image_id, category_id=categories[label]["id"])
                boxes.append(dict(ids, bbox=[x, y, right - x, bottom - y], area=(right - x) * (bottom - y), iscrowd=0))
        content = dict(info={}, images=images, annotations=boxes, categories=list(categories.values()))
        write_files(Path(root), {f"annotations/instances_{split}.json": content})


def compute_map50(truth_path, results):
    truth = COCO(truth_path)
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[1]


def read_json(path):
    return json.loads(Path(path).read_text())


def test_results_of_test_and_predict_score_the_same_against_the_users_file(stored_files):
    write_coco_dataset("split", "coco")
    truth_path = "coco/annotations/instances_test.json"
    truth = read_json(truth_path)
    for image in truth["images"][1:]:  # as if they had been reduced after they were labeled
        image.update(width=3 * image["width"], height=3 * image["height"])
        for box in (box for box in truth["annotations"] if box["image_id"] == image["id"]):
            box.update(bbox=[3 * value for value in box["bbox"]], area=9 * box["area"])
    write_files(Path(), {truth_path: truth})
    evaluator = dict(type="mmdet.CocoMetric", ann_file=truth_path, outfile_prefix="results", classwise=True)
    Path("run/config.py").write_text(f"{Path('run/config.py').read_text()}\ntest_evaluator = {evaluator}\n")
    assert run_insulator("test", *MODEL, "--data", "coco", "--work-dir", "scores", "--out", "p.pkl") == 0
    metrics = read_json("scores/metrics.json")
    assert compute_map50(truth_path, "results.bbox.json") == pytest.approx(metrics["mAP50"], abs=0.01)
    assert compute_map50("results.gt.json", "results.bbox.json") == pytest.approx(metrics["mAP50"], abs=0.01)
    assert metrics["mAP50"] > 30
    class_ap = 100 * metrics["test_evaluator"]["coco/Insulator_precision"]
    assert class_ap == pytest.approx(metrics["classes"]["insulator"]["AP50-95"], abs=0.1)
    image_ids = {image["file_name"].split("\\")[1]: image["id"] for image in truth["images"]}
    assert {Path(s["img_path"]).name: s["img_id"] for s in pickle.loads(Path("p.pkl").read_bytes())} == image_ids

    assert run_insulator("predict", *MODEL, "coco/images/test", "--out", "out", "--min-score", 0.001) == 0
    content = read_json("out/coco/annotations.json")
    assert (content["images"], content["categories"]) == (truth["images"], truth["categories"])
    for results in ("out/coco/results.json", content["annotations"]):
        assert compute_map50(truth_path, results) == pytest.approx(metrics["mAP50"], abs=5)  # one class per box


def test_training_validates_with_the_users_ids_and_stores_the_categories(synthetic_dataset):
    write_coco_dataset(synthetic_dataset, "coco", rename=dict(broken="PoSun"))
    metric = "dict(type='mmdet.CocoMetric', ann_file='coco/annotations/instances_val.json', outfile_prefix='val')"
    evaluators = f"[dict(type='InsulatorMetric', choose_thresholds=True), {metric}]"
    Path("my.py").write_text(f"_base_ = 'insulator_plugin::inspector_slim.py'\nval_evaluator = {evaluators}\n")
    options = ["--epochs", 2, "--rename", "posun=broken", "--weights", "inspector_slim"]
    assert (
        run_train(
            "my.py",
            "coco",
            "run",
            *options,
            options=["train_cfg.validations=2", "default_hooks.retention.max_images=0"],
        )
        == 0
    )
    expected_map50 = read_json("run/history.json")[-1]["mAP50"]
    assert compute_map50("coco/annotations/instances_val.json", "val.bbox.json") == pytest.approx(
        expected_map50, abs=0.01
    )
    assert expected_map50 > 0

    assert run_insulator("export", *MODEL, "--out", "model.onnx") == 0
    write_files(Path("a/b/new"), {"new.jpg": None})
    for model in (MODEL, ["model.onnx"]):
        assert run_insulator("predict", *model, "a/b/new", "--out", "out") == 0
        names = {entry["id"]: entry["name"] for entry in read_json("out/coco/annotations.json")["categories"]}
        assert names == {7: "Pollution-Flashover", 12: "broken", 40: "Insulator"}
        assert run_insulator("predict", *model, "coco/images/val", "--out", "out") == 0
        assert [entry["id"] for entry in read_json("out/coco/annotations.json")["categories"]] == [40, 0, 7, 12]


FIXED_BOXES = Detections(np.array([[10.0, 10, 50, 50], [60, 10, 90, 50]]), np.array([0.9, 0.8]), np.array([0, 1]))
FIXED_PREDICTOR = Predictor("fixed", ["broken", "nest"], 200, [0, 0], lambda image: FIXED_BOXES, 200)


def build_coco(image_ids, category_id=5):
    images = [dict(id=image_id, file_name=name) for name, image_id in image_ids.items()]
    boxes = [
        dict(id=number, image_id=image["id"], category_id=category_id, bbox=[10, 10, 40, 40], area=1600, iscrowd=0)
        for number, image in enumerate(images, 1)
    ]
    return dict(info={}, images=images, annotations=boxes, categories=[dict(id=category_id, name="Broken")])


def read_image_ids():
    return {image["file_name"]: image["id"] for image in read_json("out/coco/annotations.json")["images"]}


@pytest.fixture
def roboflow_dataset():
    files = dict.fromkeys(["train/1.jpg", "train/2.jpg", "valid/1.jpg", "new/1.jpg"])
    files["train/_annotations.coco.json"] = build_coco({"2.jpg": 0, "1.jpg": 1})
    files["valid/_annotations.coco.json"] = build_coco({"1.jpg": 0}, category_id=2)
    return write_files(Path("data"), files)


def test_each_file_of_a_dataset_gets_its_own_results(roboflow_dataset):
    predict_images(FIXED_PREDICTOR, "data", "out", copy_images=True)
    assert read_image_ids() == {"new/1.jpg": 2, "1.jpg": 1, "2.jpg": 0, "valid/1.jpg": 3}
    for split, name in dict(train="results.json", valid="results-valid-_annotations.coco.json").items():
        assert compute_map50(f"data/{split}/_annotations.coco.json", f"out/coco/{name}") == pytest.approx(100)
    annotations = read_annotations(Path("out/coco"))
    annotations.check_valid()
    assert [len(record.boxes) for record in annotations.records] == [2] * 4


def test_namesake_of_a_listed_image_gets_no_id_of_it():
    files = {"images/1.jpg": None, "new/1.jpg": None, "annotations/all.json": build_coco({"1.jpg": 77})}
    write_files(Path("data"), files)
    predict_images(FIXED_PREDICTOR, "data/images/1.jpg", "out")
    assert read_image_ids() == {"1.jpg": 77}
    predict_images(FIXED_PREDICTOR, "data/new", "out")
    assert read_image_ids() == {"1.jpg": 1}
    assert not Path("out/coco/results.json").exists()


def test_named_file_with_string_ids_and_foreign_paths():
    write_files(Path("a/b/images"), {"1.jpg": None, "2.jpg": None})
    write_files(
        Path("x/y"), {"truth.json": build_coco({"../../1.jpg": "first"}), "other.json": build_coco({"3.jpg": 1})}
    )
    predict_images(FIXED_PREDICTOR, "a/b/images", "out", annotations="x/y/truth.json", copy_images=True)
    assert read_image_ids() == {"../../1.jpg": "first", "2.jpg": "1"}
    assert sorted(path.name for path in Path("out/coco/images").iterdir()) == ["1.jpg", "2.jpg"]
    assert compute_map50("x/y/truth.json", "out/coco/results.json") == pytest.approx(100)
    with pytest.raises(InputError, match=r"other\.json: is not a COCO file that lists any of the images"):
        predict_images(FIXED_PREDICTOR, "a/b/images", "out", annotations="x/y/other.json")


@pytest.mark.parametrize(
    ("orientation", "declared_wh", "expected_xywh", "size_mismatch"),
    [
        (5, (200, 100), [10, 10, 40, 40], None),
        (6, (200, 100), [10, 50, 40, 40], None),
        (7, (200, 100), [150, 50, 40, 40], None),
        (8, (400, 200), [300, 20, 80, 80], None),
        (None, (100, 50), [5, 5, 20, 20], None),
        (None, (100, 50), [10, 10, 40, 40], "keep"),
        (None, (30, 15), [10, 10, 40, 40], None),  # the box shows that the declared size is wrong
    ],
)
def test_boxes_are_in_the_frame_of_the_users_file(orientation, declared_wh, expected_xywh, size_mismatch):
    write_image(Path("data/1.jpg"), create_texture(0, (200, 100)), orientation=orientation)
    truth = build_coco({"1.jpg": 3})
    truth["images"][0].update(width=declared_wh[0], height=declared_wh[1])
    truth["annotations"][0]["bbox"] = expected_xywh
    write_files(Path("data"), {"truth.json": truth})
    predict_images(FIXED_PREDICTOR, "data", "out", size_mismatch=size_mismatch)
    assert read_json("out/coco/results.json")[0]["bbox"] == expected_xywh
    assert read_json("out/coco/annotations.json")["annotations"][0]["bbox"] == expected_xywh
    [record] = read_annotations(Path("data"), policy=dict(size_mismatch=size_mismatch or "rescale")).records
    assert record.boxes[0].xyxy == pytest.approx((10, 10, 50, 50))

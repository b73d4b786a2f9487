import json
import shutil
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import create_texture, read_error_line, read_tree, run_insulator, write_files, write_image
from pycocotools.coco import COCO

from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.errors import InputError
from insulator_plugin.apis import TrainedDetector, checkpoint_predictor, load_predictor, predict, predict_images
from insulator_plugin.apis.predict import FORMATS
from insulator_plugin.apis.predictor import Predictor
from insulator_plugin.datasets.annotations.reading import read_annotations

MODEL = ["run/config.py", "run/best.pth"]


def build_random_predictor():
    """Seeded boxes, of which some extend beyond the image."""
    rng = np.random.default_rng(0)

    def detect_objects(image):
        count = rng.integers(5)
        xyxy = np.sort(rng.uniform(-0.1, 1.1, (count, 2, 2)), 1) * image.size_wh
        return Detections(xyxy.reshape(-1, 4), rng.random(count), rng.integers(2, size=count))

    return Predictor("random", ["broken", "绝缘子"], 64, [0, 0], detect_objects, 64)


@pytest.mark.parametrize(("model", "tolerance_px"), [(MODEL, 0.01), (["model.onnx"], 0.5)], ids=["checkpoint", "onnx"])
def test_boxes_are_the_thresholded_boxes_of_evaluation(model, tolerance_px, stored_files):
    predictor = load_predictor(*model, min_score=0.3)
    samples = [sample.apply_thresholds([0.3] * 3) for sample in TrainedDetector.load(*MODEL).predict()[0]]
    assert sum(len(sample.scores) for sample in samples) >= 8
    for sample in samples:
        detections = predictor(sample.path)
        assert detections.labels.tolist() == sample.labels.tolist()
        np.testing.assert_allclose(detections.xyxy, sample.xyxy, atol=tolerance_px)
        np.testing.assert_allclose(detections.scores, sample.scores, atol=0.02 * tolerance_px + 1e-3)


def test_default_thresholds_are_stored_and_half_precision_keeps_the_best_box(stored_files, monkeypatch):
    monkeypatch.setattr(checkpoint_predictor, "choose_precision", lambda _: "bf16")  # emulated on most CPUs
    detector = TrainedDetector.load(*MODEL)
    sample = detector.predict()[0][0].apply_thresholds(detector.get_stored_thresholds())
    assert load_predictor(*MODEL)(sample.path).scores == pytest.approx(sample.scores, abs=1e-4)
    assert load_predictor(*MODEL, half=True)(sample.path).xyxy[0] == pytest.approx(sample.xyxy[0], abs=3)


@pytest.mark.parametrize("annotation_format", ["coco", "yolo", "labelme"])
def test_annotations_round_trip_through_the_dataset_reader(annotation_format):
    names = ["a/1.jpg", "a/1.png", "b/1.jpg", "b/c d/2.JPG", "rotated.jpg", "large.jpg"]
    for seed, name in enumerate(names):
        size_wh = (1600, 900) if name == "large.jpg" else (200, 100)
        write_image(Path("images", name), create_texture(seed, size_wh), orientation=6 if "rotated" in name else None)
    predictions, errors = predict_images(
        build_random_predictor(), "images", "out", formats=[annotation_format], copy_images=True, draw_size=100
    )
    annotations = read_annotations(Path("out", annotation_format))
    assert (errors, annotations.issues, len(predictions), len(annotations.records)) == ({}, [], 6, 6)
    assert sum(len(prediction.detections) for prediction in predictions) >= 10
    records = {record.path.read_bytes(): record for record in annotations.records}
    for path, name, size_wh, detections in predictions:
        record = records[path.read_bytes()]
        assert record.size_wh == size_wh
        assert [box.label for box in record.boxes] == [["broken", "绝缘子"][label] for label in detections.labels]
        np.testing.assert_allclose(np.reshape([box.xyxy for box in record.boxes], (-1, 4)), detections.xyxy, atol=0.02)
        assert max(cv2.imread(Path("out/drawn", name.with_suffix(".jpg"))).shape) == 100


def test_command_draws_two_models_and_reports_unreadable_files(stored_files, capsys):
    shutil.copy("data/images/train/train000.jpg", "flight/scene.jpg")
    command = [
        "predict",
        *MODEL,
        "flight",
        "--out",
        "flight/out",
        "--beside",
        "model.onnx",
        "--format",
        "coco",
        "labelme",
    ]
    assert run_insulator(*command) == 1
    assert "truncated.jpg" in read_error_line(capsys)
    files = read_tree("flight/out")
    assert run_insulator(*command) == 1  # its own drawings are not inputs
    assert read_tree("flight/out") == files
    coco = COCO("flight/out/coco/annotations.json")
    names = [image["file_name"] for image in coco.imgs.values()]
    assert names == ["DJI_0001.JPG", "DJI_0002.JPG", "day1/DJI_0001.JPG", "no_gps.jpg", "scene.jpg"]
    assert max(annotation["score"] for annotation in coco.imgToAnns[5]) > 0.3
    drawing, image = cv2.imread("flight/out/drawn/scene.jpg"), cv2.imread("flight/scene.jpg")
    assert drawing.shape == (128 + 4, 2 * (160 + 4), 3)
    for panel in (drawing[:100, :160], drawing[:100, 164:324]):
        assert 0.01 < (cv2.absdiff(panel, image[:100]).max(2) > 40).mean() < 0.6
    image_path = json.loads(Path("flight/out/labelme/day1/DJI_0001.json").read_text())["imagePath"]
    assert Path("flight/out/labelme/day1", image_path).samefile("flight/day1/DJI_0001.JPG")


def test_corrected_annotations_are_not_overwritten(stored_files, capsys):
    command = ["predict", "model.onnx", "flight/no_gps.jpg", "--out", "out", "--format", "yolo", "--draw-size", 0]
    assert run_insulator(*command) == 0
    assert not Path("out/drawn").exists()
    Path("out/yolo/labels/no_gps.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    files = read_tree("out")
    assert run_insulator(*command) == 2
    assert "out/yolo/labels/no_gps.txt: would be overwritten" in read_error_line(capsys)
    assert read_tree("out") == files


def test_decoding_inference_and_writing_overlap(monkeypatch):
    """One call of each stage waits for the other two, so sequential stages would time out."""
    barrier = threading.Barrier(3, timeout=60)

    def wait_in_call(function, call_index):
        call_indices = iter(range(100))

        def wrapper(*arguments):
            if next(call_indices) == call_index:
                barrier.wait()
            return function(*arguments)

        return wrapper

    for index in range(40):
        write_image(Path(f"images/{index:02}.jpg"))
    predictor = build_random_predictor()
    monkeypatch.setattr(predict, "get_cpu_count", lambda: 1)
    monkeypatch.setattr(predict, "encode_image", wait_in_call(predict.encode_image, 0))
    monkeypatch.setattr(predictor, "detect", wait_in_call(predictor.detect, 3))
    monkeypatch.setattr(predict, "decode_image", wait_in_call(predict.decode_image, 6))
    assert len(predict_images(predictor, "images", "out").predictions) == 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["yolov5_s", "flight"], "needs a .pth checkpoint"),
        (MODEL, "Expected image files"),
        (["model.onnx", "no_such"], "no_such: no such file"),
        (["model.onnx", "flight/clip.avi"], "contains no images"),
        (["model.onnx", "flight", "--image-size", 320], "an ONNX model takes no"),
        (["model.onnx", "flight", "--min-score", 2], "--min-score must be from 0 to 1, got 2"),
        (["model.onnx", "flight", "--draw-size", -1], "--draw-size must not be negative"),
        (["model.onnx", "flight", "--beside", "model.onnx", "flight"], "--beside takes"),
    ],
)
def test_invalid_input_is_refused(arguments, message, stored_files, capsys):
    assert run_insulator("predict", *arguments, "--out", "out") == 2
    assert message in read_error_line(capsys)
    assert not Path("out").exists()


def test_repeat_deletes_only_its_own_files():
    write_files(Path("images"), {"day1/a.jpg": None, "day2/b.jpg": None})
    predict_images(build_random_predictor(), "images", "out", formats=FORMATS, copy_images=True)
    user_names = ["yolo/.git/HEAD", "yolo/labels/day1/c.txt", "coco/work_dirs/a.pth", "drawn/Thumbs.db", "labelme/x.md"]
    write_files(Path("out"), dict.fromkeys(user_names, "mine"))
    predict_images(build_random_predictor(), "images/day2", "out", formats=FORMATS)
    own_names = ["coco/annotations.json", "drawn/b.jpg", "labelme/b.json", "yolo/classes.txt", "yolo/labels/b.txt"]
    names = [path.relative_to("out").as_posix() for path in Path("out").glob("*/**/*") if path.is_file()]
    assert sorted(names) == sorted(user_names + own_names)
    assert not Path("out/drawn/day1").exists()


def test_class_list_of_a_users_label_file_is_not_replaced():
    write_files(Path("images"), {"a.jpg": None})
    predictor = build_random_predictor()
    predict_images(predictor, "images", "out", formats=["yolo"])
    files = read_tree(write_files(Path("out"), {"yolo/labels/mine.txt": "0 0.5 0.5 0.1 0.1\n"}))
    predictor.classes.reverse()
    with pytest.raises(InputError, match=r"mine\.txt: is for other classes"):
        predict_images(predictor, "images", "out", formats=["yolo"])
    assert read_tree("out") == files


def test_each_output_name_means_one_image(caplog):
    widths = {"a.jpg": 100, "a.png": 110, "a_2.jpg": 120, "b .jpg": 130}
    for name, width in widths.items():
        write_image(Path("images", name), create_texture(0, (width, 50)))
    predict_images(build_random_predictor(), "images", "out", formats=FORMATS)
    stems = sorted(path.stem for path in Path("out/yolo/labels").iterdir())
    assert stems == ["a", "a_2", "a_3", "b "]
    assert [json.loads(Path(f"out/labelme/{stem}.json").read_text())["imageWidth"] for stem in stems] == [
        100,
        120,
        110,
        130,
    ]
    assert {image["file_name"]: image["width"] for image in COCO("out/coco/annotations.json").imgs.values()} == widths
    assert "a.png shares its stem with another image, so its files are named a_3." in caplog.text

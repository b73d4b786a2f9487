"""The inputs and results of ``Predictor``, and its agreement with ``test``."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from blobs import BROKEN_IMAGE, BROKEN_XYXY, CLASSES, EMPTY_IMAGE, INSULATOR_XYXY, detect_blobs, save_image
from PIL import Image

from insulator_inspect import InputError
from insulator_plugin.apis import Predictor, TrainedDetector, export_onnx, load_predictor
from insulator_plugin.engine.checkpoint import read_checkpoint, write_checkpoint

PREDICTOR = Predictor("blobs", CLASSES, 1280, [0.5] * 3, lambda image: detect_blobs(image.image), 1280, concurrency=2)


def test_every_input_type_gives_the_upright_images_boxes():
    path = save_image(Path("rotated.png"), np.rot90(BROKEN_IMAGE), orientation=6)
    with Image.open(path) as rotated:
        images = [path, str(path), BROKEN_IMAGE, rotated, Image.fromarray(BROKEN_IMAGE[..., ::-1]).convert("RGBA")]
        predictions = [*map(PREDICTOR, images), *PREDICTOR(images), *PREDICTOR(iter(images))]
    assert len(predictions) == 15
    for prediction in predictions:
        assert prediction.class_names == ["insulator", "broken"]
        assert prediction.xyxy.tolist() == [list(INSULATOR_XYXY), list(BROKEN_XYXY)]
    assert [len(prediction) for prediction in PREDICTOR((EMPTY_IMAGE, BROKEN_IMAGE))] == [0, 2]
    assert PREDICTOR([]) == []


def test_pil_image_of_16_bits_is_scaled():
    samples = np.full((40, 60), 20000, np.uint16)
    samples[10:20, 30:50] = 65535
    assert PREDICTOR(Image.fromarray(samples)).xyxy[0].tolist() == [30, 10, 50, 20]


def test_plot_draws_the_selected_boxes_on_a_copy():
    image = BROKEN_IMAGE.copy()
    for source in (image, save_image(Path("a.png"), image)):
        broken = PREDICTOR(source)[1]
        assert broken.class_names == ["broken"] and "broken 0.80" in repr(broken)
        rows, columns = np.nonzero((broken.plot() != BROKEN_IMAGE).any(2))
        assert (columns.min(), rows.max()) == pytest.approx((BROKEN_XYXY[0], BROKEN_XYXY[3]), abs=3)
        rows, columns = np.nonzero((broken.plot(640) != cv2.resize(BROKEN_IMAGE, (640, 480))).any(2))
        assert (2 * columns.min(), 2 * rows.max()) == pytest.approx((BROKEN_XYXY[0], BROKEN_XYXY[3]), abs=4)
    assert (image == BROKEN_IMAGE).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [(None, "got NoneType"), ([[]], "got list"), (np.zeros((4, 4, 3)), "float64"), ("no_such.jpg", "no_such.jpg")],
)
def test_invalid_image_is_refused(image, message):
    with pytest.raises(InputError, match=message):
        PREDICTOR(image)


def test_magnified_model_predicts_as_it_is_tested(stored_files):
    checkpoint = read_checkpoint("run/best.pth")
    checkpoint["meta"]["fitted"].update(detail_scale=2.0, box_sizes=dict.fromkeys(checkpoint["meta"]["thresholds"], 60))
    write_checkpoint(Path("run/best.pth"), checkpoint)
    detector = TrainedDetector.load("run/config.py", "run/best.pth")
    sample, fast_sample = (
        detector.predict(full_frame)[0][0].apply_thresholds([0.2] * 3) for full_frame in (False, True)
    )
    assert sample.scores.tolist() != fast_sample.scores.tolist()
    export_onnx(detector, "magnified.onnx", "split", nms=True)
    for model in (["run/config.py", "run/best.pth"], ["magnified.onnx"]):
        for fast, expected in ((False, sample), (True, fast_sample)):
            prediction = load_predictor(*model, min_score=0.2, fast=fast)(sample.path)
            np.testing.assert_allclose(prediction.scores, expected.scores, atol=0.01)
            np.testing.assert_allclose(prediction.xyxy, expected.xyxy, atol=0.5)


def test_checkpoints_box_keeps_a_multi_label_class_beside_its_top_class(stored_files):
    image_path, checkpoint = "data/images/train/train000.jpg", read_checkpoint("run/best.pth")
    names_by_case = []
    for multi_label_classes in ([], ["broken"]):
        checkpoint["meta"]["fitted"]["multi_label_classes"] = multi_label_classes
        write_checkpoint(Path("run/best.pth"), checkpoint)
        prediction = load_predictor("run/config.py", "run/best.pth", min_score=0.001)(image_path)
        is_shared = (prediction.xyxy[:, None] == prediction.xyxy).all(2).sum(1) > 1
        names_by_case.append(set(prediction[is_shared].class_names))
    assert names_by_case[0] == set() and names_by_case[1] >= {"broken", "insulator"}

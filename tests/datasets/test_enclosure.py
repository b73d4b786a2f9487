"""Which defect classes need an insulator around them."""

from pathlib import Path

import numpy as np
import pytest

from insulator_inspect.inference.multiscale import MultiScaleDetector
from insulator_inspect.inference.postprocessing import build_result
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.structures.detections import Detections
from insulator_plugin.datasets.annotations.structures import BoxAnnotation, ImageAnnotation
from insulator_plugin.datasets.detail_scale import compute_median_box_sizes
from insulator_plugin.datasets.enclosure import compute_enclosed_fractions, find_multi_label_classes
from insulator_plugin.engine.derived_config import DerivedConfig
from insulator_plugin.engine.multiscale import build_model_info
from insulator_plugin.evaluation.conversion import build_sample

ROLES = dict(glass="insulator", porcelain="insulator", damage="defect")
STRING, NEIGHBOR, DISC, NEST = (0, 0, 400, 300), (80, 0, 480, 300), (50, 50, 80, 80), (500, 400, 560, 460)
FRAME = (0, 0, 640, 480)


def create_record(ignored=(), **boxes):
    annotations = [BoxAnnotation(name, xyxy, "") for name, xyxy in boxes.items()]
    crowds = [BoxAnnotation(name, FRAME, "") for name in ignored]
    return ImageAnnotation(Path("a.jpg"), FRAME[2:], annotations, crowds=crowds)


def derive_model_info(records, inherited=None):
    derived_config = DerivedConfig("model", "data", "data", list(ROLES), 640, ROLES)
    derived_config.box_sizes = compute_median_box_sizes(records, ROLES, 640)
    derived_config.enclosed_fractions = compute_enclosed_fractions(records, list(ROLES), inherited)
    derived_config.multi_label_classes = find_multi_label_classes(records)
    return build_model_info(derived_config)


HEALTHY, ON_GLASS = create_record(glass=STRING), create_record(glass=STRING, damage=DISC)
CASES = {
    "part of a string": ([ON_GLASS], "attached"),
    "part of two insulator classes": ([ON_GLASS, create_record(porcelain=STRING, damage=DISC)], "attached"),
    "a few insulators unlabeled": ([ON_GLASS] * 9 + [create_record(damage=DISC)], "attached"),
    "insulators ignored": ([HEALTHY, create_record(["glass"], damage=DISC)], "attached"),
    "beside the string": ([create_record(glass=STRING, damage=NEST)], "standalone"),
    "often beside the string": ([ON_GLASS] * 2 + [create_record(glass=STRING, damage=NEST)], "standalone"),
    "whole string": ([HEALTHY, create_record(damage=STRING)], "string"),
    "whole string with a neighbor": ([create_record(glass=NEIGHBOR, damage=STRING)], "string"),
    "whole string with two labels": ([create_record(glass=STRING, damage=STRING)], "string"),
    "whole string in another dataset": ([HEALTHY, create_record(["glass"], damage=STRING)], "string"),
}


@pytest.mark.parametrize(("records", "expected_kind"), CASES.values(), ids=CASES)
def test_rule_follows_from_the_boxes(records, expected_kind):
    info = derive_model_info(records)
    assert info.standalone_defects == ([] if expected_kind == "attached" else ["damage"])
    assert (2 in info.get_string_labels()) == (expected_kind == "string")


def test_class_with_no_box_keeps_the_rule_of_the_initial_weights():
    assert derive_model_info([HEALTHY]).standalone_defects == []
    assert derive_model_info([HEALTHY], dict(damage=dict(glass=0.0))).standalone_defects == ["damage"]
    assert derive_model_info([ON_GLASS], dict(damage=dict(glass=0.0))).standalone_defects == []


@pytest.mark.parametrize("mode", ["fast", "closer"])
@pytest.mark.parametrize(
    ("case", "expected_labels", "expected_status"),
    [("whole string with two labels", [0, 2], "defect"), ("whole string", [0], "no_defect_found")],
)
def test_box_keeps_a_second_class_if_the_training_boxes_have_one(mode, case, expected_labels, expected_status):
    info = derive_model_info([HEALTHY] * 9 + CASES[case][0])

    def detect_batch(images):
        boxes = [np.tile([0, 0, *image.shape[1::-1]], (3, 1)) for image in images]
        return [Detections(xyxy, np.array([0.9, 0.8, 0.7]), np.arange(3)) for xyxy in boxes]

    image = np.zeros((480, 640, 3), np.uint8)
    detections = MultiScaleDetector(detect_batch, info, mode)(LazyImage(image))
    assert detections.labels.tolist() == expected_labels
    assert build_result(detections, (640, 480), info, mode)["status"] == expected_status
    sample = build_sample(HEALTHY, detect_batch([image])[0], info.classes, info.multi_labels)
    assert sample.apply_thresholds([0.5] * 3).labels.tolist() == expected_labels

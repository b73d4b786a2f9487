"""An explicit loss_weight is used, and any other follows from loss_gains."""

from pathlib import Path

import pytest
from stored_formats.fixtures import FIXTURE_DIRECTORY

from insulator_plugin.apis.config import load_config
from insulator_plugin.engine.derived_config import DerivedConfig, apply_derived_config

GAINS = {"loss_gains": dict(cls=4.0, bbox=0.1, obj=8.0)}
DERIVED = dict(cls=4.0 * 2 / 80, bbox=0.1, obj=8.0)  # for two classes and three levels


def derive_config(config, options=GAINS):
    cfg = load_config(config, options)
    apply_derived_config(cfg, DerivedConfig("name", "data", "data", ["a", "b"], 128))
    return cfg


def derive_weights(*arguments):
    head = derive_config(*arguments).model.bbox_head
    return {name: head[f"loss_{name}"].loss_weight for name in DERIVED}


def write_config(base, text):
    Path("mine.py").write_text(f"_base_ = {str(base)!r}\n{text}\n")
    return "mine.py"


@pytest.mark.parametrize("config", ["ac_yolo_s", "yolov7_l"])
def test_inherited_weights_follow_the_gains(config):
    assert derive_weights(config) == pytest.approx(DERIVED)


@pytest.mark.parametrize("name", DERIVED)
def test_weight_from_a_config_or_an_option_is_used(name):
    config = write_config("insulator_plugin::yolov5_s", f"_base_.model.bbox_head.loss_{name}.loss_weight = 0.5")
    expected = pytest.approx({**DERIVED, name: 0.5})
    assert derive_weights(config) == expected
    assert derive_weights("yolov5_s", {**GAINS, f"model.bbox_head.loss_{name}.loss_weight": 0.5}) == expected


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("dict(loss_weight=0.05)", 0.05),  # the inherited number
        ("dict(loss_weight=0)", 0),
        ("dict(loss_weight=_base_.model.bbox_head.loss_bbox.loss_weight * 3)", 0.15),
        ("dict(_delete_=True, type='SIoU')", 0.1),
        ("_base_.siou", 0.1),
    ],
)
def test_weight_is_explicit_if_the_user_wrote_it(loss, expected):
    config = write_config("insulator_plugin::yolov5_s", f"model = dict(bbox_head=dict(loss_bbox={loss}))")
    assert derive_weights(config)["bbox"] == pytest.approx(expected)


def test_config_of_a_run_keeps_explicit_weights_and_derives_the_others_again():
    derive_config("yolov5_s", {"model.bbox_head.loss_obj.loss_weight": 0.5}).dump("stored.py")
    assert derive_weights("stored.py") == pytest.approx({**DERIVED, "obj": 0.5})
    config = write_config("stored.py", "model = dict(bbox_head=dict(loss_cls=dict(loss_weight=2)))")
    assert derive_weights(config) == pytest.approx(dict(cls=2, bbox=0.1, obj=0.5))


def test_config_of_an_earlier_release_derives_its_weights_again():
    text = f"loss_gains = {GAINS['loss_gains']}\nmodel = dict(bbox_head=dict(loss_bbox=dict(loss_weight=0.5)))"
    config = write_config(FIXTURE_DIRECTORY / "run" / "config.py", text)
    assert derive_weights(config, {}) == pytest.approx({**DERIVED, "bbox": 0.5})

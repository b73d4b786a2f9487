"""The plugin under mmyolo's and mmdet's own scripts."""

import pickle
import re
import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import MMYOLO_TOOLS, REPO, run_insulator, run_python
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmdet.registry import MODELS as MMDET_MODELS
from mmdet.testing import demo_mm_inputs
from mmengine.hub import get_config
from mmengine.registry import DefaultScope
from mmyolo.registry import MODELS as MMYOLO_MODELS
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_inspect.utils.errors import InputError
from insulator_plugin import models
from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import TrainedDetector
from insulator_plugin.engine.checkpoint import read_checkpoint


@pytest.mark.parametrize("name", ["AWDMSM", "AttnC3", "AMFDH", "SANet", "DCSPDarknet53", "SIoU", "MetaACON"])
def test_bare_names_resolve_in_both_scopes(name):
    assert MMDET_MODELS.get(name) is MMYOLO_MODELS.get(name) is getattr(models, name)


def read_documented_config(name):
    return re.search(rf"```python\n(# {name}.*?)```", (REPO / "docs/plugin.md").read_text(), re.DOTALL)[1]


def test_documented_config_trains_and_resumes_under_mmyolo_script(synthetic_dataset, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")  # the script would set it for the rest of the session
    assert run_insulator("dataset", "convert", synthetic_dataset, "--to", "coco", "--out", "data/coco") == 0
    Path("my_yolov5.py").write_text(read_documented_config("my_yolov5.py"))
    options = ["train_dataloader.batch_size=4", *(f"{key}={value}" for key, value in NARROW_OPTIONS.items())]
    options += [
        f"{loader}_dataloader.{key}"
        for loader in ("train", "val")
        for key in ("num_workers=0", "persistent_workers=False")
    ]
    options += [f"train_dataloader.dataset.pipeline.{key}" for key in ("2.img_scale=(96,96)", "3.border=(-48,-48)")]
    script = str(MMYOLO_TOOLS / "train.py")
    for epochs, flags in ((2, []), (3, ["--resume"])):
        overrides = [*options, f"train_cfg.max_epochs={epochs}", f"visualizer.name=documented_{epochs}"]
        monkeypatch.setattr(
            sys, "argv", [script, "my_yolov5.py", "--work-dir=out", *flags, "--cfg-options", *overrides]
        )
        runpy.run_path(script, run_name="__main__")
    assert "resumed epoch: 2" in max(Path("out").glob("*/*.log")).read_text()
    weights = read_checkpoint("out/epoch_3.pth")["state_dict"]
    xi = [value.item() for name, value in weights.items() if name.endswith("xi.weight")]
    assert len(xi) == 2
    assert all(xi)


def test_stock_mmdet_detector_backpropagates_through_our_modules():
    model = get_config("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py").model
    plugins = [
        dict(cfg=dict(type=name), stages=(False, False, False, True), position="after_conv2")
        for name in ("AWDMSM", "SANet")
    ]
    model.backbone.update(depth=50, base_channels=8, stem_channels=8, init_cfg=None, plugins=plugins)
    model.neck.update(in_channels=[32, 64, 128, 256])
    model.bbox_head.update(reg_decoded_bbox=True, loss_bbox=dict(type="SIoU"))
    with DefaultScope.overwrite_default_scope("mmdet"):
        detector = MMDET_MODELS.build(model)
    losses = detector(**detector.data_preprocessor(demo_mm_inputs(1, [[3, 128, 160]]), True), mode="loss")
    assert 0 < sum(losses["loss_bbox"]) < 2
    sum(losses["loss_bbox"]).backward()
    attention = [module for module in detector.modules() if isinstance(module, models.AWDMSM)]
    assert attention
    assert all(module.xi.weight.grad != 0 for module in attention)


def assert_same_boxes(expected, xyxy, scores):
    """Compare without order: the scores of a barely trained model are nearly equal."""
    xyxy, scores = np.asarray(xyxy), np.asarray(scores)
    assert len(scores) > 0
    np.testing.assert_allclose(np.sort(scores)[-5:], np.sort(expected.scores)[-5:], rtol=1e-3)
    assert np.median(np.abs(xyxy[:, None] - expected.xyxy).max(2).min(1)) < 0.01


@pytest.fixture(scope="module")
def our_predictions(finished_run):
    return TrainedDetector.load(finished_run / "config.py", finished_run / "best.pth").predict()[0]


def test_mmyolo_test_script_gives_our_boxes_and_draws_them(finished_run, our_predictions):
    arguments = [finished_run / "config.py", finished_run / "best.pth", "--work-dir", "out", "--out", "found.pkl"]
    arguments += ["--show-dir", "drawn", "--cfg-options", "test_dataloader.batch_size=3"]
    assert "mAP50" in run_python(MMYOLO_TOOLS / "test.py", *arguments)
    for expected, sample in zip(our_predictions, pickle.loads(Path("found.pkl").read_bytes()), strict=True):
        assert_same_boxes(expected, sample["pred_instances"]["bboxes"], sample["pred_instances"]["scores"])
    drawn_names = {path.name for path in Path("out").glob("*/drawn/*")}
    assert drawn_names == {Path(expected.path).name for expected in our_predictions}


def test_mmdet_apis_give_our_boxes_for_a_path_and_an_array(finished_run):
    paths = str(finished_run / "config.py"), str(finished_run / "best.pth")
    expected = TrainedDetector.load(*paths).predict(full_frame=True)[0][0]
    inferencer = DetInferencer(*paths, device="cpu", show_progress=False)
    predictions = inferencer([expected.path, cv2.imread(expected.path)], out_dir="out")["predictions"]
    assert len(predictions) == len(list(Path("out/vis").iterdir())) == 2
    for prediction in predictions:
        assert_same_boxes(expected, prediction["bboxes"], prediction["scores"])
    model = init_detector(*paths, device="cpu")
    for image in (expected.path, cv2.imread(expected.path)):
        instances = inference_detector(model, image).pred_instances
        assert_same_boxes(expected, instances.bboxes, instances.scores)


def test_documented_config_inherits_a_shipped_one_by_name():
    Path("my_ac_yolo.py").write_text(read_documented_config("my_ac_yolo.py"))
    cfg = load_config("my_ac_yolo.py")
    assert (cfg.model.backbone.type, cfg.model.neck.act_cfg.type) == ("ACDarknet", "MetaACON")
    Path("typo.py").write_text("_base_ = 'insulator_plugin::ac_yolo.py'")
    with pytest.raises(InputError, match=r"none of the shipped configs: .*ac_yolo_s"):
        load_config("typo.py")


def test_mmdet_imports_before_the_plugin_which_leaves_the_garbage_collector_on():
    code = """
import gc, sys
print("torch" in sys.modules)
import mmdet.apis
print("insulator_plugin" in sys.modules)
import insulator_plugin
print(gc.isenabled(), gc.get_freeze_count())
"""
    assert run_python("-c", code).split() == ["False", "False", "True", "0"]

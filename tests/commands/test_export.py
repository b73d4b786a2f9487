import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import read_error_line, run_insulator, run_train
from stored_formats.fixtures import FIXTURE_DIRECTORY

from insulator_inspect import InputError, Inspector
from insulator_inspect.inference.backends import _get_openvino_core
from insulator_inspect.inference.model_info import BUNDLED_MODEL
from insulator_inspect.inference.onnx_detector import OnnxDetector
from insulator_inspect.io.images import read_image
from insulator_plugin.apis.inference import TrainedDetector
from insulator_plugin.engine.checkpoint import read_checkpoint, write_checkpoint
from insulator_plugin.export import graph
from insulator_plugin.export.inheritance import find_shipped_export
from insulator_plugin.model_zoo import MODEL_ZOO


def run_export(run, *options, out="model.onnx"):
    return run_insulator("export", run / "config.py", run / "best.pth", "--out", out, *options)


def read_batch_axis(path):
    axis = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[0]
    return axis.dim_param or axis.dim_value


def check_static_shape(path):
    """Assert that OpenVINO compiles the graph at a fixed shape, with the outputs of the dynamic one."""
    pixels, core = np.random.default_rng(0).integers(256, size=(1, 64, 96, 3), dtype=np.uint8), _get_openvino_core()
    model = core.read_model(path)
    model.reshape(list(pixels.shape))
    assert all(output.partial_shape.is_static for output in model.outputs)
    outputs = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(pixels)
    expected_outputs = OnnxDetector(Path(path), "onnxruntime").backend(pixels)
    for output, expected in zip(outputs.values(), expected_outputs, strict=True):
        np.testing.assert_allclose(output, expected, atol=0.1 * np.abs(expected).max())


def test_ac_yolo_exports_to_one_file_that_inspects(finished_run, synthetic_dataset):
    assert run_export(finished_run, "--share", "shared.pth") == 0
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "shared.pth"]
    meta = read_checkpoint(finished_run / "best.pth")["meta"]
    for engine in ("openvino", "onnxruntime"):
        inspector = Inspector("model.onnx", engine=engine)
        assert (inspector.info.roles, inspector.info.image_size) == (meta["dataset_meta"]["roles"], 128)
        assert inspector.inspect(next(synthetic_dataset.rglob("*.jpg")))["width"] == 200
    image = read_image(next(synthetic_dataset.rglob("*.jpg")), 320)[0][None, :192]
    first, second = (OnnxDetector(Path("model.onnx"), e).backend(image) for e in ("openvino", "onnxruntime"))
    assert np.abs(first[0] - second[0]).max() < 0.5 and np.abs(first[1] - second[1]).max() < 0.005
    assert read_batch_axis("model.onnx") == "batch"
    assert not any(str(synthetic_dataset.parent).encode() in path.read_bytes() for path in Path().iterdir())
    assert run_insulator("test", "ac_yolo_s", "shared.pth", "--data", synthetic_dataset) == 0


@pytest.mark.parametrize("config", ["dsmh_yolov4", "yolox_s"])
def test_other_heads(config, synthetic_dataset):
    assert run_train(config, synthetic_dataset, "run", "--epochs", 1, "--from-scratch") == 0
    assert run_export(Path("run")) == 0
    assert read_batch_axis("model.onnx") == "batch"


@pytest.mark.parametrize(
    "transform", [lambda pixels: pixels.reshape(len(pixels), *pixels.shape[1:]), lambda pixels: pixels.flip(0)]
)
def test_graph_that_is_wrong_for_batches_gets_a_fixed_batch_axis(transform, monkeypatch):
    forward = graph.ExportWrapper.forward
    monkeypatch.setattr(graph.ExportWrapper, "forward", lambda wrapper, pixels: forward(wrapper, transform(pixels)))
    onnx.save(graph.trace_detector(TrainedDetector.load("inspector_slim").model), "model.onnx")
    assert read_batch_axis("model.onnx") == 1


def test_bundled_checkpoint_fine_tunes_and_exports_in_int8(synthetic_dataset):
    assert (
        run_train(
            "inspector",
            synthetic_dataset,
            "run",
            "--epochs",
            1,
            "--weights",
            "bundled",
            options=["default_hooks.retention.inversion_steps=1"],
        )
        == 0
    )
    assert run_export(Path("run"), "--int8") == 0
    assert OnnxDetector(Path("model.onnx")).info.weights == "int8"
    assert sum(node.op_type == "QuantizeLinear" for node in onnx.load("model.onnx").graph.node) > 30
    check_static_shape("model.onnx")


def test_graph_that_fails_verification_is_not_written(finished_run, monkeypatch, capsys):
    forward = graph.ExportWrapper.forward

    def forward_with_scaled_boxes(wrapper, pixels):
        boxes, scores = forward(wrapper, pixels)
        return boxes * torch.tensor(1.1), scores

    monkeypatch.setattr(graph.ExportWrapper, "forward", forward_with_scaled_boxes)
    old_model = (FIXTURE_DIRECTORY / "model.onnx").read_bytes()
    Path("model.onnx").write_bytes(old_model)
    assert run_export(finished_run) == 1
    assert "lacks" in read_error_line(capsys) and Path("model.onnx").read_bytes() == old_model


def test_grid_cached_on_another_device_is_not_used(finished_run, monkeypatch):
    predict = TrainedDetector.predict

    def predict_and_move_grid(detector, **options):
        predictions, head = predict(detector, **options), detector.model.bbox_head
        head.mlvl_priors = [priors.to("meta") for priors in head.mlvl_priors]
        return predictions

    monkeypatch.setattr(TrainedDetector, "predict", predict_and_move_grid)
    assert run_export(finished_run) == 0


def test_roles_are_never_guessed(finished_run, capsys):
    checkpoint = read_checkpoint(finished_run / "best.pth")
    derived_config = checkpoint["meta"]["fitted"]
    derived_config.update(
        rename={"broken": "x"}, roles={}, classes=[name.replace("broken", "x") for name in derived_config["classes"]]
    )
    write_checkpoint(Path("odd.pth"), checkpoint)
    assert run_insulator("export", "ac_yolo_s", "odd.pth", "--out", "model.onnx") == 2
    assert "['x']" in read_error_line(capsys)
    assert run_insulator("export", "ac_yolo_s", "odd.pth", "--out", "model.onnx", "--defect-class", "X") == 0
    assert OnnxDetector(Path("model.onnx")).info.roles["x"] == "defect"


def test_model_with_no_insulator_or_defect_needs_no_roles(stored_files):
    checkpoint = read_checkpoint("run/best.pth")
    derived_config = checkpoint["meta"]["fitted"]
    rename = dict(zip(derived_config["classes"], ["car", "bus", "van"], strict=True))
    derived_config.update(rename=rename, classes=list(rename.values()), roles=dict.fromkeys(rename.values()))
    del checkpoint["meta"]["thresholds"]
    write_checkpoint(Path("run/best.pth"), checkpoint)
    data_options = ["--data", "split", "--rename", *map("=".join, rename.items())]
    assert run_export(Path("run"), *data_options, "--nms", out="plain.onnx") == 0
    assert [output.name for output in onnx.load("plain.onnx").graph.output] == ["boxes", "scores", "labels"]
    check_static_shape("plain.onnx")
    assert run_insulator("test", "plain.onnx", *data_options, "--work-dir", "scores") == 0
    assert json.loads(Path("scores/metrics.json").read_text())["modes"]["fast"]["mAP50"][0] > 30
    with pytest.raises(InputError, match="every image would pass"):
        Inspector("plain.onnx")


def test_other_detectors_are_refused(synthetic_dataset, capsys):
    options = ["model.neck.out_channels=16", "model.bbox_head.in_channels=16", "model.bbox_head.feat_channels=16"]
    options += ["model.backbone.base_channels=4", "model.neck.in_channels=[16,32,64,128]", "train_cfg.validations=1"]
    assert run_train("retinanet", synthetic_dataset, "run", "--epochs", 1, "--from-scratch", options=options) == 0
    assert run_export(Path("run")) == 2
    assert "cannot be exported" in read_error_line(capsys)


def test_bundled_models_checkpoint_keeps_its_calibration_and_limits(synthetic_dataset):
    shutil.copy(MODEL_ZOO["inspector_slim"].checkpoint, "copy.pth")
    assert run_insulator("export", "inspector_slim", "copy.pth", "--data", synthetic_dataset, "--out", "a.onnx") == 0
    info, bundled_info = OnnxDetector(Path("a.onnx")).info, OnnxDetector(BUNDLED_MODEL).info
    assert info.limits == bundled_info.limits != ""
    assert info.standalone_defects == bundled_info.standalone_defects
    for mode, recall in product(("fast", "closer"), (None, 0.8)):
        assert info.get_thresholds(mode, recall) == bundled_info.get_thresholds(mode, recall)
    assert find_shipped_export(MODEL_ZOO["inspector"].checkpoint) is None


def test_checkpoint_keeps_its_thresholds_on_other_data(stored_files, synthetic_dataset):
    assert run_export(Path("run"), "--data", synthetic_dataset) == 0
    stored_thresholds = read_checkpoint("run/best.pth")["meta"]["thresholds"]
    assert len(set(stored_thresholds.values())) > 1
    assert OnnxDetector(Path("model.onnx")).info.get_thresholds("fast") == pytest.approx(stored_thresholds, abs=1e-4)

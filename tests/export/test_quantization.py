"""The precision of graphs on the real engines."""

from pathlib import Path

import numpy as np
import pytest

from insulator_inspect.inference.backends import _get_openvino_core, create_backend
from insulator_inspect.inference.dequantization import dequantize_graph
from insulator_inspect.io.images import read_image
from insulator_plugin.apis import TrainedDetector
from insulator_plugin.export.graph import trace_detector
from insulator_plugin.export.quantization import quantize_int8


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_relu_outputs_with_several_consumers_keep_their_values(engine, synthetic_dataset):
    paths = sorted(synthetic_dataset.rglob("*.jpg"))[:4]
    detector = TrainedDetector.load("inspector_slim").model
    models = trace_detector(detector), quantize_int8(trace_detector(detector), paths, 320)
    image = read_image(paths[0], 320)[0][None, :192]
    expected, scores = (
        create_backend(model.SerializeToString(), Path("model.onnx"), engine, 1, 1)(image)[1] for model in models
    )
    assert expected.max() > 0.3
    assert np.abs(scores - expected).max() < 0.12


def test_outputs_do_not_depend_on_the_default_precision_of_the_cpu(synthetic_dataset):
    model = trace_detector(TrainedDetector.load("inspector_slim").model).SerializeToString()
    image = read_image(next(synthetic_dataset.rglob("*.jpg")), 320)[0][None, :192]
    core = _get_openvino_core()
    original_precision = core.get_property("CPU", "INFERENCE_PRECISION_HINT")
    core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "bf16"})  # AVX-512 can emulate bf16
    try:
        scores = create_backend(model, Path("model.onnx"), "openvino", 1, 1)(image)[1]
    finally:
        core.set_property("CPU", {"INFERENCE_PRECISION_HINT": original_precision})
    expected = create_backend(model, Path("model.onnx"), "onnxruntime", 1, 1)(image)[1]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["inspector_slim", "ac_yolo_s"])
def test_gpu_graph_has_the_scores_of_its_int8_export(name, synthetic_dataset):
    paths = sorted(synthetic_dataset.rglob("*.jpg"))[:2]
    model = quantize_int8(trace_detector(TrainedDetector.load(name).model), paths, 320).SerializeToString()
    image = read_image(paths[0], 320)[0][None, :192]
    expected, scores = (
        create_backend(graph, Path("model.onnx"), "onnxruntime", 1, 1)(image)[1]
        for graph in (model, dequantize_graph(model))
    )
    assert expected.max() > 0.1
    assert np.abs(scores - expected).max() < 0.08  # the tolerance between the CPU engines, which round differently

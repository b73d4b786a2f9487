"""int8 graphs on the real engines."""

from pathlib import Path

import numpy as np
import pytest

from insulator_inspect.inference.backends import create_backend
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
        create_backend(model.SerializeToString(), Path("model.onnx"), engine, 1, 1, fp32=True)(image)[1]
        for model in models
    )
    assert expected.max() > 0.3
    assert np.abs(scores - expected).max() < 0.12

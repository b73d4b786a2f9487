from pathlib import Path

import numpy as np
import onnx
import pytest

from insulator_inspect.inference.backends import create_backend
from insulator_inspect.structures.box_ops import apply_nms
from insulator_inspect.structures.detections import Detections
from insulator_plugin.export.suppression import append_nms

# The "image" is a row of 7 values for each candidate: a box and three scores.
GRAPH_TEXT = """
<ir_version: 8, opset_import: ["": 17]>
model (float[batch, cells, 7] pixels) => (float[batch, cells, 4] boxes, float[batch, cells, 3] scores)
<int64[2] sizes = {4, 3}> { boxes, scores = Split <axis = 2> (pixels, sizes) }
"""


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("cell_count", [20, 900])
def test_graph_keeps_the_boxes_of_apply_nms(engine, cell_count):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, cell_count / 4, (2, cell_count, 2))
    xyxy, scores = np.dstack([corners, corners + 30]), rng.uniform(0.01, 1, (2, cell_count, 3))
    rows = np.dstack([xyxy, scores]).astype(np.float32)
    append_nms(model := onnx.parser.parse_model(GRAPH_TEXT), 0.5)
    onnx.checker.check_model(model, full_check=True)
    backend = create_backend(model.SerializeToString(), Path("model.onnx"), engine, 1, 1)
    for candidates, *outputs in zip(rows, *backend(rows), strict=True):
        cells, labels = np.nonzero(candidates[:, 4:])
        expected = apply_nms(Detections(candidates[cells, :4], candidates[cells, 4 + labels], labels), 0.5)[:300]
        for output, column in zip(outputs, (expected.xyxy, expected.scores, expected.labels), strict=True):
            assert len(output) == 300 and not output[len(expected) :].any()
            np.testing.assert_array_equal(output[: len(expected)], column)
    rows[..., 4:] = 0
    assert [output.any() for output in backend(rows)] == [False] * 3

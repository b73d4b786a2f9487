import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from insulator_inspect.inference.dequantization import dequantize_graph


def build_model(nodes, constants):
    source, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "test", [source], [output], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString()


def run_model(model, values):
    return ReferenceEvaluator(model).run(None, {"x": values})[0]


@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(37), np.uint8(255), np.int8(-5)])
def test_activations_are_rounded_and_saturated_as_before(zero_point):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero_point"], ["quantized"]),
        helper.make_node("DequantizeLinear", ["quantized", "scale", "zero_point"], ["y"]),
    ]
    model = build_model(nodes, dict(scale=np.float32(0.5), zero_point=zero_point))
    values = np.arange(-200, 200, 0.125, dtype=np.float32)
    np.testing.assert_array_equal(run_model(dequantize_graph(model), values), run_model(model, values))


@pytest.mark.parametrize(("axis", "expected"), [(0, [[1, 2], [30, -40]]), (1, [[1, 20], [3, -40]])])
def test_weights_are_scaled_along_their_axis(axis, expected):
    node = helper.make_node("DequantizeLinear", ["weight", "scale", "zero_point"], ["float_weight"], axis=axis)
    constants = dict(weight=np.int8([[1, 2], [3, -4]]), scale=np.float32([1, 10]), zero_point=np.int8([0, 0]))
    model = build_model([node, helper.make_node("Mul", ["x", "float_weight"], ["y"])], constants)
    assert run_model(dequantize_graph(model), np.ones(1, np.float32)).tolist() == expected


def test_float_model_is_unchanged():
    model = build_model([helper.make_node("Relu", ["x"], ["y"])], {})
    assert dequantize_graph(model) == model

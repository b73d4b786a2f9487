"""Rewrites an int8 graph in floating point, for the GPU engines.

An export quantizes activations to uint8 with a zero point, and biases to int32. TensorRT accepts neither, and ONNX
Runtime's CUDA provider has no int8 convolution for them.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def _dequantize_constant(node: onnx.NodeProto, constants: dict[str, np.ndarray]) -> np.ndarray:
    """Evaluate a ``DequantizeLinear`` node, whose scale is a scalar or has one value per channel."""
    values, scale, zero_point = (constants[name] for name in node.input)
    shape = [1] * values.ndim
    if scale.size > 1:
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
        shape[axis] = -1
    return (values.astype(np.int64) - zero_point.reshape(shape)).astype(np.float32) * scale.reshape(shape)


def _build_float_quantizer(
    node: onnx.NodeProto, constants: dict[str, np.ndarray], graph: onnx.GraphProto
) -> list[onnx.NodeProto]:
    """Return nodes whose float output is that of a ``QuantizeLinear`` node, minus its zero point."""
    (source, scale_name, zero_point_name), output = node.input, node.output[0]
    zero_point = constants[zero_point_name]
    limits = np.iinfo(zero_point.dtype)
    for name, limit in ((f"{output}.min", limits.min), (f"{output}.max", limits.max)):
        graph.initializer.append(numpy_helper.from_array(np.array(limit - zero_point.item(), np.float32), name))
    return [
        helper.make_node("Div", [source, scale_name], [f"{output}.scaled"]),
        helper.make_node("Round", [f"{output}.scaled"], [f"{output}.rounded"]),
        helper.make_node("Clip", [f"{output}.rounded", f"{output}.min", f"{output}.max"], [output]),
    ]


def dequantize_graph(model_bytes: bytes) -> bytes:
    """Return an ONNX model that computes the same function with no ``QuantizeLinear`` or ``DequantizeLinear``.

    Activations are still rounded and clipped, because the thresholds were calibrated on the resulting scores.
    The metadata is kept, and a model that is not quantized is returned unchanged.
    """
    model = onnx.load_from_string(model_bytes)
    graph = model.graph
    if not any(node.op_type == "DequantizeLinear" for node in graph.node):
        return model_bytes
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            nodes += _build_float_quantizer(node, constants, graph)
        elif node.op_type != "DequantizeLinear":
            nodes.append(node)
        elif node.input[0] in constants:  # TensorRT needs a convolution's weights as an initializer
            graph.initializer.append(numpy_helper.from_array(_dequantize_constant(node, constants), node.output[0]))
        else:
            nodes.append(helper.make_node("Mul", node.input[:2], node.output))
    used_names = {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in graph.initializer if tensor.name in used_names]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))
    return model.SerializeToString()

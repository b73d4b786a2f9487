"""Folds the channel order and the normalization of the input into the first convolution's weights."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

STEM_WEIGHT_NAME = "stem.weight"
_PREPROCESSING_OPS = ("Cast", "Transpose", "Gather", "Sub", "Div")


def _find_stem(graph: onnx.GraphProto, step_count: int) -> list[onnx.NodeProto]:
    """Return the ``step_count`` preprocessing nodes and the convolution that alone consumes them, or else nothing."""
    nodes, name = [], graph.input[0].name
    for _ in range(step_count + 1):
        consumers = [node for node in graph.node if name in node.input and node.op_type != "Shape"]
        if len(consumers) != 1:
            return []
        nodes.append(consumers[0])
        name = consumers[0].output[0]
    is_stem = nodes[-1].op_type == "Conv" and all(node.op_type in _PREPROCESSING_OPS for node in nodes[:-1])
    return nodes if is_stem else []


def _set_used_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """Replace the graph's nodes by those of ``nodes`` that its outputs depend on, and drop unused initializers."""
    used_names = {tensor.name for tensor in graph.output}
    for node in reversed(nodes):
        if used_names.intersection(node.output):
            used_names.update(node.input)
    nodes = [node for node in nodes if used_names.intersection(node.output)]
    initializers = [tensor for tensor in graph.initializer if tensor.name in used_names]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))


def fold_preprocessing(model: onnx.ModelProto, preprocessor: Any) -> None:
    """Make the first convolution take raw BGR pixels, in place, where that computes the same function."""
    graph, is_rgb, is_normalized = model.graph, preprocessor._channel_conversion, preprocessor._enable_normalize
    if not (nodes := _find_stem(graph, 2 + is_rgb + 2 * is_normalized)):
        return
    convolution, constants = nodes[-1], {tensor.name: tensor for tensor in graph.initializer}
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in convolution.attribute}
    mean, std = (preprocessor.mean.numpy(), preprocessor.std.numpy()) if is_normalized else (0.0, 1.0)
    is_padded = any(attributes.get("pads", [1]))  # a border of zeros is not one of mean-colored pixels
    if (is_padded and np.any(mean)) or attributes["group"] > 1 or not set(convolution.input[1:]) <= constants.keys():
        return

    weight, *biases = (numpy_helper.to_array(constants[name]) for name in convolution.input[1:])
    weight = weight / std
    bias = sum(biases) - (weight * mean).sum((1, 2, 3))
    weight = weight[:, ::-1] if is_rgb else weight
    new_constants = {STEM_WEIGHT_NAME: weight, "stem.bias": bias}
    new_nodes = [
        helper.make_node("Cast", [graph.input[0].name], ["stem.float"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["stem.float"], ["stem.input"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["stem.input", *new_constants], convolution.output, convolution.name, **attributes),
    ]
    new_nodes += [node for node in graph.node if node.output != convolution.output]
    graph.initializer.extend(
        numpy_helper.from_array(array.astype(np.float32), name) for name, array in new_constants.items()
    )
    _set_used_nodes(graph, new_nodes)

"""8-bit convolutions, with ranges measured on training images."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from insulator_inspect.io.images import read_image
from insulator_inspect.utils.letterbox import compute_padded_size, pad_image

CALIBRATION_IMAGE_COUNT = 64


class _CalibrationImages(quantization.CalibrationDataReader):
    def __init__(self, paths: Sequence[Path], image_size: int) -> None:
        self.paths, self.image_size = iter(paths), image_size

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (path := next(self.paths, None)) is None:
            return None
        image = read_image(path, self.image_size)[0]
        return {"pixels": pad_image(image, compute_padded_size((image.shape[1], image.shape[0])))[None]}


def _select_convolutions(model: onnx.ModelProto) -> list[str]:
    """Exclude the convolutions that cost little and lose the most accuracy.

    They are the depthwise and output ones, the first, and the one after it unless that is pointwise.
    """
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    feeding = {name for node in convolutions for name in node.input}  # tensors from which a convolution is reached
    for node in reversed(model.graph.node):
        if feeding & set(node.output):
            feeding.update(node.input)
    dense = [n for n in convolutions if n.output[0] in feeding and shapes.get(n.input[1], (0, 0))[1] > 3]
    is_first_pointwise = bool(dense) and shapes[dense[0].input[1]][2] == 1
    return [node.name for node in (dense if is_first_pointwise else dense[1:])]


def _separate_shared_quantizers(model: onnx.ModelProto) -> None:
    """Give each convolution its own quantizer where several consume one tensor whose zero point is 0, as after a ReLU.

    OpenVINO 2026 computes wrong values for such a tensor. The scales differ slightly, or it would merge the copies.
    """
    graph = model.graph
    constants = {weight.name: weight for weight in graph.initializer}
    producers = {name: node for node in graph.node for name in node.output}
    consumer_counts = Counter(node.input[0] for node in graph.node if node.op_type == "Conv")
    nodes, copy_counts = [], Counter[str]()
    for node in graph.node:
        name = node.input[0] if node.op_type == "Conv" else ""
        if consumer_counts[name] > 1 and producers[name].op_type == "DequantizeLinear":
            source, scale, zero_point = producers[producers[name].input[0]].input
            if numpy_helper.to_array(constants[zero_point]) == 0:
                copy_counts[name] += 1
                node.input[0] = copy = f"{name}.{copy_counts[name]}"
                values = numpy_helper.to_array(constants[scale]) * np.float32(1 + 1e-3 * copy_counts[name])
                graph.initializer.append(numpy_helper.from_array(values, f"{copy}.scale"))
                nodes += [
                    helper.make_node("QuantizeLinear", [source, f"{copy}.scale", zero_point], [f"{copy}.uint8"]),
                    helper.make_node("DequantizeLinear", [f"{copy}.uint8", f"{copy}.scale", zero_point], [copy]),
                ]
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def quantize_int8(model: onnx.ModelProto, paths: Sequence[Path], image_size: int) -> onnx.ModelProto:
    """Apply static per-channel quantization, with activation ranges from a sample of the images at ``paths``."""
    chosen = np.random.default_rng(0).permutation(len(paths))[:CALIBRATION_IMAGE_COUNT]
    logging.disable(logging.WARNING)  # it advises a preprocessing step that cannot follow our free height and width
    try:
        with tempfile.TemporaryDirectory() as temp_directory:
            quantization.quantize_static(
                model,
                output_path := Path(temp_directory, "int8.onnx"),
                _CalibrationImages([paths[index] for index in chosen], image_size),
                op_types_to_quantize=["Conv"],
                nodes_to_quantize=_select_convolutions(model),
                per_channel=True,
                reduce_range=True,  # with 8 bits of weight, a CPU without VNNI overflows
                activation_type=quantization.QuantType.QUInt8,
                extra_options=dict(OpTypesToExcludeOutputQuantization=["Conv"], CalibMovingAverage=True),
            )
            quantized = onnx.load(output_path)
    finally:
        logging.disable(logging.NOTSET)
    _separate_shared_quantizers(quantized)
    return quantized

"""A detector as one ONNX graph, from raw pixels to decoded boxes."""

import io
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from insulator_inspect.inference.backends import OnnxRuntimeBackend
from insulator_inspect.inference.model_info import METADATA_KEY, ModelInfo

from .decoding import decode_head_outputs
from .input_folding import STEM_WEIGHT_NAME, fold_preprocessing

OPSET = 17


class ExportWrapper(nn.Module):
    """(B, H, W, 3) BGR uint8 to xyxy boxes (B, N, 4) and scores (B, N, classes).

    A head with a disc branch adds its disc map.
    """

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Normalize, run the network and decode its outputs."""
        preprocessor, head = self.detector.data_preprocessor, self.detector.bbox_head
        x = pixels.float().permute(0, 3, 1, 2)
        if preprocessor._channel_conversion:
            x = x[:, [2, 1, 0]]
        if preprocessor._enable_normalize:
            x = (x - preprocessor.mean) / preprocessor.std
        boxes, scores = decode_head_outputs(head, features := self.detector.extract_feat(x), pixels.shape[1:3])
        return (boxes, scores, head.disc_branch(features[0])) if getattr(head, "disc_branch", None) else (boxes, scores)


def _supports_batches(graph_bytes: bytes) -> bool:
    """Return whether an image has the same outputs alone and in a batch. Tracing freezes ``len(x)``, for example."""
    images = np.random.default_rng(0).integers(256, size=(2, 160, 224, 3), dtype=np.uint8)
    images[0] //= 4  # so that statistics over the batch differ from those of one image
    try:
        backend = OnnxRuntimeBackend(graph_bytes, "onnxruntime", 1)
        pairs = zip(backend(images), backend(images[1:]), strict=True)
        return all(np.allclose(batch[1:], alone, 1e-3, 1e-4) and len(batch) == 2 for batch, alone in pairs)
    except Exception:  # ONNX Runtime's errors have no common base class
        return False


def trace_detector(detector: Any) -> onnx.ModelProto:
    """Trace a graph for any height and width that are multiples of 32, and for any batch size if the trace allows."""
    output_axes = {0: "batch", 1: "cells"}
    axes = dict(pixels={0: "batch", 1: "height", 2: "width"}, boxes=output_axes, scores=output_axes)
    if getattr(detector.bbox_head, "disc_branch", None):
        axes["discs"] = {0: "batch", 2: "rows", 3: "columns"}
    with warnings.catch_warnings(), io.BytesIO() as file:
        warnings.simplefilter("ignore")  # about shapes that might be frozen; the comparison on images would show that
        torch.onnx.export(
            ExportWrapper(detector).eval(),
            (torch.zeros(1, 160, 224, 3, dtype=torch.uint8),),
            file,  # type: ignore[arg-type]
            input_names=["pixels"],
            output_names=list(axes)[1:],
            dynamic_axes=axes,
            opset_version=OPSET,
            **({"dynamo": False} if torch.__version__ >= "2.5" else {}),  # type: ignore[arg-type]
        )
        graph_bytes = file.getvalue()
    model = onnx.load_from_string(graph_bytes)
    fold_preprocessing(model, detector.data_preprocessor)
    if not _supports_batches(graph_bytes):
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.type.tensor_type.shape.dim[0].dim_value = 1
    return model


def store_weights_in_fp16(model: onnx.ModelProto) -> None:
    """Halve the file's size, in place. The runtimes fold the casts when they load it.

    The folded stem is left as it is: divided by the pixels' range, its small weights would be subnormal in fp16.
    """
    for weight in model.graph.initializer:
        values = numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.ndim > 1 and values.size > 256 and weight.name != STEM_WEIGHT_NAME:
            name = weight.name
            weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), name + ".fp16"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))


def serialize_with_metadata(model: onnx.ModelProto, info: ModelInfo) -> bytes:
    """Return the bytes of the ONNX file, with ``info`` as its metadata."""
    onnx.helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    return model.SerializeToString()

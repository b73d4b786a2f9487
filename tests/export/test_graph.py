"""The rewritten parts of a graph, against the torch modules that they replace."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.models.task_modules.prior_generators import MlvlPointGenerator
from mmyolo.models.task_modules.coders import DistancePointBBoxCoder
from torch import nn

from insulator_inspect.inference.backends import _get_openvino_core, create_backend
from insulator_plugin.export.graph import trace_detector

IMAGENET = dict(mean=[124, 116, 104], std=[58, 57, 50], bgr_to_rgb=True)


class TinyHead(nn.Module):
    """Distances and two class logits at stride 8, as RTMDet and YOLOv6 give them."""

    def __init__(self):
        super().__init__()
        self.head_module, self.num_classes, self.featmap_strides = nn.Conv2d(8, 6, 1), 2, [8]
        self.prior_generator, self.bbox_coder = MlvlPointGenerator([8]), DistancePointBBoxCoder()

    def forward(self, features):
        outputs = self.head_module(features[0])
        return [outputs[:, :2]], [outputs[:, 2:]]


@pytest.mark.parametrize(
    ("preprocessing", "padding", "is_folded"),
    [(IMAGENET, 0, True), (IMAGENET, 1, False), (dict(IMAGENET, mean=[0, 0, 0]), 1, True), ({}, 1, True)],
)
def test_graph_has_the_modules_outputs_at_any_shape_and_at_a_static_one(preprocessing, padding, is_folded):
    torch.manual_seed(0)
    model = nn.ModuleDict(dict(stem=nn.Conv2d(3, 8, 8, 8, padding), bbox_head=TinyHead()))
    model.data_preprocessor, model.extract_feat = DetDataPreprocessor(**preprocessing), lambda x: [model.stem(x)]
    graph = trace_detector(model)
    onnx.checker.check_model(graph)
    assert any(node.op_type == "Sub" for node in graph.graph.node) != is_folded

    pixels = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8)
    inputs = model.data_preprocessor(dict(inputs=list(pixels.permute(0, 3, 1, 2))))["inputs"]
    head = model.bbox_head
    logits, distances = (maps[0].detach().flatten(2).mT for maps in head(model.extract_feat(inputs)))
    priors = head.prior_generator.grid_priors([(8, 12)], device="cpu")[0]
    expected_outputs = head.bbox_coder.decode(priors[None], distances, torch.full((96,), 8)), logits.sigmoid()
    static_graph = _get_openvino_core().read_model(graph.SerializeToString())
    static_graph.reshape(list(pixels.shape))
    compiled = _get_openvino_core().compile_model(static_graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    backend = create_backend(graph.SerializeToString(), Path("model.onnx"), "onnxruntime", 1, 1)
    for outputs in (backend(pixels.numpy()), compiled(pixels.numpy()).values()):
        for output, expected in zip(outputs, expected_outputs, strict=True):
            np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-3)

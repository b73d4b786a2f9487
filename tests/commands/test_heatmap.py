import cv2
import numpy as np
import pytest
import torch
from helpers import read_error_line, run_insulator
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS
from torch.nn.functional import interpolate, scaled_dot_product_attention

from insulator_plugin.apis import TrainedDetector
from insulator_plugin.models import AWDMSM
from insulator_plugin.visualization.heatmaps import compute_heatmaps

MODEL = ["run/config.py", "run/best.pth"]
LAYER = "backbone.stage2"


@pytest.fixture
def detector(stored_files):
    return TrainedDetector.load(*MODEL)


@pytest.fixture
def inputs(detector):
    sample = DATASETS.build(detector.cfg.test_dataloader.dataset)[0]
    return detector.model.data_preprocessor(pseudo_collate([sample]))["inputs"]


def upsample_and_normalize(heatmap, inputs):
    heatmap = interpolate(heatmap.detach()[None, None], inputs.shape[2:], mode="bilinear")[0, 0]
    return (heatmap / heatmap.max()).numpy()


def test_command_draws_a_row_for_each_model(stored_files, capsys):
    command = ["heatmap", *MODEL, "data/images/train/train000.jpg", "--out", "out"]
    assert run_insulator(*command, "--class", "Broken", "--beside", "run/config.py", "run/last.pth") == 0
    assert cv2.imread("out/train000.heatmap.png").shape == (2 * (128 + 4), 5 * (160 + 4), 3)
    assert run_insulator(*command, "--layer", "no_such") == 2
    assert "backbone.stage4" in read_error_line(capsys)


def test_score_map_peaks_at_the_best_detection(detector, inputs):
    sample = detector.predict()[0][0]
    score_map = compute_heatmaps(detector.model, inputs, range(3), LAYER)[sample.labels[0]]["score"]
    assert 0.3 < 0.7 * sample.scores[0] < score_map.max() <= sample.scores[0] * 1.001
    (y, x), (left, top, right, bottom) = np.unravel_index(score_map.argmax(), score_map.shape), sample.xyxy[0]
    assert left <= x <= right and top <= y <= bottom


def test_grad_cam_matches_its_definition(detector, inputs):
    model, features = detector.model, []
    maps = compute_heatmaps(model, inputs, range(3), LAYER)[2]
    model.get_submodule(LAYER).register_forward_hook(lambda module, arguments, output: features.append(output))
    class_logits, _, object_logits = model(inputs, mode="tensor")
    levels = zip(class_logits, object_logits, strict=True)
    scores = torch.cat([(c[0, 2::3].sigmoid() * o[0].sigmoid()).amax(0).flatten() for c, o in levels])
    (gradient,) = torch.autograd.grad(scores[scores >= scores.max() / 2].sum(), features)
    expected = upsample_and_normalize(
        torch.einsum("c,chw->hw", gradient[0].mean((1, 2)), features[0][0]).relu(), inputs
    )
    assert expected.std() > 0.05
    np.testing.assert_allclose(maps[f"Grad-CAM at {LAYER}"], expected, atol=1e-3)


def test_attention_maps_are_the_weights_of_the_query_at_the_score_peak(detector, inputs):
    (maps,) = compute_heatmaps(detector.model, inputs, [2], LAYER)
    peak_y, peak_x = np.unravel_index(maps["score"].argmax(), maps["score"].shape)
    modules = {name: module for name, module in detector.model.named_modules() if isinstance(module, AWDMSM)}
    features = {}
    for module in modules.values():
        module.register_forward_pre_hook(lambda module, arguments: features.update({module: arguments[0]}))
    detector.model(inputs, mode="tensor")
    assert len(modules) == 2
    for name, module in modules.items():
        (height, width), (query, key, _) = features[module].shape[2:], module.project(features[module])
        one_hot_values = torch.eye(height * width).expand(*key.shape[:2], -1, -1)
        weights = scaled_dot_product_attention(query, key, one_hot_values)[0].mean(0).reshape(height, width, height, -1)
        stride = inputs.shape[2] // height
        expected = upsample_and_normalize(weights[peak_y // stride, peak_x // stride], inputs)
        assert np.ptp(expected) > 0.02
        np.testing.assert_allclose(maps[f"attention in {name}"], expected, atol=1e-4)

"""Mixed precision."""

import pytest
import torch
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import build_model
from insulator_plugin.engine import precision


@pytest.mark.parametrize(
    ("gpu", "bf16", "expected"),
    [((7, 5), True, "fp16"), ((8, 0), False, "bf16"), (None, True, "bf16"), (None, False, "fp32")],
)
def test_precision_follows_the_hardware(gpu, bf16, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpu))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: gpu)
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: bf16)
    assert precision.choose_precision("auto") == expected


def test_bf16_features_give_fp32_head_outputs():
    model, x = precision.optimize_model(build_model(load_config("ac_yolo_s", NARROW_OPTIONS))), torch.rand(2, 3, 64, 64)
    with precision.Bf16OptimWrapper(torch.optim.SGD(model.parameters(), 0)).optim_context(model):
        features = model.extract_feat(x)
        assert {level.dtype for level in features} == {torch.bfloat16}
        assert {level.dtype for output in model.bbox_head(features) for level in output} == {torch.float32}

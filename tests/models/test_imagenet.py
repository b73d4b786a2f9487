import huggingface_hub
import pytest
import timm
import torch
from helpers import read_error_line, run_train
from mmengine.registry import MODELS, init_default_scope
from safetensors.torch import save_file

from insulator_inspect.utils.errors import InputError
from insulator_plugin.apis.config import load_config
from insulator_plugin.engine.initial_weights import prepare_initial_weights
from insulator_plugin.models.backbones import imagenet


@pytest.mark.parametrize("name", ["dsmh_yolov4", "mobilenetv2_yolov4", "mobilenetv3_yolov4", "retinanet", "ssd"])
def test_each_backbone_takes_the_layout_of_its_timm_model(name, monkeypatch):
    cfg = load_config(name)
    reference = timm.create_model(
        cfg.model.backbone.init_cfg.repo.removeprefix("timm/"), **(dict(mlp_ratio=0.01) if name == "ssd" else {})
    )
    save_file(reference.state_dict(), "weights.safetensors")
    monkeypatch.setattr(imagenet, "fetch_weights", lambda repo: "weights.safetensors")
    init_default_scope(cfg.default_scope)
    backbone = MODELS.build(cfg.model.backbone)
    backbone.init_weights()
    common_keys = backbone.state_dict().keys() & reference.state_dict().keys()
    assert len(common_keys) >= len(backbone.state_dict()) - 4
    assert all(torch.equal(backbone.state_dict()[key], reference.state_dict()[key]) for key in common_keys)
    with pytest.raises(InputError, match="has no weights for"):
        imagenet.ImageNetInit("any")(torch.nn.Linear(1, 1))


def test_convnext_features_equal_timm_in_training_and_export(monkeypatch):
    backbone, reference = (
        MODELS.build(dict(type="TimmFeatures", name="convnext_atto")),
        timm.create_model("convnext_atto"),
    )
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    assert not backbone.net.load_state_dict(reference.state_dict(), strict=False).missing_keys
    x = torch.randn(1, 3, 64, 96)
    expected = tuple(reference.forward_intermediates(x, 3, intermediates_only=True))
    torch.testing.assert_close(backbone(x), expected, atol=1e-3, rtol=1e-3)
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    torch.testing.assert_close(backbone(x), expected, atol=1e-3, rtol=1e-3)


def test_offline_error_suggests_from_scratch_which_needs_no_download(synthetic_dataset, monkeypatch, capsys):
    def raise_connection_error(*arguments):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    assert run_train("mobilenetv3_yolov4", synthetic_dataset, "run", "--epochs", 1) == 2
    assert "--from-scratch" in read_error_line(capsys)
    cfg = load_config("mobilenetv3_yolov4", {"from_scratch": True})
    assert not prepare_initial_weights(cfg)
    assert cfg.model.backbone.init_cfg is None

"""Reading and writing checkpoints."""

import os
from pathlib import Path

import pytest
import torch
from mmengine.runner.checkpoint import CheckpointLoader
from stored_formats.fixtures import NARROW_OPTIONS

from insulator_inspect.utils.errors import InputError
from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import build_model
from insulator_plugin.engine.checkpoint import TrainingDivergedError, read_checkpoint, write_checkpoint


class Payload:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("call", [(os.mkdir, ("ran",)), (getattr, (torch.Tensor, "__init__"))])
def test_checkpoint_cannot_execute_code(call):
    torch.save({"state_dict": {}, "meta": Payload(*call)}, "bad.pth")
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint("bad.pth")
    assert not Path("ran").exists()


def test_mmengine_loader_drops_config_text():
    torch.save({"state_dict": {}, "meta": {"config": "print(1)", "iter": 1}}, "a.pth")
    assert CheckpointLoader.load_checkpoint("a.pth")["meta"] == {"iter": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"PK\3\4 cut", "damaged"),
        ([1], "no model weights"),
        ({"state_dict": {}, "meta": {"format_version": 2}}, "version 2"),
    ],
)
def test_invalid_files_are_refused(content, message):
    Path("a.pth").write_bytes(content) if isinstance(content, bytes) else torch.save(content, "a.pth")
    with pytest.raises(InputError, match=message):
        read_checkpoint("a.pth")


def test_non_finite_weights_do_not_replace_a_checkpoint():
    write_checkpoint(Path("a.pth"), {"meta": {}, "state_dict": {"w": torch.ones(1)}})
    with pytest.raises(TrainingDivergedError):
        write_checkpoint(Path("a.pth"), {"meta": {}, "state_dict": {"w": torch.ones(1) / 0}})
    assert read_checkpoint("a.pth")["state_dict"]["w"] == 1


def test_anchors_load_with_the_weights():
    model = build_model(load_config("ac_yolo_s", NARROW_OPTIONS))
    stored = {**model.state_dict(), "bbox_head.anchors": torch.arange(2.0, 20).reshape(3, 3, 2)}
    model.load_state_dict(stored)
    head, anchors = model.bbox_head, stored["bbox_head.anchors"]
    corners = torch.stack(head.prior_generator.base_anchors)
    assert torch.equal(corners[..., 2:] - corners[..., :2], anchors)
    assert torch.equal(head.priors_base_sizes[2] * 32, anchors[2])

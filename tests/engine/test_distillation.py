"""``DistillationHook`` and its loss."""

import math
import shutil
from pathlib import Path

import pytest
import timm
import torch
from helpers import read_error_line, run_train
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmengine.config import Config
from mmengine.registry import RUNNERS
from safetensors.torch import save_file

from insulator_plugin.compat.config_bases import list_shipped_configs
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.hooks.distillation import (
    DistillationHook,
    compute_output_divergence,
    compute_unexplained_variance,
    convert_inputs,
    load_teacher,
)


def create_feature_map(seed, channel_count):
    return torch.randn(4, channel_count, 20, 30, generator=torch.Generator().manual_seed(seed))


def read_log(directory):
    return "".join(path.read_text() for path in Path(directory).glob("*/*.log"))


@pytest.mark.parametrize("seed", range(3))
def test_loss_is_the_fraction_of_variance_that_no_linear_map_explains(seed):
    student, noise = create_feature_map(seed, 16), create_feature_map(seed + 10, 8)
    signal = student[:, :8].flip(1)
    assert compute_unexplained_variance(student * 7 + 3, signal) == pytest.approx(0, abs=1e-3)
    assert compute_unexplained_variance(student, signal + noise) == pytest.approx(0.5, abs=0.03)
    assert compute_unexplained_variance(student, noise) == pytest.approx(1, abs=0.02)


def test_gradient_trains_the_student():
    student, teacher = create_feature_map(0, 16).requires_grad_(), create_feature_map(1, 8)
    optimizer = torch.optim.Adam([student], 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        (loss := compute_unexplained_variance(student, teacher)).backward()
        optimizer.step()
    assert loss < 0.2


def test_constant_channels_give_a_finite_loss_and_gradient():
    student = torch.zeros(2, 64, 1, 1, requires_grad=True)
    (loss := compute_unexplained_variance(student, torch.ones(2, 8, 1, 1))).backward()
    assert loss.isfinite() and student.grad.isfinite().all()


@pytest.mark.parametrize("options", [{}, dict(mean=[0, 0, 0], std=[255, 255, 255], bgr_to_rgb=True)])
def test_teacher_gets_its_own_normalization_and_channel_order(options):
    source = DetDataPreprocessor(**options)
    target = DetDataPreprocessor(mean=[120, 110, 100], std=[50, 60, 70], bgr_to_rgb=True)
    pixels = torch.randint(256, (3, 4, 6), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    inputs, expected = (one(dict(inputs=[pixels], data_samples=None))["inputs"] for one in (source, target))
    torch.testing.assert_close(convert_inputs(inputs, source, target), expected)


def create_head_outputs(scores, bin_probabilities):
    """One level of two cells, with one class, and the same two-bin distribution for each side of a cell's box."""
    bins = torch.tensor(bin_probabilities).log()[None, :, None].expand(1, 2, 4, 2)
    return [torch.tensor(scores).logit().view(1, 1, 1, 2)], None, [bins]


def test_output_divergence_weights_boxes_by_the_teachers_score():
    teacher = create_head_outputs([0.8, 0.4], [[0.5, 0.5], [0.5, 0.5]])
    other_score = create_head_outputs([0.5, 0.4], [[0.5, 0.5], [0.5, 0.5]])
    other_box = create_head_outputs([0.8, 0.4], [[0.5, 0.5], [0.2, 0.8]])
    assert compute_output_divergence(teacher, teacher) == pytest.approx(0, abs=1e-6)
    expected = (0.8 * math.log(0.8 / 0.5) + 0.2 * math.log(0.2 / 0.5)) / 1.2
    assert compute_output_divergence(other_score, teacher) == pytest.approx(expected, rel=1e-4)
    expected = 0.4 * (0.5 * math.log(0.5 / 0.2) + 0.5 * math.log(0.5 / 0.8)) / 1.2
    assert compute_output_divergence(other_box, teacher) == pytest.approx(expected, rel=1e-4)


def test_output_distillation_adds_its_loss(synthetic_dataset):
    options = ["default_hooks.logger.interval=1"]
    data = shutil.copytree(synthetic_dataset, Path("data"))
    (data / "classes.txt").write_text("pollution-flashover\nbroken\ninsulator\nmissing-disc")
    assert run_train("inspector_slim_distill", data, "run", "--epochs", 1, options=options) == 0
    assert "loss_outputs" in read_log("run")


@pytest.mark.parametrize(
    ("config", "option", "message"),
    [
        ("inspector_slim_distill", "weight=1", "needs the teacher's classes"),
        ("inspector_slim_distill", "teacher=ac_yolo_s", "needs the teacher 'inspector'"),
        ("yolov5_s", "output_weight=1", "needs a YOLOv8Head, got FittedYOLOv5Head"),
    ],
)
def test_output_distillation_refuses_other_outputs(config, option, message, synthetic_dataset, capsys):
    options = [f"default_hooks.distillation.{option}"]
    assert run_train(config, synthetic_dataset, "run", "--epochs", 1, options=options) == 2
    assert message in read_error_line(capsys)
    assert not Path("run/config.py").exists()


def test_default_run_has_a_teacher_and_from_scratch_has_none(synthetic_dataset):
    options = ["default_hooks.logger.interval=1"]
    assert run_train("ac_yolo_s", synthetic_dataset, "default", "--epochs", 1, options=options) == 0
    assert run_train("ac_yolo_s", synthetic_dataset, "scratch", "--epochs", 1, "--from-scratch", options=options) == 0
    assert "loss_distill" in read_log("default")
    assert "loss_obj" in read_log("scratch") and "loss_distill" not in read_log("scratch")
    assert Config.fromfile("scratch/config.py").default_hooks.distillation.teacher is None
    default, scratch = read_checkpoint("default/best.pth"), read_checkpoint("scratch/best.pth")
    assert (default["meta"]["fitted"]["pretrained"], scratch["meta"]["fitted"]["pretrained"]) == (True, False)
    assert default["state_dict"].keys() == scratch["state_dict"].keys()
    name = "backbone.stem.conv.weight"
    assert not torch.equal(default["state_dict"][name], scratch["state_dict"][name])


@pytest.mark.parametrize(("from_scratch", "expected"), [(False, "bundled"), (True, None)])
def test_runner_built_from_a_config_has_no_teacher_from_scratch(from_scratch, expected):
    cfg = Config.fromfile(list_shipped_configs()["yolov5_s"])
    cfg.update(from_scratch=from_scratch, work_dir="run")
    (hook,) = (hook for hook in RUNNERS.build(cfg).hooks if isinstance(hook, DistillationHook))
    assert hook.teacher_name == expected


def test_imagenet_teacher_has_only_the_downloaded_backbone(synthetic_dataset, monkeypatch):
    weights = timm.create_model("convnext_atto").state_dict()
    save_file(weights, "imagenet.safetensors")
    monkeypatch.setattr("insulator_plugin.models.backbones.imagenet.fetch_weights", lambda repo: "imagenet.safetensors")
    for name, tensor in load_teacher("imagenet").state_dict().items():
        assert torch.equal(tensor, weights[name.removeprefix("backbone.net.")])
    options = ["default_hooks.logger.interval=1", "default_hooks.distillation.teacher=imagenet"]
    assert run_train("yolov5_s", synthetic_dataset, "run", "--epochs", 1, options=options) == 0
    assert "loss_distill" in read_log("run")


def test_unknown_teacher_is_refused_before_training(synthetic_dataset, capsys):
    assert run_train("ac_yolo_s", synthetic_dataset, "run", options=["default_hooks.distillation.teacher=typo"]) == 2
    assert "teacher must be None or one of" in read_error_line(capsys)
    assert not Path("run/config.py").exists()

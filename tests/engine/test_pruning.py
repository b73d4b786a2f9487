"""Channel selection and least-squares fitting."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from insulator_inspect.io.images import read_image
from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import build_model
from insulator_plugin.engine.hooks.distillation import load_teacher
from insulator_plugin.engine.hooks.norm_annealing import NormAnnealingHook
from insulator_plugin.engine.pruning import fit_convolution, initialize_from_teacher, select_channels
from insulator_plugin.models.backbones.slim_convnext import AnnealedBatchNorm


@pytest.mark.parametrize("seed", range(3))
def test_selection_keeps_the_informative_columns_and_one_of_two_duplicates(seed):
    torch.manual_seed(seed)
    activations = torch.randn(500, 8)
    activations[:, 7] = activations[:, 1]
    activations[:, 0] *= 100  # large, and unrelated to the targets
    targets = activations[:, [1, 3, 4]] @ (torch.eye(3) + 0.2 * torch.rand(3, 3))
    assert select_channels(activations, targets, 3).tolist() in ([1, 3, 4], [3, 4, 7])


@pytest.mark.parametrize("options", [dict(out_channels=5, kernel_size=2, stride=2), dict(groups=4, padding=1)])
@torch.no_grad()
def test_fit_recovers_a_convolution(options):
    torch.manual_seed(0)
    expected, conv = (nn.Conv2d(**dict(in_channels=4, out_channels=4, kernel_size=3) | options) for _ in range(2))
    inputs = torch.randn(3, 4, 12, 16) + 2
    fit_convolution(conv, inputs, expected(inputs))
    torch.testing.assert_close(conv.state_dict(), expected.state_dict(), atol=0.01, rtol=0)


@pytest.mark.parametrize("batch_norm", [False, True])
@torch.no_grad()
def test_pruned_network_approximates_the_teacher(batch_norm, synthetic_dataset):
    cfg = load_config("inspector_slim")
    cfg.model.backbone.batch_norm = batch_norm
    student, teacher = build_model(cfg), load_teacher("inspector", with_head=True)
    images = [torch.from_numpy(read_image(path, 224)[0]) for path in sorted(synthetic_dataset.rglob("*.jpg"))]
    batch = dict(inputs=torch.stack([image[:128, :128] for image in images]).permute(0, 3, 1, 2), data_samples={})
    inputs = teacher.data_preprocessor(batch)["inputs"]
    initialize_from_teacher(student, teacher, inputs[1:])
    logits, expected = (model.bbox_head(model.extract_feat(inputs[:1]))[0][0] for model in (student, teacher))
    assert torch.corrcoef(torch.stack([logits.flatten(), expected.flatten()]))[0, 1] > 0.7


@pytest.mark.parametrize(("progress", "expected"), [(0, 1), (0.1, 2), (0.2, 4), (0.9, 4)])
@torch.no_grad()
def test_norm_is_annealed_from_rms_to_a_plain_batch_norm(progress, expected):
    norm, hook, x = AnnealedBatchNorm(2).eval(), NormAnnealingHook(0.2), torch.full((1, 2, 1, 1), 4.0)
    runner = SimpleNamespace(model=norm, train_loop=SimpleNamespace(progress=progress))
    hook.before_train_iter(runner, 0)
    assert norm(x).mean() == pytest.approx(expected, rel=1e-4)
    hook.before_val(runner)
    assert norm(x).mean() == pytest.approx(4, rel=1e-4)

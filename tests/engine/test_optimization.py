"""The optimizer, the learning rate schedule and the EMA."""

import pytest
import torch

from insulator_plugin.engine.hooks.ema import WindowedEMA
from insulator_plugin.engine.hooks.learning_rate import LearningRateHook
from insulator_plugin.engine.optimizers.muon import MuonAdamW, orthogonalize


def test_orthogonalize_moves_singular_values_towards_one():
    torch.manual_seed(0)
    matrices = [torch.randn(shape) * 10**i for i, shape in enumerate([(32, 90), (256, 2304), (90, 32), (128, 300)])]
    zeros, *results = orthogonalize([torch.zeros(32, 40), *matrices])
    for matrix, orthogonalized in zip(matrices, results, strict=True):
        for block, result in zip(matrix.split(128), orthogonalized.split(128), strict=True):
            left, _, right = torch.linalg.svd(block, full_matrices=False)
            inner = left.T @ result @ right.T
            assert 0.6 < inner.diagonal().min() < inner.diagonal().max() < 1.25
            assert (inner - inner.diagonal().diag()).abs().max() < 0.01
    assert not zeros.any()


def test_muon_and_adamw_groups_both_descend():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(32, 32), torch.randn(256, 32)
    optimizer = MuonAdamW([dict(params=[layer.weight], hidden=True), dict(params=[layer.bias])], lr=0.02)
    for _ in range(150):
        optimizer.zero_grad()
        (loss := (layer(x) - x - 1).square().mean()).backward()
        optimizer.step()
    assert loss < 0.01


def test_learning_rate_warms_up_and_decays():
    hook = LearningRateHook(warmup=0.1, hold=0.0, final=0.0, decay="cosine")
    assert [hook.compute_factor(p) for p in (0, 0.05, 0.5, 1)] == pytest.approx([0, 0.5, 0.5, 0])


@pytest.mark.parametrize("steps", [30, 1000])
def test_ema_lag_is_proportional_to_run_length(steps):
    layer = torch.nn.Linear(1, 1)
    average = WindowedEMA(layer)
    for step in range(steps):
        layer.weight.data.fill_((step + 1) / steps)
        average.update_parameters(layer)
    assert 0.94 < average.module.weight.item() < 0.995

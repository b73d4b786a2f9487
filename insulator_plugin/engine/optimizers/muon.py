"""Muon (Jordan et al., 2024) for hidden convolutions, with AdamW for everything else.

torch.optim.Muon takes only matrices, works in bf16, which many CPUs emulate slowly, and orthogonalizes each matrix
whole, which on a CPU can take a third of a step. This works in fp32, on blocks of rows. Blocks of one height are
iterated together, because a GPU would otherwise wait for thousands of tiny launches.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

BLOCK_ROWS = 128


def _split_into_blocks(matrix: Tensor) -> Tensor:
    """Transpose ``matrix`` to be wide, and split its rows into (blocks, height, width)."""
    rows, columns = sorted(matrix.shape)
    wide = matrix if len(matrix) == rows else matrix.T
    return wide.reshape(-1, rows if rows <= BLOCK_ROWS else math.gcd(rows, BLOCK_ROWS), columns)


def _compute_whitening(gram: Tensor, steps: int = 5) -> Tensor:
    """Return the product of the factors of the Newton-Schulz iteration X <- p(X Xᵀ) X, from (N, H, H) X Xᵀ alone."""
    square_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    gram = total = gram / square_norm
    for step in range(steps):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        total = factor @ total if step else factor
        if step < steps - 1:
            gram = factor @ gram @ factor
    return total * square_norm.rsqrt()


def orthogonalize(matrices: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield each matrix with the singular values of each of its blocks moved towards 1, by Newton-Schulz iteration."""
    blocks, whitenings = [_split_into_blocks(matrix) for matrix in matrices], {}
    for height in {x.shape[1] for x in blocks}:
        grams = [torch.bmm(x, x.mT) for x in blocks if x.shape[1] == height]
        whitenings[height] = iter(_compute_whitening(torch.cat(grams)).split([len(gram) for gram in grams]))
    for matrix, x in zip(matrices, blocks, strict=True):
        wide = torch.bmm(next(whitenings[x.shape[1]]), x).flatten(0, 1)
        yield wide if wide.shape == matrix.shape else wide.T


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Groups marked ``hidden`` take Muon steps, scaled to AdamW's usual RMS of 0.2 so that one ``lr`` serves both."""

    def _muon_step(self, weights: list[Tensor], group: dict) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(step=torch.tensor(0.0), exp_avg=torch.zeros_like(weight))
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        averages, momentum = [self.state[weight]["exp_avg"] for weight in weights], group["betas"][0]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        torch._foreach_lerp_(gradients, averages, momentum)  # Nesterov's
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        # Channels go last, as optimize_model stores them, so that flattening copies nothing.
        updates = orthogonalize([gradient.movedim(1, -1).flatten(1) for gradient in gradients])
        for weight, update in zip(weights, updates, strict=True):
            stored = weight.movedim(1, -1)
            stored.add_(update.reshape(stored.shape), alpha=-0.2 * group["lr"] * max(update.shape) ** 0.5)
            weight.grad = None  # so that AdamW skips it

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the ``hidden`` groups by Muon, and the others by AdamW."""
        for group in self.param_groups:
            if group.get("hidden") and (weights := [weight for weight in group["params"] if weight.grad is not None]):
                self._muon_step(weights, group)
        super().step()

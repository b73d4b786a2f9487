import torch
from torch import nn

from insulator_plugin.evaluation.complexity import count_flops
from insulator_plugin.models import AWDMSM


class Detector(nn.Sequential):
    def forward(self, inputs, data_samples, mode):
        return super().forward(inputs)


def test_convolution_flops_are_twice_the_multiply_adds():
    model = Detector(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, 2, 1, groups=8)).eval()
    assert count_flops(model, 16) == 2 * (16 * 16 * 8 * 3 * 9 + 8 * 8 * 8 * 9)


def test_attention_flops_are_quadratic_in_the_cell_count():
    model = Detector(nn.Conv2d(3, 16, 1), AWDMSM(16)).eval()
    cell_counts = torch.tensor([16, 64, 144], dtype=torch.float64)
    flops = torch.tensor([count_flops(model, size) for size in (4, 8, 12)], dtype=torch.float64)
    *_, quadratic_coefficient = torch.linalg.solve(torch.linalg.vander(cell_counts), flops)
    assert round(quadratic_coefficient.item()) == 2 * 2 * 16  # queries by keys, and weights by values

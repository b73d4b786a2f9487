"""A learned scale that every optimizer constructor finds."""

import torch
from torch import Tensor, nn


class Gain(nn.Module):
    """Holds a learned tensor under the name ``weight``.

    mmyolo's optimizer constructors collect only attributes named ``weight`` or ``bias``, and silently leave a bare
    parameter untrained: https://github.com/open-mmlab/mmyolo/issues/954
    """

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(initial.to(torch.float32))

"""DINO and two-stage Deformable DETR select ``num_queries`` feature cells, and fail on an input that has fewer."""

import math
from typing import Any

from mmdet.models.detectors import DeformableDETR
from torch import Tensor

_generate_stock_proposals = DeformableDETR.gen_encoder_output_proposals


def _generate_proposals(self: DeformableDETR, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """Return (B, N, C) features and (B, N, 4) proposals, repeated if N is less than ``num_queries``."""
    features, proposals = _generate_stock_proposals(self, *args, **kwargs)
    repeat_count = math.ceil(self.num_queries / features.shape[1])
    return features.repeat(1, repeat_count, 1), proposals.repeat(1, repeat_count, 1)


DeformableDETR.gen_encoder_output_proposals = _generate_proposals

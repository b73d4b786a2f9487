"""Transforms that change as training progresses."""

import math
from collections.abc import Sequence

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose
from mmengine.registry import TRANSFORMS

from ..samplers import TRAINING_PROGRESS
from .tiles import RandomTileCrop


@TRANSFORMS.register_module()
class ProgressSwitch(BaseTransform):
    """Apply the ``transforms`` of the first stage whose ``end_progress``, from 0 to 1, training has not reached."""

    def __init__(self, stages: Sequence[dict]) -> None:
        self.stages = [(stage["end_progress"], Compose(stage["transforms"])) for stage in stages]

    def transform(self, results: dict) -> dict:
        """Apply the current stage."""
        progress = TRAINING_PROGRESS.get()
        pending = (pipeline for end_progress, pipeline in self.stages if progress < end_progress)
        return next(pending, self.stages[-1][1])(results)

    def compute_pixel_fraction(self, progress: float) -> float:
        """Return the fraction of a run's pixels that precede ``progress``, or ``progress`` if a stage has no crop."""
        steps = [step for _, pipeline in self.stages for step in pipeline.transforms]
        areas = [math.prod(step.size_wh) for step in steps if isinstance(step, RandomTileCrop)]
        if len(areas) != len(self.stages):
            return progress
        boundaries = np.maximum.accumulate([0, *(end_progress for end_progress, _ in self.stages[:-1]), 1])
        return float(np.diff(boundaries.clip(max=progress)) @ areas / (np.diff(boundaries.clip(max=1)) @ areas))

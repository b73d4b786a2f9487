"""A container for the scored boxes of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .discs import Discs


@dataclass(frozen=True, eq=False)
class Detections:
    """Scored boxes, with ``len`` and NumPy-style indexing.

    Attributes:
        xyxy: (N, 4) boxes in pixels.
        scores: (N,) confidence scores from 0 to 1.
        labels: (N,) class indices.
        discs: The disc positions from the same pass, if the model gives them. Indexing keeps all of them.
    """

    xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    discs: Discs | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | np.ndarray) -> Self:
        """Select rows by slice, index array or boolean mask. An integer gives a container of length 1."""
        rows = [index] if isinstance(index, int | np.integer) else index
        return replace(self, xyxy=self.xyxy[rows], scores=self.scores[rows], labels=self.labels[rows])

    def select_labels(self, labels: Sequence[int], min_score: float = 0.0) -> Self:
        """Return the detections that have one of ``labels`` and at least ``min_score``."""
        return self[np.isin(self.labels, labels) & (self.scores >= min_score)]

    def sort_by_score(self) -> Self:
        """Return the detections in descending score order. Ties keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]


def concatenate_detections(parts: Sequence[Detections]) -> Detections:
    """Concatenate one or more containers, in order and without their discs."""
    xyxy = np.concatenate([part.xyxy for part in parts])
    scores = np.concatenate([part.scores for part in parts])
    labels = np.concatenate([part.labels for part in parts])
    return Detections(xyxy, scores, labels)

"""Ranks the candidates for a merge by the pixels around them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..defects.appearance import compute_similarities
from ..defects.grouping import Defect, Observation
from ..io.source_locator import SourceLocator
from ..report.crops import describe_crop, load_crop

MAX_COMPARED_OBSERVATIONS = 8  # of each defect


class MatchProposer:
    """Caches one descriptor for each observation that it has compared."""

    def __init__(self, report_directory: Path, locator: SourceLocator) -> None:
        """Read crops from ``report_directory``, and cut those of drawn boxes from the files that ``locator`` finds."""
        self._directory, self._locator = report_directory, locator
        self._descriptors: dict[tuple[object, ...], np.ndarray] = {}

    def _describe_defect(self, defect: Defect) -> np.ndarray:
        descriptors = []
        for observation in defect.observations[:MAX_COMPARED_OBSERVATIONS]:
            key = (observation.image_key, *observation.box["xyxy"])
            if key not in self._descriptors:
                crop = load_crop(self._directory, observation, self._locator)
                self._descriptors[key] = describe_crop(crop, observation.box["xyxy"])
            descriptors.append(self._descriptors[key])
        return np.array(descriptors)

    def rank_candidates(self, defect: Defect, candidates: Sequence[Defect]) -> list[Observation]:
        """Return each candidate's observation that is most like ``defect``.

        Confirmed candidates come first, then those of the same class, and each group is in order of similarity.
        """
        descriptors, ranked = self._describe_defect(defect), []
        for candidate in candidates:
            similarities = compute_similarities(descriptors, self._describe_defect(candidate)).max(0)
            is_dismissed = [item.box["state"] == "dismissed" for item in candidate.observations[: len(similarities)]]
            similarities[is_dismissed] = -1
            key = candidate.state != "confirmed", candidate.label != defect.label, -float(similarities.max())
            ranked.append((key, candidate.observations[int(similarities.argmax())]))
        return [observation for _, observation in sorted(ranked, key=lambda pair: pair[0])]

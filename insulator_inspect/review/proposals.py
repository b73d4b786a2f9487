"""Ranks the candidates for a merge by the pixels around them."""

from collections.abc import Sequence

import numpy as np

from ..io.source_locator import SourceLocator
from ..pipeline.crops import load_crop
from ..store.database import Store
from ..structures.defects import Defect, Observation
from .appearance import DESCRIPTOR_LENGTH, compute_descriptor, compute_similarities

MAX_COMPARED_OBSERVATIONS = 8  # of each defect


class MatchProposer:
    """Caches one descriptor for each observation that it has compared."""

    def __init__(self, locator: SourceLocator) -> None:
        """The crops of drawn boxes are cut from the files that ``locator`` finds."""
        self._locator = locator
        self._descriptors: dict[tuple[object, ...], np.ndarray] = {}

    def _describe_defect(self, store: Store, defect: Defect) -> np.ndarray:
        descriptors = []
        for observation in defect.observations[:MAX_COMPARED_OBSERVATIONS]:
            key = (observation.image_key, *observation.box["xyxy"])
            if key not in self._descriptors:
                self._descriptors[key] = np.zeros(DESCRIPTOR_LENGTH, np.int8)  # similar to nothing
                if crop := load_crop(store, observation, self._locator):
                    self._descriptors[key] = compute_descriptor(crop.image, crop.xyxy, observation.box["xyxy"])
            descriptors.append(self._descriptors[key])
        return np.array(descriptors)

    def rank_candidates(self, store: Store, defect: Defect, candidates: Sequence[Defect]) -> list[Observation]:
        """Return each candidate's observation that is most like ``defect``.

        Those that geometry allows come first, then the confirmed ones, then those of the same class, and each group is
        in order of similarity.
        """
        descriptors, ranked = self._describe_defect(store, defect), []
        candidate_ids = set(defect.association["candidate_ids"] if defect.association else ())
        for candidate in candidates:
            similarities = compute_similarities(descriptors, self._describe_defect(store, candidate)).max(0)
            compared = candidate.observations[: len(similarities)]
            similarities[[item.box["state"] == "dismissed" or "preview" not in item.image for item in compared]] = -1
            key = (
                candidate_ids.isdisjoint(candidate.member_ids),
                candidate.state != "confirmed",
                candidate.label != defect.label,
                -float(similarities.max()),
            )
            ranked.append((key, candidate.observations[int(similarities.argmax())]))
        return [observation for _, observation in sorted(ranked, key=lambda pair: pair[0])]

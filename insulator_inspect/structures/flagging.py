"""The rule by which defects flag an image. Inspection, review, evaluation and calibration all apply it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .box_ops import compute_iof
from .detections import Detections
from .results import BoxResult, Status

MIN_INSULATOR_IOF = 0.3


def compute_insulator_support(defects: Detections, insulators: Detections) -> np.ndarray:
    """Return (N,): the highest score among the insulators that contain each defect, or 0."""
    is_inside = compute_iof(defects.xyxy, insulators.xyxy) >= MIN_INSULATOR_IOF
    return np.where(is_inside, insulators.scores, 0).max(1, initial=0)


@dataclass(frozen=True)
class FlagRule:
    """Decides which detections count as defects. An image is flagged if it has one.

    Attributes:
        defect_labels: The defect classes.
        insulator_labels: The insulator classes.
        standalone_labels: The defect classes that count with no insulator around them.
    """

    defect_labels: Sequence[int]
    insulator_labels: Sequence[int] = ()
    standalone_labels: Sequence[int] = ()

    @property
    def attached_labels(self) -> list[int]:
        """The defect classes that count only on an insulator. A model with no insulator class has none."""
        return [label for label in self.defect_labels if self.insulator_labels and label not in self.standalone_labels]

    def find_counted_defects(self, detections: Detections) -> np.ndarray:
        """Return the (N,) mask of the ``detections``, which have passed their thresholds, that flag their image."""
        is_on_insulator = compute_insulator_support(detections, detections.select_labels(self.insulator_labels)) > 0
        needs_insulator = np.isin(detections.labels, self.attached_labels)
        return np.isin(detections.labels, self.defect_labels) & (is_on_insulator | ~needs_insulator)


def is_detection_counted(defect: BoxResult, has_insulator_class: bool) -> bool:
    """Return the stored result of ``FlagRule``. A result that lacks it was made with no standalone classes."""
    return defect.get("is_counted", defect.get("insulator") is not None or not has_insulator_class)


def derive_status(*, is_flagged: bool, is_too_small: bool, is_insulator_missing: bool) -> Status:
    """Return the status of an inspected image. ``is_insulator_missing`` is false without an insulator class."""
    if is_flagged:
        return "defect"
    if is_too_small:
        return "insulators_too_small"
    return "no_insulator_seen" if is_insulator_missing else "no_defect_found"

"""The magnification over ``image_size`` at which a dataset's defects are large enough to learn."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from .annotations.structures import ImageAnnotation

TARGET_DIAGONAL_PX = 28
TYPICAL_INSULATOR_FRACTION = 0.55  # of image_size
MIN_DETAIL_SCALE = 1.4  # zoom augmentation covers smaller factors


def compute_detail_scale(records: Sequence[ImageAnnotation], roles: Mapping[str, str | None], image_size: int) -> float:
    """Return the factor that brings the median diagonal of the smallest defect class to ``TARGET_DIAGONAL_PX``.

    The factor is relative to images whose long side is ``image_size``. It is at most the median resolution of the
    images that have the class, and it is 1 if it would be under ``MIN_DETAIL_SCALE``.

    Args:
        records: The training images.
        roles: The role of each class. A class of unknown role counts as a defect.
        image_size: The long side at which whole frames are tested, in pixels.
    """
    rows_by_class = defaultdict(list)
    for record in records:
        native_scale = max(record.size_wh) / image_size
        for box in record.boxes:
            if roles.get(box.label) in ("defect", None):
                left, top, right, bottom = box.xyxy
                rows_by_class[box.label].append((np.hypot(right - left, bottom - top) / native_scale, native_scale))
    if not rows_by_class:
        return 1.0
    diagonal_px, native_scale = min(np.median(rows, 0).tolist() for rows in rows_by_class.values())
    scale = min(TARGET_DIAGONAL_PX / diagonal_px, native_scale)
    return round(scale, 2) if scale >= MIN_DETAIL_SCALE else 1.0


def compute_median_box_sizes(
    records: Sequence[ImageAnnotation],
    roles: Mapping[str, str | None],
    image_size: int,
    dataset_weights: Sequence[float] | None = None,
) -> dict[str, float]:
    """Return the median box diagonal of each class in ``roles``, in pixels at ``image_size``.

    With ``dataset_weights``, a box counts as often as it is sampled. A class with no box gets a typical size.
    """
    image_counts = np.bincount([record.dataset_index for record in records])
    image_weights = np.divide(dataset_weights, image_counts) if dataset_weights else np.ones(len(image_counts))
    rows_by_class = defaultdict(list)
    for record in records:
        for box in record.boxes:
            diagonal = math.dist(box.xyxy[:2], box.xyxy[2:]) * image_size / max(record.size_wh)
            rows_by_class[box.label].append((diagonal, image_weights[record.dataset_index]))
    sizes = {}
    for name, role in roles.items():
        typical_size = TYPICAL_INSULATOR_FRACTION * image_size if role == "insulator" else TARGET_DIAGONAL_PX
        diagonals, weights = np.transpose(rows_by_class[name] or [(typical_size, 1)])
        sizes[name] = round(float(np.quantile(diagonals, 0.5, weights=weights, method="inverted_cdf")), 1)
    return sizes

"""The Python interface for inspecting images."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np

from .inference.model_info import BUNDLED_MODEL
from .inference.multiscale import MODES, MultiScaleDetector
from .inference.onnx_detector import OnnxDetector
from .inference.postprocessing import build_result
from .io.images import UnreadableImageError
from .io.lazy_image import LazyImage
from .io.metadata import CaptureMetadata, read_metadata
from .structures.box_ops import compute_iou
from .structures.detections import Detections, concatenate_detections
from .structures.results import (
    THERMAL_REASON,
    BoxResult,
    InspectionResult,
    create_skipped_result,
    create_unreadable_result,
    omit_keys,
)
from .utils.errors import InputError
from .utils.parallel import get_cpu_count, map_in_order

WEAK_SCORE_RATIO = 0.5  # of a class's threshold, down to which a box is accepted where other views show a defect

type ImageInput = str | PathLike | np.ndarray


class Inspector:
    """Finds insulators and their defects with an exported model.

    Args:
        model: An ONNX file from ``insulator export``.
        mode: ``fast``, ``closer`` or ``tiles``.
        min_score: One score threshold for every class, in place of the model's.
        recall: Lower each defect class's threshold until it reaches this recall on val, or its maximum.
        engine: The runtime, or ``auto``.
        workers: Images inspected concurrently; by default one per core. With 1, all cores work on one image.
        inspect_thermal: Whether to inspect thermal images, which otherwise have the status ``not_inspected``.
    """

    def __init__(
        self,
        model: str | PathLike = BUNDLED_MODEL,
        mode: str = "closer",
        min_score: float | None = None,
        recall: float | None = None,
        engine: str = "auto",
        workers: int | None = None,
        inspect_thermal: bool = False,
    ) -> None:
        if mode not in MODES:
            raise InputError(f"mode must be one of {', '.join(MODES)}, got {mode!r}")
        if min_score is not None and (recall is not None or not 0 <= min_score <= 1):
            raise InputError(f"minimum score {min_score}: expected a number from 0 to 1, and no recall beside it")
        if recall is not None and not 0 < recall <= 1:
            raise InputError(f"recall {recall}: expected a fraction above 0 and up to 1, such as 0.9")
        self.mode, self.workers = mode, workers or get_cpu_count()
        self.inspect_thermal = inspect_thermal
        self.detector = OnnxDetector(Path(model), engine, self.workers)
        self.info = self.detector.info
        if not self.info.get_labels_with_role("defect"):
            raise InputError(
                f"{model}: none of its classes {self.info.classes} is a defect, so every image would pass; "
                "export it with --defect-class, or use 'insulator predict'"
            )
        self.multiscale_detector = MultiScaleDetector(
            self.detector.detect_batch, self.info, mode, self.detector.backend.batch_size
        )
        self.thresholds = (
            self.info.get_thresholds(mode, recall) if min_score is None else dict.fromkeys(self.info.classes, min_score)
        )
        self._weak_score_ratio = WEAK_SCORE_RATIO if min_score is None and mode != "fast" else 1

    def inspect_with_image(self, image: ImageInput) -> tuple[InspectionResult, LazyImage | None]:
        """Return the result of ``inspect``, and the decoded image if there is one.

        The result of a file with pose tags also has its ``weak_boxes``, which other views of the tower may support.
        """
        metadata = CaptureMetadata() if isinstance(image, np.ndarray) else read_metadata(Path(image))
        if metadata.is_thermal and not self.inspect_thermal:
            return create_skipped_result(THERMAL_REASON) | metadata.to_fields(), None
        try:
            if isinstance(image, np.ndarray):
                if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
                    raise InputError(f"expected (H, W, 3) uint8 BGR pixels, got {image.shape} {image.dtype}")
                lazy_image = LazyImage(image)
            else:
                lazy_image = LazyImage.open(Path(image), self.multiscale_detector.initial_decode_size_px)
            detections, strings = self.multiscale_detector.detect(lazy_image)
        except UnreadableImageError as error:
            return create_unreadable_result(error.reason) | metadata.to_fields(), None
        thresholds = np.array([self.thresholds[name] for name in self.info.classes])
        result = build_result(
            detections[detections.scores >= thresholds[detections.labels]],
            lazy_image.size_wh,
            self.info,
            self.mode,
            strings,
        )
        if metadata.pose_tags and (weak_boxes := self._list_weak_boxes(detections, thresholds, lazy_image.size_wh)):
            result["weak_boxes"] = weak_boxes
        return result | metadata.to_fields(), lazy_image

    def _list_weak_boxes(
        self, detections: Detections, thresholds: np.ndarray, size_wh: tuple[int, int]
    ) -> list[BoxResult]:
        ratios = detections.scores / thresholds[detections.labels].clip(min=1e-9)
        passed = detections[detections.scores >= thresholds[detections.labels]]
        weak = detections[(ratios < 1) & (ratios >= self._weak_score_ratio)]
        weak, defects = (part.select_labels(self.info.flag_rule.defect_labels) for part in (weak, passed))
        is_duplicate = compute_iou(weak.xyxy, defects.xyxy).max(1, initial=0) > 0
        combined = concatenate_detections([passed, weak[~is_duplicate]])
        boxes = build_result(combined, size_wh, self.info, self.mode)["boxes"][len(passed) :]
        return [box | {"is_weak": True} for box in boxes if box["is_counted"]]

    def inspect(self, image: ImageInput) -> InspectionResult:
        """Inspect a file or (H, W, 3) BGR uint8 pixels. A file that cannot be read has the status ``unreadable``."""
        return omit_keys(self.inspect_with_image(image)[0], ["weak_boxes"])

    def inspect_many(self, images: Iterable[ImageInput]) -> Iterator[InspectionResult]:
        """Inspect images concurrently, and yield their results in order."""
        return map_in_order(self.inspect, images, self.workers)

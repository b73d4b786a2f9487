"""Thresholded single-pass detection on one image, with a checkpoint or an exported model."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from insulator_inspect.inspector import Inspector
from insulator_inspect.io.images import decode_image
from insulator_inspect.structures.box_ops import compute_box_sizes
from insulator_inspect.structures.detections import Detections
from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError

from ..datasets.annotations.coco_ids import Category
from ..evaluation.conversion import convert_result_boxes
from ..model_zoo import find_exported_model

logger = logging.getLogger(__name__)


class Predictor(ABC):
    """A detector that gives each box one class, and drops the boxes below that class's threshold.

    Attributes:
        name: The name of the model's config.
        classes: Class names, in label order.
        image_size: The long side in pixels to which images are scaled.
        concurrency: How many threads may call the predictor at once.
        categories: The category of each class in the training data, if that is COCO.
        rename: The class of each normalized name that training renamed.
    """

    name: str
    classes: list[str]
    image_size: int
    concurrency: int = 1
    categories: Mapping[str, Category] = {}
    rename: Mapping[str, str] = {}

    def _set_categories(self, categories: Mapping[str, Category], rename: Mapping[str, str]) -> None:
        self.categories = categories
        pairs = [*rename.items(), *((category["name"], name) for name, category in categories.items())]
        self.rename = {normalize_class_name(old): normalize_class_name(new) for old, new in pairs}

    @abstractmethod
    def _detect_boxes(self, image: np.ndarray) -> Detections:
        """Return the thresholded boxes of an (H, W, 3) BGR uint8 image, in its pixels."""

    def __call__(self, image: str | Path | np.ndarray, size_wh: tuple[int, int] | None = None) -> Detections:
        """Detect objects.

        Args:
            image: An image file, or (H, W, 3) BGR uint8 pixels.
            size_wh: For an array that was decoded at reduced size, the (width, height) of the full-size image.

        Returns:
            Boxes in pixels of the upright, full-size image, in descending score order.
        """
        if not isinstance(image, np.ndarray):
            image, size_wh = decode_image(Path(image), self.image_size)
        elif image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(f"image must be (H, W, 3) uint8 BGR, got {image.shape} {image.dtype}")
        decoded_wh = image.shape[1], image.shape[0]
        size_wh = size_wh or decoded_wh
        detections = self._detect_boxes(image)
        xyxy = detections.xyxy * np.tile(np.divide(size_wh, decoded_wh), 2)
        detections = replace(detections, xyxy=xyxy.clip(0, np.tile(size_wh, 2)))
        return detections[compute_box_sizes(detections.xyxy).min(1) >= 1].sort_by_score()  # some lie in the padding


class OnnxPredictor(Predictor):
    """An exported model, as ``insulator-inspect --fast`` runs it."""

    def __init__(self, path: Path, min_score: float | None = None) -> None:
        self._inspector = Inspector(path, "fast", min_score)
        info = self._inspector.info
        self.name, self.classes, self.image_size = info.name, info.classes, info.image_size
        self.concurrency = self._inspector.workers
        self._set_categories(info.categories, {})
        if info.detail_scale > 1:
            logger.warning(f"{self.name} was trained on magnified defects; for small ones, use insulator-inspect.")

    def _detect_boxes(self, image: np.ndarray) -> Detections:
        return convert_result_boxes(self._inspector.inspect(image), self.classes)


def load_predictor(
    model: str | Path,
    checkpoint: str | Path | None = None,
    *,
    min_score: float | None = None,
    half: bool = False,
    cfg_options: dict[str, Any] | None = None,
    device: str | None = None,
) -> Predictor:
    """Load a model for prediction.

    Args:
        model: A config file, the name of a shipped config, a name in the model zoo, or an ONNX file.
        checkpoint: A checkpoint file. None for a name in the model zoo or an ONNX file.
        min_score: One threshold for all classes. By default, each class has the one chosen on val.
        half: Run a checkpoint in 16 bits where the hardware supports it.
        cfg_options: Settings of a config to override, as ``--cfg-options`` takes them.
        device: For a checkpoint, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``. By default CUDA, or else the CPU.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score must be from 0 to 1, got {min_score}")
    if onnx_path := find_exported_model(model):
        if checkpoint or half or cfg_options or device:
            raise InputError(
                f"{model}: an ONNX model takes no checkpoint, --half, --device, --image-size or --cfg-options"
            )
        return OnnxPredictor(onnx_path, min_score)
    from .checkpoint_predictor import CheckpointPredictor  # imports torch

    return CheckpointPredictor(model, checkpoint, min_score, half, cfg_options, device)

"""An exported model as a function from pixels to boxes."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..structures.box_ops import apply_nms
from ..structures.detections import Detections
from ..utils.errors import InputError
from ..utils.letterbox import compute_padded_size, pad_image
from ..utils.parallel import get_cpu_count
from .backends import create_backend
from .disc_decoding import decode_disc_map
from .model_info import ModelInfo

MIN_SCORE = 0.001
MAX_CANDIDATES = 3000
MAX_DETECTIONS = 300


class OnnxDetector:
    """Runs one pass of an exported model. ``streams`` calls may be concurrent."""

    def __init__(self, path: Path, backend: str = "auto", streams: int = 1) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such model file")
        if path.suffix in (".pth", ".pt"):
            raise InputError(f"{path}: is a checkpoint; 'insulator export' makes an ONNX model from it")
        model = path.read_bytes()
        self.sha256 = hashlib.sha256(model).hexdigest()
        self.backend = create_backend(model, path, backend, get_cpu_count(), streams)
        self.stream_count = streams
        self.info = ModelInfo.from_json(self.backend.metadata, path)

    def _select_detections(self, xyxy: np.ndarray, scores: np.ndarray) -> Detections:
        cells, labels = np.nonzero(scores > MIN_SCORE)
        candidates = Detections(xyxy[cells], scores[cells, labels], labels).sort_by_score()[:MAX_CANDIDATES]
        return apply_nms(candidates, self.info.nms_iou)[:MAX_DETECTIONS]

    def _convert_outputs(self, outputs: Sequence[np.ndarray], size_wh: tuple[int, ...]) -> Detections:
        """Convert one image's row of each of the graph's outputs."""
        if self.info.has_nms:
            xyxy, scores, labels, *disc_maps = outputs
            detections = Detections(xyxy, scores, labels)[scores > 0]
        else:
            xyxy, scores, *disc_maps = outputs
            detections = self._select_detections(xyxy, scores)
        discs = decode_disc_map(disc_maps[0]) if disc_maps else None
        return replace(detections, xyxy=detections.xyxy.clip(0, np.tile(size_wh, 2)), discs=discs)

    def detect_batch(self, images: Sequence[np.ndarray]) -> list[Detections]:
        """Detect in up to ``backend.batch_size`` images, with one call of the backend for each padded size.

        Images are never padded to a common size, because padding changes the detections.
        """
        sizes_wh = [compute_padded_size((image.shape[1], image.shape[0])) for image in images]
        results: dict[int, Detections] = {}
        for size_wh in dict.fromkeys(sizes_wh):
            indices = [index for index, other_wh in enumerate(sizes_wh) if other_wh == size_wh]
            outputs = self.backend(np.stack([pad_image(images[index], size_wh) for index in indices]))
            for index, *rows in zip(indices, *outputs, strict=True):
                results[index] = self._convert_outputs(rows, images[index].shape[1::-1])
        return [results[index] for index in range(len(images))]

    def __call__(self, image: np.ndarray) -> Detections:
        """Detect in (H, W, 3) BGR uint8 pixels. As in the checkpoint's head, a box may appear under several classes."""
        return self.detect_batch([image])[0]

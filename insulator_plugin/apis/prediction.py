"""What a predictor returns for one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from insulator_inspect.io.images import decode_image
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.letterbox import compute_scaled_size, resize_image

from ..visualization.drawing import draw_boxes


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Prediction(Detections):
    """Thresholded ``Detections`` in descending score order, in pixels of the upright, full-size image.

    Attributes:
        classes: The model's class names, which ``labels`` index.
        size_wh: The (width, height) of the image.
        source: The image's file, or its (H, W, 3) BGR pixels if it has none.
    """

    classes: Sequence[str]
    size_wh: tuple[int, int]
    source: Path | np.ndarray

    @property
    def class_names(self) -> list[str]:
        """The class name of each box."""
        return [self.classes[label] for label in self.labels]

    def __repr__(self) -> str:
        boxes = ", ".join(f"{name} {score:.2f}" for name, score in zip(self.class_names, self.scores, strict=True))
        return f"<Prediction for {self.size_wh[0]} x {self.size_wh[1]} px: {boxes or 'no boxes'}>"

    def draw_on(self, image: np.ndarray, max_size: int | None = None, color_classes: Sequence[str] = ()) -> np.ndarray:
        """Return ``plot``'s result for the image's pixels at any scale. ``color_classes`` get the first colors."""
        if max_size and max(image.shape[:2]) > max_size:
            image = resize_image(image, compute_scaled_size(self.size_wh, max_size))
        classes = list(dict.fromkeys([*color_classes, *self.classes]))
        labels = [classes.index(name) for name in self.class_names]
        return draw_boxes(image, self.xyxy * image.shape[1] / self.size_wh[0], labels, classes, self.scores)

    def plot(self, max_size: int | None = None) -> np.ndarray:
        """Return a copy of the image with its captioned boxes, as (H, W, 3) BGR uint8 pixels.

        Args:
            max_size: The maximum long side in pixels. By default, the image keeps its size.
        """
        if max_size is not None and max_size < 1:
            raise InputError(f"max_size must be at least 1, got {max_size}")
        image = decode_image(self.source, max_size)[0] if isinstance(self.source, Path) else self.source
        return self.draw_on(image, max_size)

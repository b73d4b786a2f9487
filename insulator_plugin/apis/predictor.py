"""The one interface for prediction, over checkpoints and exported models."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import overload

import cv2
import numpy as np
from PIL import Image, ImageOps

from insulator_inspect.io.bit_depth import convert_to_uint8
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.structures.box_ops import compute_box_sizes
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.parallel import map_in_order

from ..datasets.annotations.coco_ids import Category
from .prediction import Prediction

type ImageInput = str | PathLike | np.ndarray | Image.Image


def _convert_pil_image(image: Image.Image) -> np.ndarray:
    """Return the upright BGR pixels."""
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):  # more than 8 bits, which convert() would clip
        return cv2.cvtColor(convert_to_uint8(np.asarray(upright)), cv2.COLOR_GRAY2BGR)
    return np.ascontiguousarray(np.asarray(upright.convert("RGB"))[..., ::-1])


@dataclass(eq=False)
class Predictor:
    """A trained model as a function from images to their ``Prediction``. ``load_predictor`` builds one.

    Attributes:
        name: The name of the model's config.
        classes: Class names, in label order.
        image_size: The long side in pixels to which the whole image is scaled.
        thresholds: The minimum score of each class, in label order.
        detect: Maps an image to its boxes before the thresholds, in full-size pixels.
        decode_size_px: The long side at which ``detect`` first needs the image.
        concurrency: How many threads may call ``detect`` at once.
        categories: The category of each class in the training data, if that is COCO.
        rename: The class of each name that training renamed.
    """

    name: str
    classes: list[str]
    image_size: int
    thresholds: Sequence[float]
    detect: Callable[[LazyImage], Detections] = field(repr=False)
    decode_size_px: float = field(repr=False)
    concurrency: int = field(default=1, repr=False)
    categories: Mapping[str, Category] = field(default_factory=dict, repr=False)
    rename: Mapping[str, str] = field(default_factory=dict, repr=False)

    def predict_decoded(self, image: LazyImage) -> Prediction:
        """Detect objects in an image that is already decoded, with a long side of ``decode_size_px`` or more."""
        found = self.detect(image)
        xyxy = found.xyxy.astype(float).clip(0, np.tile(image.size_wh, 2))
        source = image.path or image.image
        prediction = Prediction(
            xyxy, found.scores, found.labels, classes=self.classes, size_wh=image.size_wh, source=source
        )
        has_area = compute_box_sizes(xyxy).min(1) >= 1  # some boxes lie in the padding
        return prediction[has_area & (found.scores >= np.take(self.thresholds, found.labels))].sort_by_score()

    def _predict_one(self, image: ImageInput, size_wh: tuple[int, int] | None = None) -> Prediction:
        if isinstance(image, str | PathLike):
            return self.predict_decoded(LazyImage.open(Path(image), self.decode_size_px))
        pixels = _convert_pil_image(image) if isinstance(image, Image.Image) else image
        if not isinstance(pixels, np.ndarray):
            raise InputError(f"image must be a path, a NumPy array or a PIL image, got {type(image).__name__}")
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(f"image must be (H, W, 3) uint8 BGR, got {pixels.shape} {pixels.dtype}")
        return self.predict_decoded(LazyImage(pixels, size_wh))

    @overload
    def __call__(self, image: ImageInput, size_wh: tuple[int, int] | None = None) -> Prediction: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, image: Iterable[ImageInput]) -> list[Prediction]: ...

    def __call__(
        self, image: ImageInput | Iterable[ImageInput], size_wh: tuple[int, int] | None = None
    ) -> Prediction | list[Prediction]:
        """Detect objects.

        Args:
            image: An image file, (H, W, 3) BGR uint8 pixels, a PIL image, or a list or other iterable of these.
            size_wh: For one array that was decoded at reduced size, the (width, height) of the full-size image.

        Returns:
            The image's prediction, or for an iterable a list of them in the same order.

        Raises:
            InputError: An image cannot be read, or is of another type or shape.
        """
        if isinstance(image, str | np.ndarray) or not isinstance(image, Iterable):
            return self._predict_one(image, size_wh)
        if size_wh:
            raise InputError(f"size_wh applies to one image, got a {type(image).__name__}")
        # Pillow loads a file on first use, which two threads must not do at once.
        images = (_convert_pil_image(one) if isinstance(one, Image.Image) else one for one in image)
        return list(map_in_order(self._predict_one, images, self.concurrency))

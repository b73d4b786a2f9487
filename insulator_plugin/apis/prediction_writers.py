"""The interface of an annotation format for predicted boxes, and the formats with a file for each image."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from insulator_inspect.utils.files import list_files

from .prediction import Prediction


class ImagePrediction(NamedTuple):
    """The boxes of one image.

    Attributes:
        path: The image file.
        name: Its path relative to the inputs' common directory, with a stem that is unique in its directory.
        size_wh: The (width, height) of the upright image.
        detections: Boxes in pixels of that image.
    """

    path: Path
    name: PurePosixPath
    size_wh: tuple[int, int]
    detections: Prediction


@dataclass
class PredictionWriter:
    """The names and the contents of one format's files. Names are relative to ``directory``."""

    directory: Path
    classes: Sequence[str]

    def get_copy_name(self, path: Path, name: PurePosixPath) -> PurePosixPath:
        """Return where this format's layout has a copy of an image."""
        return "images" / name

    def get_annotation_name(self, name: PurePosixPath) -> PurePosixPath | None:
        """Return the name of an image's own file, or None if the format has none."""
        return None

    def format_annotation(self, prediction: ImagePrediction, image_path: Path) -> str:
        """Return the content of that file. ``image_path`` is the image's copy if there is one, or else the original."""
        raise NotImplementedError

    def list_dataset_names(self) -> list[str]:
        """Return the names of the files that describe all images."""
        return []

    def format_dataset_files(self, predictions: Sequence[ImagePrediction]) -> dict[str, str]:
        """Return the content of each of those files."""
        return {}

    def list_dependent_files(self) -> list[Path]:
        """Return the existing files whose meaning would change with the new dataset files."""
        return []


class YoloWriter(PredictionWriter):
    """labels/NAME.txt and classes.txt. Rows have no score, since labelling tools expect five columns."""

    def get_annotation_name(self, name: PurePosixPath) -> PurePosixPath:
        """Return labels/NAME.txt."""
        return "labels" / name.with_suffix(".txt")

    def format_annotation(self, prediction: ImagePrediction, image_path: Path) -> str:
        """Return a row of label, center x, center y, width and height for each box, as fractions of the image."""
        xyxy = prediction.detections.xyxy / np.tile(prediction.size_wh, 2)
        cxcywh = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
        boxes = zip(prediction.detections.labels, cxcywh, strict=True)
        return "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *box) for label, box in boxes)

    def list_dataset_names(self) -> list[str]:
        """Return classes.txt."""
        return ["classes.txt"]

    def format_dataset_files(self, predictions: Sequence[ImagePrediction]) -> dict[str, str]:
        """Return the class names, in label order."""
        return {"classes.txt": "".join(f"{name}\n" for name in self.classes)}

    def list_dependent_files(self) -> list[Path]:
        """Return every label file if classes.txt has other classes."""
        path = self.directory / "classes.txt"
        if not path.is_file() or path.read_bytes().splitlines() == [name.encode() for name in self.classes]:
            return []
        return [file for file in list_files(self.directory / "labels") if file.suffix == ".txt"]


class LabelMeWriter(PredictionWriter):
    """NAME.json, with a rectangle for each box, and its score as the description."""

    def get_copy_name(self, path: Path, name: PurePosixPath) -> PurePosixPath:
        """Return the path beside the image's JSON file."""
        return name

    def get_annotation_name(self, name: PurePosixPath) -> PurePosixPath:
        """Return NAME.json."""
        return name.with_suffix(".json")

    def format_annotation(self, prediction: ImagePrediction, image_path: Path) -> str:
        """Return the JSON file, whose ``imagePath`` leads to ``image_path``."""
        directory, image_path = (self.directory / prediction.name).parent.resolve(), image_path.resolve()
        if image_path.anchor == directory.anchor:  # Windows has no relative path between drives
            image_path = Path(os.path.relpath(image_path, directory))
        detections = prediction.detections
        corners = detections.xyxy.reshape(-1, 2, 2).round(2).tolist()
        shapes: list[dict] = [
            dict(label=self.classes[label], points=points, shape_type="rectangle", description=f"score {score:.3f}")
            | dict(group_id=None, flags={})
            for points, label, score in zip(corners, detections.labels, detections.scores, strict=True)
        ]
        content: dict = dict(version="5.0.0", flags={}, shapes=shapes, imagePath=image_path.as_posix(), imageData=None)
        content.update(imageWidth=prediction.size_wh[0], imageHeight=prediction.size_wh[1])
        return json.dumps(content, indent=2)

"""Streaming writers of predicted boxes as COCO, YOLO or LabelMe annotations."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from insulator_inspect.structures.detections import Detections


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
    detections: Detections


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@dataclass
class PredictionWriter(ABC):
    """Writes one annotation format into ``directory``."""

    directory: Path
    classes: Sequence[str]

    def get_image_path(self, name: PurePosixPath) -> Path:
        """Return where this format's layout has the image ``name``."""
        return self.directory / "images" / name

    @abstractmethod
    def write_image_annotation(self, prediction: ImagePrediction) -> None:
        """Write the file of one image, if the format has one. Several threads call this at once."""

    @abstractmethod
    def write_dataset_files(self, predictions: Sequence[ImagePrediction]) -> None:
        """Write the files that describe all images, if the format has any."""


class CocoWriter(PredictionWriter):
    """annotations.json, with a ``score`` in each annotation."""

    def write_image_annotation(self, prediction: ImagePrediction) -> None:
        """Do nothing: COCO has no file for each image."""

    def write_dataset_files(self, predictions: Sequence[ImagePrediction]) -> None:
        """Write annotations.json. IDs start at 1."""
        images: list[dict] = []
        annotations: list[dict] = []
        for image_id, (_, name, (width, height), detections) in enumerate(predictions, 1):
            images.append(dict(id=image_id, file_name=str(name), width=width, height=height))
            xywh = np.hstack([detections.xyxy[:, :2], detections.xyxy[:, 2:] - detections.xyxy[:, :2]]).round(2)
            rows = zip(xywh.tolist(), detections.labels.tolist(), detections.scores.tolist(), strict=True)
            for bbox, label, score in rows:
                ids = dict(id=len(annotations) + 1, image_id=image_id, category_id=label + 1)
                area = round(bbox[2] * bbox[3], 2)
                annotations.append(dict(ids, bbox=bbox, area=area, iscrowd=0, score=round(score, 4)))
        categories = [dict(id=label + 1, name=name) for label, name in enumerate(self.classes)]
        content = dict(info={}, images=images, annotations=annotations, categories=categories)
        _write_text(self.directory / "annotations.json", json.dumps(content))


class YoloWriter(PredictionWriter):
    """labels/NAME.txt and classes.txt. Rows have no score, since labelling tools expect five columns."""

    def write_image_annotation(self, prediction: ImagePrediction) -> None:
        """Write a row of label, center x, center y, width and height for each box, as fractions of the image."""
        xyxy = prediction.detections.xyxy / np.tile(prediction.size_wh, 2)
        cxcywh = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]])
        boxes = zip(prediction.detections.labels, cxcywh, strict=True)
        text = "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *box) for label, box in boxes)
        _write_text(self.directory / "labels" / prediction.name.with_suffix(".txt"), text)

    def write_dataset_files(self, predictions: Sequence[ImagePrediction]) -> None:
        """Write classes.txt."""
        _write_text(self.directory / "classes.txt", "".join(f"{name}\n" for name in self.classes))


class LabelMeWriter(PredictionWriter):
    """NAME.json, with a rectangle for each box, and its score as the description."""

    def get_image_path(self, name: PurePosixPath) -> Path:
        """Return the path beside the image's JSON file."""
        return self.directory / name

    def write_image_annotation(self, prediction: ImagePrediction) -> None:
        """Write the JSON file. Its ``imagePath`` leads to the image's copy if there is one, or else to the original."""
        path, detections = self.directory / prediction.name.with_suffix(".json"), prediction.detections
        copy_path = self.get_image_path(prediction.name)
        image_path = (copy_path if copy_path.exists() else prediction.path).resolve()
        if image_path.anchor == path.resolve().anchor:  # Windows has no relative path between drives
            image_path = Path(os.path.relpath(image_path, path.resolve().parent))
        corners = detections.xyxy.reshape(-1, 2, 2).round(2).tolist()
        shapes: list[dict] = [
            dict(label=self.classes[label], points=points, shape_type="rectangle", description=f"score {score:.3f}")
            | dict(group_id=None, flags={})
            for points, label, score in zip(corners, detections.labels, detections.scores, strict=True)
        ]
        content: dict = dict(version="5.0.0", flags={}, shapes=shapes, imagePath=image_path.as_posix(), imageData=None)
        content.update(imageWidth=prediction.size_wh[0], imageHeight=prediction.size_wh[1])
        _write_text(path, json.dumps(content, indent=2))

    def write_dataset_files(self, predictions: Sequence[ImagePrediction]) -> None:
        """Do nothing: LabelMe has no such file."""


PREDICTION_WRITERS: dict[str, type[PredictionWriter]] = dict(coco=CocoWriter, yolo=YoloWriter, labelme=LabelMeWriter)

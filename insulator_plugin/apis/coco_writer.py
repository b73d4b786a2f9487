"""Predicted boxes as a COCO dataset and as COCO results, with the IDs and names of the user's own COCO files."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np

from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.files import make_unique_stems

from ..datasets.annotations.coco_ids import (
    Category,
    CocoEntry,
    CocoFile,
    CocoId,
    assign_categories,
    assign_image_ids,
    complete_categories,
    find_frames,
    rank_coco_files,
)
from ..datasets.annotations.declared_frame import DeclaredFrame
from .prediction_writers import ImagePrediction, PredictionWriter
from .predictor import Predictor


def _list_results(
    prediction: ImagePrediction, image_id: CocoId, categories: Sequence[Category], frame: DeclaredFrame | None
) -> list[dict]:
    xyxy, scores, labels = prediction.detections.xyxy, prediction.detections.scores, prediction.detections.labels
    xyxy = frame.map_from_image(xyxy) if frame else xyxy
    xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]).round(2)
    return [
        dict(image_id=image_id, category_id=categories[label]["id"], bbox=bbox, score=round(score, 4))
        for bbox, label, score in zip(xywh.tolist(), labels.tolist(), scores.tolist(), strict=True)
    ]


def _name_results_files(files: Sequence[CocoFile]) -> dict[str, CocoFile]:
    """The first is results.json. The others are named after their files, which Roboflow tells apart by directory."""
    stems = make_unique_stems([Path(f"results-{file.path.parent.name}-{file.path.name}") for file in files[1:]])
    return {f"{stem}.json": file for stem, file in zip(["results", *stems], files, strict=False)}


class CocoWriter(PredictionWriter):
    """annotations.json, with a ``score`` in each annotation, and a results file for each of the user's COCO files.

    Args:
        directory: The format's directory.
        predictor: The model, for its classes and the categories of its training data.
        relative_paths: Each image's path relative to the inputs' common directory.
        entries: The entries of the images that a COCO file lists.
    """

    def __init__(
        self,
        directory: Path,
        predictor: Predictor,
        relative_paths: Mapping[Path, PurePosixPath],
        entries: Mapping[Path, Sequence[CocoEntry]],
    ) -> None:
        super().__init__(directory, predictor.classes)
        self._predictor, self._entries = predictor, entries
        renamed = [*predictor.rename.items(), *((entry["name"], name) for name, entry in predictor.categories.items())]
        self._rename = {normalize_class_name(old): normalize_class_name(new) for old, new in renamed}
        entries_by_image = [entries.get(path, ()) for path in relative_paths]
        self._files = rank_coco_files(entries_by_image)
        self.results_files = _name_results_files(self._files)
        self._image_ids = dict(zip(relative_paths, assign_image_ids(entries_by_image, first_id=1), strict=True))
        self._frames = dict(zip(relative_paths, find_frames(entries_by_image), strict=True))
        self._file_names = self._choose_file_names(relative_paths)
        self._copy_names = self._choose_copy_names(relative_paths)

    def _get_entry(self, path: Path, file: CocoFile) -> CocoEntry | None:
        return next((entry for entry in self._entries.get(path, ()) if entry.file is file), None)

    def _choose_file_names(self, relative_paths: Mapping[Path, PurePosixPath]) -> dict[Path, str]:
        """An image keeps its ``file_name``, unless a file of a higher rank uses that for another image."""
        names: dict[Path, str] = {}
        for file in self._files:
            used_names = set(names.values())
            for path in relative_paths:
                if (entry := self._get_entry(path, file)) and entry.file_name not in used_names:
                    names.setdefault(path, entry.file_name)
        return {path: names.get(path, str(relative_path)) for path, relative_path in relative_paths.items()}

    def _choose_copy_names(self, relative_paths: Mapping[Path, PurePosixPath]) -> dict[Path, PurePosixPath]:
        """A copy is at its ``file_name``, unless that leads out of images/, or to another copy."""
        names = {}
        for path, relative_path in relative_paths.items():
            declared = PureWindowsPath(self._file_names[path])
            is_usable = not declared.anchor and ".." not in declared.parts and declared.name == path.name
            names[path] = PurePosixPath(*declared.parts) if is_usable else relative_path
        counts = Counter(names.values())
        return {
            path: name if counts[name] == 1 else str(index) / name for index, (path, name) in enumerate(names.items())
        }

    def _get_categories(self, file: CocoFile | None) -> list[Category]:
        """Return each class's category in ``file``, or without one in the training data."""
        if file:
            return assign_categories(self.classes, replace(file, rename=self._rename))
        by_class = {
            name: category if normalize_class_name(category["name"]) == name else Category(id=category["id"], name=name)
            for name, category in self._predictor.categories.items()
        }
        return complete_categories(self.classes, by_class, first_id=1)

    def get_copy_name(self, path: Path, name: PurePosixPath) -> PurePosixPath:
        """Return the path below images/. COCO pairs by file name, so no stem needs a number."""
        return "images" / self._copy_names[path]

    def list_dataset_names(self) -> list[str]:
        """Return annotations.json and the results files."""
        return ["annotations.json", *self.results_files]

    def _format_annotations(self, predictions: Sequence[ImagePrediction]) -> str:
        file = self._files[0] if self._files else None
        class_categories = self._get_categories(file)
        images: list[dict] = []
        annotations: list[dict] = []
        for prediction in predictions:
            image_id, frame = self._image_ids[prediction.path], self._frames[prediction.path]
            width, height = map(round, frame.size_wh if frame else prediction.size_wh)
            images.append(dict(id=image_id, file_name=self._file_names[prediction.path], width=width, height=height))
            for result in _list_results(prediction, image_id, class_categories, frame):
                area = round(result["bbox"][2] * result["bbox"][3], 2)
                annotations.append(dict(id=len(annotations) + 1, **result, area=area, iscrowd=0))
        categories = {category["id"]: category for category in (file.categories if file else ())}
        categories |= {category["id"]: category for category in class_categories if category["id"] not in categories}
        return json.dumps(dict(info={}, images=images, annotations=annotations, categories=list(categories.values())))

    def format_dataset_files(self, predictions: Sequence[ImagePrediction]) -> dict[str, str]:
        """Return annotations.json, and each results file as the list that ``COCO.loadRes`` reads."""
        contents = {"annotations.json": self._format_annotations(predictions)}
        for name, file in self.results_files.items():
            categories, results = self._get_categories(file), []
            for prediction in predictions:
                if entry := self._get_entry(prediction.path, file):
                    results += _list_results(prediction, entry.image_id, categories, entry.frame)
            contents[name] = json.dumps(results)
        return contents

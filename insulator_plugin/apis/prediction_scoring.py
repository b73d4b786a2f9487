"""Evaluation of the boxes that another detector has saved."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.manifest import check_outputs

from ..datasets.annotations.structures import AnnotationSet
from ..datasets.enclosure import find_multi_label_classes
from ..datasets.spec import DatasetSpec
from ..evaluation.conversion import build_sample
from ..evaluation.matching import DEFAULT_THRESHOLD, EvaluationSample, choose_thresholds
from ..evaluation.prediction_files import read_predictions
from ..evaluation.structures import COST_KEYS, PredictionNotes
from .score_files import SCORE_FILES, is_score_file
from .split_scoring import DetectorDescription, EvaluationResult, get_scored_records, score_split

SPLIT_PLACEHOLDER = "{split}"
_GENERIC_STEMS = ("predictions", "best_predictions", "results", "labels", "bbox")


def name_predictions(path: str | Path) -> str:
    """Return the last part of ``path`` that tells one detector from another, as yolo11n of yolo11n/predictions.json."""
    names = (part.removesuffix(".json") for part in reversed(Path(path).resolve().parts[1:]))
    return next((name for name in names if name not in _GENERIC_STEMS and "{" not in name), "predictions")


class PredictionSource(NamedTuple):
    """A detector's name, the path of its predictions, which may have placeholders, and the class of each ID in them."""

    name: str
    path: str
    class_names: Mapping[int | str, str]


def parse_prediction_source(argument: str, class_names: Mapping[int | str, str]) -> PredictionSource:
    """Parse ``PATH`` or ``NAME=PATH``."""
    name, separator, path = argument.partition("=")
    if not separator or Path(argument).exists():
        return PredictionSource(name_predictions(argument), argument, class_names)
    if not name or not path or Path(name).name != name:
        raise InputError(f"{argument}: expected NAME=PATH, with a NAME that has no directory")
    return PredictionSource(name, path, class_names)


def _read_samples(
    path: Path, annotations: AnnotationSet, split: str, class_names: Mapping[str, str] | None
) -> tuple[list[EvaluationSample], dict[str, str]]:
    """Return the sample of each image of ``split``, and the class that each ID was read as."""
    detections, classes_by_id = read_predictions(path, annotations, split, class_names)
    training_records = [record for record in annotations.records if "train" in record.splits]
    multi_labels = [annotations.classes.index(name) for name in find_multi_label_classes(training_records)]
    pairs = zip(annotations.get_split(split), detections, strict=True)
    return [build_sample(record, boxes, annotations.classes, multi_labels) for record, boxes in pairs], classes_by_id


def evaluate_predictions(
    predictions: str | Path,
    data: str | Path | DatasetSpec | None = None,
    split: str = "test",
    *,
    name: str | None = None,
    class_names: Mapping[int | str, str] | None = None,
    work_dir: str | Path | None = None,
) -> EvaluationResult:
    """Score saved boxes as ``evaluate_checkpoint`` scores a checkpoint's, and save the same files.

    Args:
        predictions: A COCO results file, or a directory of YOLO text with confidences. ``{split}`` in the path stands
            for a split's name. If that gives predictions for val too, the thresholds are chosen on them.
        data: What ``--data`` takes, or a ``DatasetSpec``.
        split: The name of a split, or ``all``.
        name: The detector's name. By default, it is taken from the path.
        class_names: The class of each ID in the predictions. By default, the IDs are the data's.
        work_dir: The output directory. By default, one below work_dirs/scores/.

    Raises:
        InputError: An argument or a file is invalid, or a file that this function did not write would be overwritten.
    """
    dataset_spec = data if isinstance(data, DatasetSpec) else DatasetSpec(str(data) if data else None)
    annotations, name = dataset_spec.read_annotations(), name or name_predictions(predictions)
    annotations.check_valid()
    get_scored_records(annotations, split)
    output_directory = Path(work_dir or Path("work_dirs", "scores", f"{name}-{annotations.root.name}-{split}"))
    check_outputs(output_directory, SCORE_FILES, is_score_file)
    path, val_path = (Path(str(predictions).replace(SPLIT_PLACEHOLDER, text)) for text in (split, "val"))
    names_by_id = {str(class_id): class_name for class_id, class_name in (class_names or {}).items()}
    samples, classes_by_id = _read_samples(path, annotations, split, names_by_id)

    classes, val_samples = annotations.classes, samples if split == "val" else None
    if val_path != path and val_path.exists() and "val" in annotations.splits:
        val_samples, _ = _read_samples(val_path, annotations, "val", names_by_id)
    thresholds = choose_thresholds(val_samples, len(classes)) if val_samples else [DEFAULT_THRESHOLD] * len(classes)
    notes = PredictionNotes(
        classes_by_id=classes_by_id,
        images_without_boxes=sum(not len(sample.scores) for sample in samples),
        min_score=min(float(sample.scores.min(initial=1)) for sample in samples),
        has_val_thresholds=val_samples is not None,
    )
    metrics: dict[str, object] = {**dict.fromkeys(COST_KEYS), "xi": [], "predictions": notes}
    detector = DetectorDescription(name, classes, thresholds, dataset_spec.get_roles(classes), (), metrics)
    return score_split(samples, detector, annotations, split, output_directory)

"""Prediction on image files, with decoding, inference and writing overlapped."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from insulator_inspect.io.discovery import discover_inputs
from insulator_inspect.io.images import UnreadableImageError, decode_image
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import check_output_locks, make_unique_stems
from insulator_inspect.utils.letterbox import compute_scaled_size, resize_image
from insulator_inspect.utils.manifest import write_outputs
from insulator_inspect.utils.parallel import get_cpu_count, map_in_order

from ..visualization.drawing import build_grid, draw_boxes, draw_text, save_image
from .prediction_writers import PREDICTION_WRITERS, ImagePrediction, PredictionWriter
from .predictors import Predictor

logger = logging.getLogger(__name__)

DRAWING_DIRECTORY = "drawn"
DEFAULT_DRAW_SIZE_PX = 1280
MAX_IO_WORKERS = 8


class PredictionResults(NamedTuple):
    """The outcome of ``predict_images``.

    Attributes:
        predictions: The first model's boxes for each readable image, in path order.
        errors: The reason why each other file could not be read.
    """

    predictions: list[ImagePrediction]
    errors: dict[Path, str]


@dataclass
class _ImageJob:
    """One image on its way through the stages. ``image`` stays None if it is unreadable."""

    path: Path
    name: PurePosixPath
    error_reason: str
    image: np.ndarray | None = None
    size_wh: tuple[int, int] = (0, 0)
    detections: list[Detections] = field(default_factory=list)  # of each model


def _list_images(inputs: Sequence[Path], output_paths: Sequence[Path]) -> list[_ImageJob]:
    """List the images, except earlier outputs. Those that differ only in their suffix get numbered stems."""
    excluded_directories = [path.resolve() for path in output_paths]
    for path in inputs:
        if any(map(path.resolve().is_relative_to, excluded_directories)):
            raise InputError(f"{path}: is in an output directory of predict; give another --out")
    sources = discover_inputs(inputs).sources
    sources = [source for source in sources if not any(map(source.path.resolve().is_relative_to, excluded_directories))]
    if video_count := sum(source.is_video for source in sources):
        logger.warning(f"{video_count} videos are skipped; insulator-inspect reads videos.")
    sources_by_directory = defaultdict(list)
    for source in sources:
        if not source.is_video:
            sources_by_directory[PurePosixPath(source.name).parent].append(source)
    jobs = []
    for directory, siblings in sources_by_directory.items():
        stems = make_unique_stems([Path(source.name) for source in siblings])
        for source, stem in zip(siblings, stems, strict=True):
            jobs.append(_ImageJob(source.path, directory / f"{stem}{source.path.suffix}", source.error_reason))
    if not jobs:
        raise InputError(f"{inputs[0]}: contains no images")
    return sorted(jobs, key=lambda job: job.name)


def _draw_panels(
    image: np.ndarray, job: _ImageJob, predictors: Sequence[Predictor], draw_size: int
) -> list[np.ndarray]:
    if max(image.shape[:2]) > draw_size:
        image = resize_image(image, compute_scaled_size(job.size_wh, draw_size))
    scale, panels = image.shape[1] / job.size_wh[0], []
    for index, (predictor, detections) in enumerate(zip(predictors, job.detections, strict=True), 1):
        # Every model gets the same color for a class name.
        classes = list(dict.fromkeys([*predictors[0].classes, *predictor.classes]))
        labels = [classes.index(predictor.classes[label]) for label in detections.labels]
        panels.append(draw_boxes(image, detections.xyxy * scale, labels, classes, detections.scores))
        if len(predictors) > 1:
            draw_text(panels[-1], f"{index}: {predictor.name}", 0, image.shape[0])
    return panels


def predict_images(
    predictor: Predictor,
    images: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    *,
    formats: Sequence[str] = ("coco",),
    beside: Predictor | None = None,
    draw_size: int = DEFAULT_DRAW_SIZE_PX,
    copy_images: bool = False,
) -> PredictionResults:
    """Detect objects in image files, and write drawings to drawn/ and annotations to a directory for each format.

    Earlier output in those directories is replaced, unless it was edited.

    Args:
        predictor: The model, from ``load_predictor``.
        images: Image files, and directories to search recursively.
        output_directory: The parent of the directories that are written.
        formats: Any of ``coco``, ``yolo`` and ``labelme``.
        beside: A second model, whose boxes are drawn to the right of the first's and are not saved as annotations.
        draw_size: The maximum long side of a drawing in pixels. 0 disables drawing.
        copy_images: Also copy the images into each format's directory, which makes it a dataset for ``--data``.

    Raises:
        InputError: An argument is invalid, or edited or foreign files would be overwritten.
    """
    formats = [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))
    if unknown_formats := set(formats) - PREDICTION_WRITERS.keys():
        raise InputError(f"formats must be among {list(PREDICTION_WRITERS)}, got {sorted(unknown_formats)}")
    if draw_size < 0 or (beside and not draw_size):
        raise InputError(f"--draw-size must not be negative, nor 0 with --beside, got {draw_size}")
    output_directory = Path(output_directory)
    inputs = [Path(images)] if isinstance(images, str | Path) else [Path(image) for image in images]
    jobs = _list_images(inputs, [output_directory / name for name in (DRAWING_DIRECTORY, *PREDICTION_WRITERS)])
    predictors = [predictor, beside] if beside else [predictor]
    writers: list[PredictionWriter] = [
        PREDICTION_WRITERS[name](output_directory / name, predictor.classes) for name in formats
    ]
    # JPEG decoding reduces by powers of 2, so a drawing may be up to a quarter smaller than draw_size.
    decode_size = max(0.75 * draw_size, *(model.image_size for model in predictors))

    def decode_file(job: _ImageJob) -> _ImageJob:
        if not job.error_reason:
            try:
                job.image, job.size_wh = decode_image(job.path, decode_size)
            except UnreadableImageError as error:
                job.error_reason = error.reason
        return job

    def detect_objects(job: _ImageJob) -> _ImageJob:
        if job.image is not None:
            job.detections = [model(job.image, job.size_wh) for model in predictors]
        return job

    def write_files(job: _ImageJob) -> ImagePrediction | None:
        image, job.image = job.image, None
        if image is None:
            return None
        check_output_locks(output_directory / DRAWING_DIRECTORY)
        prediction = ImagePrediction(job.path, job.name, job.size_wh, job.detections[0])
        if draw_size:
            panels = _draw_panels(image, job, predictors, draw_size)
            path = output_directory / DRAWING_DIRECTORY / job.name.with_suffix(".jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            save_image(build_grid(panels, len(panels)) if beside else panels[0], path)
        for writer in writers:
            if copy_images:
                (copy_path := writer.get_image_path(job.name)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(job.path, copy_path)
            writer.write_image_annotation(prediction)
        return prediction

    output_names = [*formats, DRAWING_DIRECTORY] if draw_size else formats
    with write_outputs(output_directory, output_names):
        for name in output_names:
            if (output_directory / name).exists():
                shutil.rmtree(output_directory / name)
        io_workers = min(get_cpu_count(), MAX_IO_WORKERS)
        decoded = map_in_order(decode_file, jobs, io_workers)
        detected = map_in_order(detect_objects, decoded, min(model.concurrency for model in predictors))
        written = map_in_order(write_files, detected, io_workers)
        progress = tqdm(written, "Predicting", len(jobs), leave=False, unit="image", disable=None)
        predictions = [prediction for prediction in progress if prediction]
        for writer in writers:
            writer.write_dataset_files(predictions)
    return PredictionResults(predictions, {job.path: job.error_reason for job in jobs if job.error_reason})

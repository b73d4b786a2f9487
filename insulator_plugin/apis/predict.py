"""Prediction on image files, with decoding, inference and writing overlapped."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from insulator_inspect.io.discovery import discover_inputs
from insulator_inspect.io.images import UnreadableImageError, decode_image
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import make_unique_stems
from insulator_inspect.utils.manifest import OutputManifest, find_foreign_file, write_outputs
from insulator_inspect.utils.parallel import get_cpu_count, map_in_order

from ..datasets.annotations.coco_lookup import EntriesByPath, find_coco_entries, read_coco_entries
from ..visualization.drawing import build_grid, draw_text, encode_image
from .coco_writer import CocoWriter
from .prediction import Prediction
from .prediction_writers import ImagePrediction, LabelMeWriter, PredictionWriter, YoloWriter
from .predictor import Predictor

logger = logging.getLogger(__name__)

DRAWING_DIRECTORY = "drawn"
FORMATS = ("coco", "yolo", "labelme")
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
    detections: list[Prediction] = field(default_factory=list)  # of each model


def _list_images(inputs: Sequence[Path], excluded_directories: Sequence[Path]) -> list[_ImageJob]:
    """List the images, except earlier outputs. Those that differ only in their suffix get numbered stems."""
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
            is_numbered = stem != source.path.stem.strip()
            name = directory / (f"{stem}{source.path.suffix}" if is_numbered else source.path.name)
            jobs.append(_ImageJob(source.path, name, source.error_reason))
    if not jobs:
        raise InputError(f"{inputs[0]}: contains no images")
    return sorted(jobs, key=lambda job: job.name)


def _draw_image(image: np.ndarray, job: _ImageJob, predictors: Sequence[Predictor], draw_size: int) -> np.ndarray:
    """Return the drawing of one model, or those of several side by side, with one color for each class name."""
    panels = [prediction.draw_on(image, draw_size, predictors[0].classes) for prediction in job.detections]
    if len(panels) == 1:
        return panels[0]
    for index, (predictor, panel) in enumerate(zip(predictors, panels, strict=True), 1):
        draw_text(panel, f"{index}: {predictor.name}", 0, panel.shape[0])
    return build_grid(panels, len(panels))


def _build_writers(
    formats: Sequence[str],
    output_directory: Path,
    predictor: Predictor,
    jobs: Sequence[_ImageJob],
    coco_entries: EntriesByPath,
) -> list[PredictionWriter]:
    relative_paths = {job.path: job.name.with_name(job.path.name) for job in jobs}
    writers = dict(
        coco=CocoWriter(output_directory / "coco", predictor, relative_paths, coco_entries),
        yolo=YoloWriter(output_directory / "yolo", predictor.classes),
        labelme=LabelMeWriter(output_directory / "labelme", predictor.classes),
    )
    return [writers[name] for name in formats]


def _get_drawing_name(job: _ImageJob) -> str:
    return f"{DRAWING_DIRECTORY}/{job.name.with_suffix('.jpg')}"


def _list_annotation_names(writer: PredictionWriter, jobs: Sequence[_ImageJob], copy_images: bool) -> list[str]:
    """List every file of one format, relative to the output directory."""
    names = [*writer.list_dataset_names(), *(writer.get_annotation_name(job.name) for job in jobs)]
    names += [writer.get_copy_name(job.path, job.name) for job in jobs] if copy_images else []
    return [f"{writer.directory.name}/{name}" for name in names if name]


def _check_dependent_files(writer: PredictionWriter, output_directory: Path) -> None:
    names = [path.relative_to(output_directory).as_posix() for path in writer.list_dependent_files()]
    if names and (path := find_foreign_file(output_directory, names)):
        raise InputError(f"{path}: is for other classes than this model's; move it, or use another output directory")


def _write_annotation(
    outputs: OutputManifest, writer: PredictionWriter, prediction: ImagePrediction, copy_images: bool
) -> None:
    image_path = prediction.path
    if copy_images:
        copy_name = writer.get_copy_name(prediction.path, prediction.name)
        outputs.write_bytes(f"{writer.directory.name}/{copy_name}", image_path.read_bytes())
        image_path = writer.directory / copy_name
    if name := writer.get_annotation_name(prediction.name):
        text = writer.format_annotation(prediction, image_path)
        outputs.write_bytes(f"{writer.directory.name}/{name}", text.encode())


def _log_output_names(jobs: Sequence[_ImageJob], writers: Sequence[PredictionWriter]) -> None:
    """Name the outputs whose source cannot be told from their name."""
    for job in jobs:
        if job.name.name != job.path.name:
            logger.warning(f"{job.path} shares its stem with another image, so its files are named {job.name.stem}.")
    for writer in writers:
        for name, file in writer.results_files.items() if isinstance(writer, CocoWriter) else ():
            logger.info(f"{writer.directory / name} has the IDs of {file.path}.")


def predict_images(
    predictor: Predictor,
    images: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    *,
    formats: Sequence[str] = ("coco",),
    beside: Predictor | None = None,
    draw_size: int = DEFAULT_DRAW_SIZE_PX,
    copy_images: bool = False,
    annotations: str | Path | None = None,
    size_mismatch: str | None = None,
) -> PredictionResults:
    """Detect objects in image files, and write drawings to drawn/ and annotations to a directory for each format.

    Earlier output in those directories is replaced, unless any of it was edited. Other files there are left alone.

    Args:
        predictor: The model, from ``load_predictor``.
        images: Image files, and directories to search recursively.
        output_directory: The parent of the directories that are written.
        formats: Any of ``coco``, ``yolo`` and ``labelme``.
        beside: A second model, whose boxes are drawn to the right of the first's and are not saved as annotations.
        draw_size: The maximum long side of a drawing in pixels. 0 disables drawing.
        copy_images: Also copy the images into each format's directory, which makes it a dataset for ``--data``.
        annotations: The COCO file whose IDs and names ``coco`` keeps. By default, those found near the images.
        size_mismatch: ``keep`` if the image sizes in that file are wrong, and its boxes do not show it.

    Raises:
        InputError: An argument is invalid, or edited or foreign files would be overwritten.
    """
    formats = [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))
    if unknown_formats := set(formats) - set(FORMATS):
        raise InputError(f"formats must be among {list(FORMATS)}, got {sorted(unknown_formats)}")
    if size_mismatch not in (None, "rescale", "keep"):
        raise InputError(f"size_mismatch must be 'rescale' or 'keep', got {size_mismatch!r}")
    if draw_size < 0 or (beside and not draw_size):
        raise InputError(f"--draw-size must not be negative, nor 0 with --beside, got {draw_size}")
    if annotations and "coco" not in formats:
        raise InputError(f"--annotations applies to --format coco, got {' '.join(formats)}")
    output_directory = Path(output_directory)
    inputs = [Path(images)] if isinstance(images, str | Path) else [Path(image) for image in images]
    excluded_directories = [(output_directory / name).resolve() for name in (DRAWING_DIRECTORY, *FORMATS)]
    jobs = _list_images(inputs, excluded_directories)
    image_paths, coco_entries = [job.path for job in jobs], {}
    if annotations:
        coco_entries = read_coco_entries(Path(annotations), image_paths, size_mismatch)
    elif "coco" in formats:
        coco_entries = find_coco_entries(inputs, image_paths, excluded_directories, size_mismatch)
    predictors = [predictor, beside] if beside else [predictor]
    writers = _build_writers(formats, output_directory, predictor, jobs, coco_entries)
    # JPEG decoding reduces by powers of 2, so a drawing may be up to a quarter smaller than draw_size.
    decode_size = max(0.75 * draw_size, *(model.decode_size_px for model in predictors))

    def decode_file(job: _ImageJob) -> _ImageJob:
        if not job.error_reason:
            try:
                job.image, job.size_wh = decode_image(job.path, decode_size)
            except UnreadableImageError as error:
                job.error_reason = error.reason
        return job

    def detect_objects(job: _ImageJob) -> _ImageJob:
        if job.image is not None:
            try:
                job.detections = [
                    model.predict_decoded(LazyImage(job.image, job.size_wh, job.path)) for model in predictors
                ]
            except UnreadableImageError as error:  # from a second decode, for more detail
                job.image, job.error_reason = None, error.reason
        return job

    def write_files(job: _ImageJob) -> ImagePrediction | None:
        image, job.image = job.image, None
        if image is None:
            return None
        prediction = ImagePrediction(job.path, job.name, job.size_wh, job.detections[0])
        if draw_size:
            drawing = _draw_image(image, job, predictors, draw_size)
            outputs.write_bytes(_get_drawing_name(job), encode_image(drawing, ".jpg"))
        for writer in writers:
            _write_annotation(outputs, writer, prediction, copy_images)
        return prediction

    names = [_get_drawing_name(job) for job in jobs] if draw_size else []
    for writer in writers:
        _check_dependent_files(writer, output_directory)
        names += _list_annotation_names(writer, jobs, copy_images)
    subdirectories = [*formats, DRAWING_DIRECTORY] if draw_size else formats
    with write_outputs(output_directory, names, clear=subdirectories) as outputs:
        io_workers = min(get_cpu_count(), MAX_IO_WORKERS)
        decoded = map_in_order(decode_file, jobs, io_workers)
        detected = map_in_order(detect_objects, decoded, min(model.concurrency for model in predictors))
        written = map_in_order(write_files, detected, io_workers)
        progress = tqdm(written, "Predicting", len(jobs), leave=False, unit="image", disable=None)
        predictions = [prediction for prediction in progress if prediction]
        for writer in writers:
            for name, text in writer.format_dataset_files(predictions).items():
                outputs.write_bytes(f"{writer.directory.name}/{name}", text.encode())
    _log_output_names(jobs, writers)
    return PredictionResults(predictions, {job.path: job.error_reason for job in jobs if job.error_reason})

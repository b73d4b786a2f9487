"""The time and the accuracy of each mode and of SAHI on wide shots, real or composed from close-ups."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from insulator_inspect.inference.model_info import ModelInfo
from insulator_inspect.inference.onnx_detector import OnnxDetector
from insulator_inspect.io.images import read_image
from insulator_inspect.store.opening import read_store
from insulator_inspect.structures.results import InspectionResult
from insulator_plugin.datasets.annotations.structures import ImageAnnotation
from insulator_plugin.evaluation.conversion import convert_inspection_result
from insulator_plugin.evaluation.matching import compute_map, match_detections
from insulator_plugin.export.calibration import DEFECT_IOU

from .inspection import run_inspect, write_flight
from .processes import run_peer

CELL_PX, COLUMNS, ROWS = 640, 6, 4
IMAGES_PER_SHOT = 4
PRECISIONS = (50, 70, 90)


def _read_scaled(record: ImageAnnotation) -> tuple[np.ndarray, np.ndarray]:
    xyxy = np.reshape([box.xyxy for box in record.boxes], (-1, 4)) * CELL_PX / max(record.size_wh)
    return read_image(record.path, CELL_PX)[0], xyxy


def _build_background(images: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Mirror the largest box-free strip of the images over the whole shot."""
    strips = [np.full((1, 1, 3), 114, np.uint8)]
    for image, xyxy in images:
        strips += [image[:, : int(xyxy[:, 0].min(initial=CELL_PX))], image[:, int(xyxy[:, 2].max(initial=0)) :]]
    strip = max(strips, key=np.size)
    return cv2.copyMakeBorder(
        strip, 0, ROWS * CELL_PX - strip.shape[0], 0, COLUMNS * CELL_PX - strip.shape[1], cv2.BORDER_REFLECT
    )


def compose_wide_shots(records: Sequence[ImageAnnotation], output_directory: Path) -> list[ImageAnnotation]:
    """Write 3840 x 2560 shots, each with four of ``records`` at 640 px, which is a sixth of their usual scale."""
    rng, shots = np.random.default_rng(0), []
    shuffled = [records[index] for index in rng.permutation(len(records))]
    output_directory.mkdir(parents=True)
    for number, shot_records in enumerate(batched(shuffled, IMAGES_PER_SHOT, strict=False)):
        images = [_read_scaled(record) for record in shot_records]
        canvas, shot = (
            _build_background(images),
            ImageAnnotation(output_directory / f"{number:05}.jpg", (COLUMNS * CELL_PX, ROWS * CELL_PX)),
        )
        cells, shift = rng.permutation((COLUMNS - 1) * (ROWS - 1)), rng.integers(CELL_PX, size=2)
        for record, (image, xyxy), cell in zip(shot_records, images, cells, strict=False):
            x, y = np.multiply(divmod(cell, ROWS - 1), CELL_PX) + shift
            canvas[y : y + image.shape[0], x : x + image.shape[1]] = image
            shifted_xyxy = (xyxy + np.tile((x, y), 2)).tolist()
            shot.boxes += [
                box._replace(xyxy=tuple(coordinates))
                for box, coordinates in zip(record.boxes, shifted_xyxy, strict=True)
            ]
        cv2.imencode(".jpg", canvas, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tofile(shot.path)
        shots.append(shot)
    return shots


def _compute_metrics(
    shots: Sequence[ImageAnnotation], image_results: Sequence[InspectionResult], info: ModelInfo
) -> dict[str, Any]:
    """Return mAP50, and the defects found at ``DEFECT_IOU``: in all, and at best for each of ``PRECISIONS``."""
    samples = [
        convert_inspection_result(shot, result, info.classes) for shot, result in zip(shots, image_results, strict=True)
    ]
    loose_matches = match_detections(samples, len(info.classes), DEFECT_IOU)
    defects = [loose_matches[label] for label in info.get_labels_with_role("defect")]
    order = np.argsort(-np.concatenate([class_matches.scores for class_matches in defects]), kind="stable")
    true_positive_counts = np.cumsum(
        np.concatenate([class_matches.is_true_positive[0] for class_matches in defects])[order]
    )
    precision = 100 * true_positive_counts / np.arange(1, len(true_positive_counts) + 1)
    counts = {
        f"found at {min_precision}%": int(true_positive_counts[precision >= min_precision].max(initial=0))
        for min_precision in PRECISIONS
    }
    return {
        "mAP50": compute_map(match_detections(samples, len(info.classes))),
        "defects": int(sum(class_matches.gt_counts.sum() for class_matches in defects)),
        "found": int(true_positive_counts.max(initial=0)),
        **counts,
    }


def compare_modes(
    shots: Sequence[ImageAnnotation], model: Path, peer_python: Path | None, temp_directory: Path
) -> dict[str, dict[str, Any]]:
    """Return the time and the accuracy of each mode and of SAHI, all with a minimum score of 0.1."""
    flight = write_flight([shot.path for shot in shots], len(shots), temp_directory)
    info, rows = OnnxDetector(model).info, {}
    for options in (["--fast"], [], ["--tiles"]):
        usage, report_directory = run_inspect(flight, model, temp_directory, "--min-score", 0.1, *options)
        with read_store(report_directory) as store:
            metrics = _compute_metrics(shots, list(store.iterate_images()), info)
        rows[" ".join(["insulator-inspect", *options])] = dict(shots=len(shots), seconds=usage["seconds"], **metrics)
    if peer_python:
        peer = run_peer(peer_python, temp_directory, "measure_sahi", model.resolve(), flight)
        metrics = _compute_metrics(shots, peer["results"], info)
        rows[f"SAHI {peer['version']}"] = dict(shots=len(shots), seconds=peer["seconds"], **metrics)
    return rows

"""What ``insulator learn`` gains on a flight and loses on other data, with labels in place of a reviewer."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from insulator_inspect import Inspector
from insulator_inspect.inference.model_info import BUNDLED_MODEL
from insulator_inspect.inference.onnx_detector import MIN_SCORE
from insulator_inspect.review.operations import OperationRequest, perform_operation
from insulator_inspect.review.session import ReviewSession
from insulator_inspect.store.opening import open_store
from insulator_inspect.structures.roles import infer_role
from insulator_inspect.utils.files import write_text_atomically
from insulator_plugin.datasets.annotations.structures import BoxAnnotation, ImageAnnotation
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.evaluation.defect_matching import match_defects

from .processes import measure_command


def _list_defects(record: ImageAnnotation) -> list[BoxAnnotation]:
    return [box for box in record.boxes if infer_role(box.label) == "defect"]


def _match_boxes(boxes: Sequence[Any], record: ImageAnnotation) -> np.ndarray:
    """Return ``match_defects`` for the defect boxes of a result, which are in descending score order."""
    gt_xyxy = np.reshape([box.xyxy for box in _list_defects(record)], (-1, 4))
    return match_defects(np.reshape([box["xyxy"] for box in boxes], (-1, 4)), gt_xyxy)


def review_from_labels(report_directory: Path, records: Sequence[ImageAnnotation]) -> None:
    """Confirm the labeled defects, dismiss the other detections, draw the missed ones, and mark each image."""
    with open_store(report_directory) as store:
        session = ReviewSession(store, "labels")
    image_keys = {Path(result["path"]).name: key for key, result in session.register.boxes.images.items()}

    def apply_operation(image_key: str, **fields: Any) -> None:
        request = dict(client_id="labels", revision=session.revision, operation=dict(fields, image_key=image_key))
        perform_operation(session, OperationRequest.model_validate(request))

    for record in records:
        key, defects = image_keys[record.path.name], _list_defects(record)
        boxes = [box for box in session.register.boxes.list_boxes(key) if box["role"] == "defect"]
        boxes.sort(key=lambda box: -(box["score"] or 0))
        gt_indices = _match_boxes(boxes, record)
        for box, index in zip(boxes, gt_indices, strict=True):
            decision = dict(state="dismissed") if index < 0 else dict(state="confirmed", label=defects[index].label)
            apply_operation(key, type="decide", box_id=box["id"], **decision)
        for index in np.setdiff1d(range(len(defects)), gt_indices).astype(int):
            apply_operation(key, type="draw", label=defects[index].label, xyxy=defects[index].xyxy)
        apply_operation(key, type="mark", is_fully_checked=True)


def _copy_images(records: Sequence[ImageAnnotation], directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for record in records:
        shutil.copyfile(record.path, directory / record.path.name)
    return directory


def write_reviewed_report(records: Sequence[ImageAnnotation], directory: Path) -> Path:
    """Inspect ``records`` with the bundled model and review them, unless that was done. Return the report."""
    report_directory, marker = directory / "report", directory / "reviewed"
    if not marker.exists():
        shutil.rmtree(report_directory, ignore_errors=True)
        measure_command("insulator_inspect", _copy_images(records, directory / "images"), "--out", report_directory)
        review_from_labels(report_directory, records)
        marker.touch()
    return report_directory


def score_results(results: Iterable[Any], records: Sequence[ImageAnnotation]) -> dict[str, float]:
    """Return the counts of true and false defect boxes in inspection results, and their all-point AP in percent."""
    boxes_by_name = {Path(result["path"]).name: result["boxes"] for result in results}
    outcomes: list[tuple[float, bool]] = []
    for record in records:
        boxes = [box for box in boxes_by_name[record.path.name] if box["role"] == "defect"]
        boxes.sort(key=lambda box: -box["score"])
        outcomes += zip((box["score"] for box in boxes), _match_boxes(boxes, record) >= 0, strict=True)
    ranks = np.flatnonzero([is_match for _, is_match in sorted(outcomes, key=lambda outcome: -outcome[0])]) + 1
    precisions = np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])
    defect_count = sum(len(_list_defects(record)) for record in records)
    ap = 100 * float(precisions.sum()) / max(defect_count, 1)
    return dict(defects=defect_count, found=len(ranks), false=len(outcomes) - len(ranks), ap=ap)


def _score_model(model_path: Path, records: Sequence[ImageAnnotation], directory: Path) -> dict[str, float]:
    """Count the boxes of a report at the default thresholds, and take the AP from all boxes. Both are kept as files."""
    paths, report_directory = [record.path for record in records], directory / "report"
    if not (directory / "all_boxes.jsonl").exists():
        measure_command("insulator_inspect", *paths, "--out", report_directory, "--model", model_path)
        results = Inspector(model_path, min_score=MIN_SCORE).inspect_many(paths)
        with write_text_atomically(directory / "all_boxes.jsonl") as file:
            file.writelines(f"{json.dumps({**r, 'path': path.name})}\n" for r, path in zip(results, paths, strict=True))
    default, unfiltered = (
        score_results(map(json.loads, path.read_bytes().splitlines()), records)
        for path in (report_directory / "detections.jsonl", directory / "all_boxes.jsonl")
    )
    return default | dict(ap=unfiltered["ap"])


def _learn_model(report_directory: Path, minutes: float, seed: int, directory: Path) -> tuple[Path, int]:
    """Run or resume ``insulator learn``, unless its model exists. Return that file and the number of training crops."""
    model_path, run_directory = directory / "model.onnx", directory / "run"
    if not model_path.exists():
        options = ["--minutes", minutes, "--seed", seed, "--work-dir", run_directory, "--resume"]
        measure_command("insulator_plugin", "learn", report_directory, "--out", model_path, *options)
    return model_path, read_checkpoint(run_directory / "best.pth")["meta"]["images_seen"]


def measure_learning(
    reviewed: Sequence[ImageAnnotation],
    test_sets: Mapping[str, Sequence[ImageAnnotation]],
    minutes: float,
    seeds: Sequence[int],
    directory: Path,
) -> list[dict[str, Any]]:
    """Return a row for each test set of the bundled model and of each seed's. What ``directory`` has is reused."""
    report_directory, rows = write_reviewed_report(reviewed, directory), []
    for seed in (None, *seeds):
        model_directory = directory / ("bundled" if seed is None else f"seed{seed}-{minutes:g}min")
        model_path, crop_count = (
            (BUNDLED_MODEL, 0) if seed is None else _learn_model(report_directory, minutes, seed, model_directory)
        )
        for name, records in test_sets.items():
            scores = _score_model(model_path, records, model_directory / name)
            rows.append(dict(test_set=name, seed=seed, crops=crop_count, **scores))
    return rows

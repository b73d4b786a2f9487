"""Applies the decisions about one image to its detections, which may come from a later model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from ..geometry.assignment import assign_greedily
from ..inference.postprocessing import assign_defects_to_insulators
from ..structures.box_ops import compute_iou
from ..structures.defects import Annotation
from ..structures.detections import Detections
from ..structures.flagging import derive_status, is_detection_counted
from ..structures.results import BoxResult, InspectionResult, ReviewedBox, Status

MIN_MATCH_IOU = 0.3  # models draw a small defect quite differently
MIN_DISMISSED_MATCH_IOU = 0.5  # stricter, because a wrong match would hide a detection


def compute_box_ids(detections: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return an ID for each detection, which is unique within the image and depends on its class and coordinates."""
    seed_counts: dict[str, int] = {}
    box_ids = []
    for detection in detections:
        seed = f"{detection['label']} {detection['xyxy']}"
        seed_counts[seed] = seed_counts.get(seed, -1) + 1
        box_ids.append(xxhash.xxh3_64_hexdigest(seed.encode(), seed_counts[seed]))
    return box_ids


def hash_detections(result: InspectionResult) -> str:
    """Return a hash that changes if another inspection gives the image other boxes."""
    return xxhash.xxh3_64_hexdigest(" ".join(compute_box_ids(result["boxes"])).encode())


def _compute_affinities(annotation: Annotation, detections: Sequence[BoxResult]) -> np.ndarray:
    """Return a positive value for each detection that shows the same object as ``annotation``."""
    original: Mapping[str, Any] = annotation["detection"] or annotation
    detected_xyxy = np.array([detection["xyxy"] for detection in detections])
    ious = compute_iou(np.array([annotation["xyxy"], original["xyxy"]]), detected_xyxy).max(0)
    if annotation["state"] == "dismissed":
        has_same_label = np.array([detection["label"] == original["label"] for detection in detections])
        return ious * (has_same_label & (ious >= MIN_DISMISSED_MATCH_IOU))
    is_compatible = np.array(
        [detection["role"] == annotation["role"] or detection["label"] == original["label"] for detection in detections]
    )
    # The offset lets a confirmed box take a detection before a dismissed duplicate of it does.
    return (1 + ious) * (is_compatible & (ious >= MIN_MATCH_IOU))


def _match_annotations(
    result: InspectionResult, box_ids: list[str], annotations: Mapping[str, Annotation]
) -> dict[int, str]:
    """Return the ID of the annotation that applies to each index of ``result["boxes"]``."""
    matches = {index: box_id for index, box_id in enumerate(box_ids) if box_id in annotations}
    if len(matches) in (len(annotations), len(box_ids)):
        return matches
    annotation_ids = sorted(annotations.keys() - set(box_ids))
    detections, detections_hash = result["boxes"], hash_detections(result)
    affinities = np.zeros((len(detections), len(annotation_ids)))
    for column, annotation in enumerate(annotations[box_id] for box_id in annotation_ids):
        # Among the detections that the reviewer saw, a box that was drawn next to one must not absorb it.
        if annotation["detections_hash"] != detections_hash:
            affinities[:, column] = _compute_affinities(annotation, detections)
        elif annotation["detection"]:
            affinities[np.equal(box_ids, compute_box_ids([annotation["detection"]])[0]), column] = 3
    affinities[list(matches)] = 0
    return matches | {row: annotation_ids[column] for row, column in assign_greedily(affinities).items()}


def _create_box(box_id: str, index: int | None, result: InspectionResult, annotation: Annotation | None) -> ReviewedBox:
    detection = None if index is None else result["boxes"][index]
    source: Mapping[str, Any] = annotation or detection or {}
    scored_detection = detection or source["detection"]
    box = ReviewedBox(
        id=box_id,
        label=source["label"],
        role=source["role"],
        xyxy=source["xyxy"],
        score=scored_detection["score"] if scored_detection else None,
        state=source.get("state", "unreviewed"),
        is_propagated=source.get("is_propagated", False) and source["state"] != "unreviewed",
        box_index=index,
        number=source.get("number") or 0,
    )
    if box["role"] == "defect":
        box["defect_id"] = source.get("defect_id", "")
        if detection and "crop" in detection and detection["xyxy"] == box["xyxy"]:
            box["crop"], box["crop_xyxy"] = detection["crop"], detection["crop_xyxy"]
    return box


def _convert_to_detections(boxes: Sequence[ReviewedBox]) -> Detections:
    xyxy = np.reshape([box["xyxy"] for box in boxes], (-1, 4)).astype(float)
    return Detections(xyxy, np.ones(len(boxes)), np.zeros(len(boxes), int))


def _number_boxes(boxes: list[ReviewedBox]) -> None:
    """Number the boxes of each role from 1. A decided box keeps its number, which a work order may have printed."""
    used_numbers, last_numbers = set[tuple[str | None, int]](), dict[str | None, int]()
    for box in (box for box in boxes if box["number"]):
        if (box["role"], box["number"]) in used_numbers:
            box["number"] = 0
        used_numbers.add((box["role"], box["number"]))
    for box in boxes:
        while not box["number"]:
            number = last_numbers[box["role"]] = last_numbers.get(box["role"], 0) + 1
            box["number"] = 0 if (box["role"], number) in used_numbers else number


def _find_insulator_number(box: ReviewedBox, insulators: Sequence[ReviewedBox]) -> int | None:
    if not insulators:
        return None
    [index] = assign_defects_to_insulators(_convert_to_detections([box]), _convert_to_detections(insulators))
    return None if index is None else insulators[index]["number"]


def _link_insulators(boxes: list[ReviewedBox], result: InspectionResult, has_insulator_class: bool) -> None:
    """Give each defect the number of its insulator. A confirmed defect prefers a confirmed insulator to a new one."""
    insulators = [box for box in boxes if box["role"] == "insulator" and box["state"] != "dismissed"]
    confirmed_insulators = [box for box in insulators if box["state"] == "confirmed"]
    insulators_by_index = {box["box_index"]: box for box in insulators if box["box_index"] is not None}
    for box in (box for box in boxes if box["role"] == "defect"):
        detection: Mapping[str, Any] = {} if box["box_index"] is None else result["boxes"][box["box_index"]]
        insulator = insulators_by_index.get(detection.get("insulator", -1))
        number = insulator["number"] if insulator else None
        if box["state"] == "confirmed":
            if not insulator or detection["xyxy"] != box["xyxy"]:
                number = _find_insulator_number(box, insulators)
            if not insulator or insulator["state"] != "confirmed":
                number = _find_insulator_number(box, confirmed_insulators) or number
        box["insulator_number"] = number
        box["is_counted"] = box["state"] == "confirmed"
        if box["state"] == "unreviewed" and box["box_index"] is not None:
            box["is_counted"] = is_detection_counted(result["boxes"][box["box_index"]], has_insulator_class)


def resolve_status(
    result: InspectionResult, boxes: list[ReviewedBox], is_fully_checked: bool, has_insulator_class: bool
) -> Status:
    """Return an image's status after the review."""
    model_status = result["status"]
    defects = [box for box in boxes if box["role"] == "defect"]
    if any(box["state"] == "confirmed" for box in defects):
        return "defect"
    if not is_fully_checked and all(box["state"] == "unreviewed" for box in boxes):
        return model_status
    if model_status not in ("defect", "no_defect_found") and not is_fully_checked:
        return model_status
    is_undecided = bool(defects) and all(box["state"] == "unreviewed" for box in defects)
    has_insulator = any(box["role"] == "insulator" and box["state"] != "dismissed" for box in boxes)
    return derive_status(
        is_flagged=model_status == "defect" and (is_undecided or any(box["is_counted"] for box in defects)),
        is_too_small=result.get("is_too_small", False) and not is_fully_checked,
        is_insulator_missing=has_insulator_class and not has_insulator,
    )


def resolve_boxes(
    result: InspectionResult, annotations: Mapping[str, Annotation], has_insulator_class: bool
) -> list[ReviewedBox]:
    """Return an image's detections with ``annotations`` applied, and then the boxes that only the reviewer has.

    An annotation applies to the detection that it was made on or, after another inspection, to the one that overlaps
    it most. The ``defect_id`` of a defect box without an annotation is left empty.
    """
    box_ids = compute_box_ids(result["boxes"])
    matches = _match_annotations(result, box_ids, annotations)
    indices: dict[str, int | None] = {matches.get(index, box_id): index for index, box_id in enumerate(box_ids)}
    indices |= {box_id: None for box_id in annotations if box_id not in indices}
    boxes = [_create_box(box_id, index, result, annotations.get(box_id)) for box_id, index in indices.items()]
    _number_boxes(boxes)
    _link_insulators(boxes, result, has_insulator_class)
    return boxes

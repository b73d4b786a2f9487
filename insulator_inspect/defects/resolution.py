"""Applies the reviewer's decisions to the model's detections, which may come from a later model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from ..inference.postprocessing import assign_defects_to_insulators
from ..structures.box_ops import compute_iou
from ..structures.detections import Detections
from ..structures.flagging import derive_status, is_detection_counted
from ..structures.results import BoxResult, ImageReview, InspectionResult, ReviewedBox, Status
from .assignment import assign_greedily
from .decisions import Annotation, Decisions, create_defect_id, get_image_key

MIN_MATCH_IOU = 0.3  # models draw a small defect quite differently
MIN_DISMISSED_MATCH_IOU = 0.5  # stricter, because a wrong match would hide a detection


def compute_box_ids(detections: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return an ID for each detection, which is unique within the image and depends on its class and coordinates."""
    seeds = Counter[str]()
    box_ids = []
    for detection in detections:
        seed = f"{detection['label']} {detection['xyxy']}"
        box_ids.append(xxhash.xxh3_64_hexdigest(seed.encode(), seeds[seed]))
        seeds[seed] += 1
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
    if not annotations or not box_ids:
        return {}
    detections, detections_hash = result["boxes"], hash_detections(result)
    affinities = np.zeros((len(detections), len(annotations)))
    for column, (box_id, annotation) in enumerate(annotations.items()):
        # Among the detections that the reviewer saw, a box that was drawn next to one must not absorb it.
        if annotation["detections_hash"] != detections_hash:
            affinities[:, column] = _compute_affinities(annotation, detections)
        elif annotation["detection"]:
            affinities[np.equal(box_ids, compute_box_ids([annotation["detection"]])[0]), column] = 3
        affinities[np.equal(box_ids, box_id), column] = 4
    annotation_ids = list(annotations)
    return {row: annotation_ids[column] for row, column in assign_greedily(affinities).items()}


def _create_box(box_id: str, detection: BoxResult | None, annotation: Annotation | None) -> ReviewedBox:
    source: Mapping[str, Any] = annotation or detection or {}
    scored_detection = detection or source["detection"]
    box = ReviewedBox(
        id=box_id,
        label=source["label"],
        role=source["role"],
        xyxy=source["xyxy"],
        score=scored_detection["score"] if scored_detection else None,
        state=source.get("state", "unreviewed"),
        is_propagated=source.get("is_propagated", False),
        box_index=None,
        number=0,
    )
    if box["role"] == "defect":
        box["defect_id"] = source.get("defect_id", "")
        if detection and "crop" in detection and detection["xyxy"] == box["xyxy"]:
            box["crop"], box["crop_xyxy"] = detection["crop"], detection["crop_xyxy"]
    return box


def _convert_to_detections(boxes: Sequence[ReviewedBox]) -> Detections:
    xyxy = np.reshape([box["xyxy"] for box in boxes], (-1, 4)).astype(float)
    return Detections(xyxy, np.ones(len(boxes)), np.zeros(len(boxes), int))


def _link_insulators(boxes: list[ReviewedBox], result: InspectionResult, has_insulator_class: bool) -> None:
    """Number the boxes of each role from 1, and give each defect the number of its insulator."""
    counts: dict[str | None, int] = {}
    for box in boxes:
        box["number"] = counts[box["role"]] = counts.get(box["role"], 0) + 1
    insulators = [box for box in boxes if box["role"] == "insulator" and box["state"] != "dismissed"]
    numbers = {insulator["box_index"]: insulator["number"] for insulator in insulators}
    for box in (box for box in boxes if box["role"] == "defect"):
        detection: Mapping[str, Any] = {} if box["box_index"] is None else result["boxes"][box["box_index"]]
        insulator_index = detection.get("insulator")
        number = None if insulator_index is None else numbers.get(insulator_index)
        if box["state"] == "confirmed" and (number is None or detection["xyxy"] != box["xyxy"]):
            [index] = assign_defects_to_insulators(_convert_to_detections([box]), _convert_to_detections(insulators))
            number = None if index is None else insulators[index]["number"]
        box["insulator_number"] = number
        box["is_counted"] = box["state"] == "confirmed"
        if box["state"] == "unreviewed" and box["box_index"] is not None:
            box["is_counted"] = is_detection_counted(result["boxes"][box["box_index"]], has_insulator_class)


def _resolve_status(
    result: InspectionResult, boxes: list[ReviewedBox], is_fully_checked: bool, has_insulator_class: bool
) -> Status:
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


def _resolve_image(result: InspectionResult, decisions: Decisions, has_insulator_class: bool) -> ImageReview:
    if "preview" not in result:
        return ImageReview(status=result["status"], is_fully_checked=False, has_decisions=False, boxes=[])
    image_key = get_image_key(result)
    annotations, box_ids = decisions.get_annotations(image_key), compute_box_ids(result["boxes"])
    matches = _match_annotations(result, box_ids, annotations)
    boxes = []
    for index, detection in enumerate(result["boxes"]):
        box_id = matches.get(index, box_ids[index])
        boxes.append(_create_box(box_id, detection, annotations.get(box_id)) | {"box_index": index})
    matched_ids = set(matches.values())
    boxes += [_create_box(box_id, None, value) for box_id, value in annotations.items() if box_id not in matched_ids]
    _link_insulators(boxes, result, has_insulator_class)
    is_fully_checked = bool(decisions.get_value("fully_checked", image_key))
    status = _resolve_status(result, boxes, is_fully_checked, has_insulator_class)
    has_decisions = is_fully_checked or bool(annotations)
    return ImageReview(status=status, is_fully_checked=is_fully_checked, has_decisions=has_decisions, boxes=boxes)


def _get_track(result: InspectionResult, box: ReviewedBox) -> int | None:
    return result["tracks"][box["box_index"]] if "tracks" in result and box["box_index"] is not None else None


def _assign_defect_ids(results: Sequence[InspectionResult]) -> None:
    """Give each defect box that has no stored ID that of its track, or else one derived from the box."""
    defects_by_image = [[box for box in result["review"]["boxes"] if box["role"] == "defect"] for result in results]
    track_ids: dict[int, str] = {}
    for result, defects in zip(results, defects_by_image, strict=True):
        for box in defects:
            if box["defect_id"] and (track := _get_track(result, box)) is not None:
                track_ids.setdefault(track, box["defect_id"])
    for result, defects in zip(results, defects_by_image, strict=True):
        used_ids = {box["defect_id"] for box in defects}
        for box in (box for box in defects if not box["defect_id"]):
            seed, track = f"{get_image_key(result)} {box['id']}", _get_track(result, box)
            defect_id = create_defect_id(seed)
            if track is not None:
                defect_id = track_ids.setdefault(track, defect_id)
            while defect_id in used_ids:
                defect_id = create_defect_id(f"{seed} {defect_id}")
            box["defect_id"] = defect_id
            used_ids.add(defect_id)


def apply_decisions(results: Sequence[InspectionResult], decisions: Decisions, roles: Mapping[str, str]) -> None:
    """Set the ``review`` entry of each result of one file. docs/formats.md describes it.

    An annotation applies to the detection that it was made on or, after another inspection, to the one that overlaps
    it most. One that matches no detection remains as a box of its own.

    Args:
        results: The result of an image, or the results of a video in time order, with their ``tracks``.
        decisions: The report's decisions.
        roles: The role of each of the model's classes.
    """
    has_insulator_class = "insulator" in roles.values()
    for result in results:
        result["review"] = _resolve_image(result, decisions, has_insulator_class)
    _assign_defect_ids(results)

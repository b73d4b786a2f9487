"""COCO JSON. Categories are taken by name, so their ids and order matter only to results."""

from itertools import chain
from pathlib import Path
from typing import Any

from pycocotools import mask

from ..coco_ids import Category, CocoEntry, CocoFile, CocoId
from ..structures import BoxAnnotation, ValidationIssue
from .raw_annotation import (
    PARSE_ERRORS,
    RawAnnotation,
    compute_bounding_box,
    enclose_rotated_box,
    parse_declared_size,
    parse_numbers,
)


def _is_detection_file(content: Any) -> bool:
    """Caption, panoptic and image_info files list the same images, but do not say which objects are in them."""
    if not (isinstance(content, dict) and "images" in content and "annotations" in content):
        return False
    if not (annotations := content["annotations"]):
        return "categories" in content
    return not all("bbox" not in entry and ("caption" in entry or "segments_info" in entry) for entry in annotations)


def _is_crowd(annotation: dict) -> bool:
    """CVAT sets ``iscrowd`` on every mask. Its annotations have ``attributes``, which real crowd regions lack."""
    flag = annotation.get("iscrowd")
    if isinstance(attributes := annotation.get("attributes"), dict):
        flag = attributes.get("iscrowd") or attributes.get("is_crowd")
    return str(flag).lower() in ("1", "1.0", "true")


def _unwrap_id(value: Any) -> CocoId:
    """Converters also write the ID 7 as 7.0 and as [7]."""
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int) else str(value)


def _parse_id(value: Any) -> str:
    """Return the key by which an annotation refers to an image or a category, in which 7 and "7" are equal."""
    return str(_unwrap_id(value))


def _parse_box(annotation: dict) -> tuple[float, ...]:
    """Return the xyxy box from ``bbox``, or from ``segmentation`` if ``bbox`` is missing or empty."""
    segmentation = annotation.get("segmentation")
    is_mask = isinstance(segmentation, dict)
    if any(parse_numbers(annotation.get("bbox") or ())) or not segmentation:
        xywh = parse_numbers(annotation["bbox"])
    elif isinstance(segmentation, dict):
        is_compressed = isinstance(segmentation["counts"], str)
        xywh = parse_numbers(mask.toBbox(segmentation if is_compressed else mask.frPyObjects(segmentation, 0, 0)))
    else:
        return compute_bounding_box(chain.from_iterable(segmentation))
    if len(xywh) != 4:
        raise ValueError(f"bbox has {len(xywh)} values, expected x, y, width and height")
    x, y, width, height = xywh
    xyxy = compute_bounding_box((x, y, x + width, y + height))  # a box dragged leftward or upward has a negative side
    attributes = annotation.get("attributes")
    # CVAT exports an ellipse as a mask with its rotation already applied.
    return (
        enclose_rotated_box(xyxy, attributes.get("rotation")) if isinstance(attributes, dict) and not is_mask else xyxy
    )


def read_coco(path: Path, content: Any) -> list[RawAnnotation] | None:
    """Return the annotations of each image in the parsed JSON ``content``, or None if it is not COCO detection data."""
    if not _is_detection_file(content):
        return None
    categories: dict[str, Category] = {
        _parse_id(category["id"]): category | dict(id=_unwrap_id(category["id"]), name=str(category["name"] or ""))
        for category in content["categories"]
    }
    file = CocoFile(path, [_unwrap_id(image["id"]) for image in content["images"]], list(categories.values()))
    raw_annotations: dict[str, RawAnnotation] = {}
    for image in content["images"]:
        size_wh = parse_declared_size(image.get("width"), image.get("height"))
        entry = CocoEntry(file, _unwrap_id(image["id"]), str(image["file_name"]))
        image_annotation = RawAnnotation(path, "coco", entry.file_name.strip(), size_wh, coco_entries=[entry])
        raw_annotations[_parse_id(image["id"])] = image_annotation
    if len(raw_annotations) < len(content["images"]) or len(categories) < len(content["categories"]):
        raise ValueError("two images or two categories share an id")
    for number, annotation in enumerate(content["annotations"] or (), 1):
        if (raw_annotation := raw_annotations.get(_parse_id(annotation["image_id"]))) is None:
            raise ValueError(f"annotation {number} is for image {annotation['image_id']}, which is not listed")
        source = f"{path}, annotation {number}"
        try:
            xyxy = _parse_box(annotation)
            if (category := categories.get(_parse_id(annotation["category_id"]))) is None:
                raise ValueError(f"category {annotation['category_id']} is not listed")
        except PARSE_ERRORS as error:
            raw_annotation.add_parse_error(source, error)
            continue
        name = category["name"]
        file.box_counts[category["id"]] += 1
        if _is_crowd(annotation):
            raw_annotation.crowds.append(BoxAnnotation(name, xyxy, source))
            raw_annotation.issues.append(ValidationIssue("crowd region, ignored in scoring", source))
        else:
            raw_annotation.boxes.append(BoxAnnotation(name, xyxy, source))
    return list(raw_annotations.values())

"""Recognizes annotation formats that are not supported, so that the error names the format and the remedy."""

import re
from typing import Any
from xml.etree.ElementTree import Element

_NUMBER = r"-?\d+(\.\d*)?"
_DOTA_ROW = re.compile(rf"(imagesource|gsd):.*|({_NUMBER}[ ,\t]+){{8}}[^\W\d]\S*([ ,\t]+\d)?")
_KITTI_ROW = re.compile(rf"[^\W\d]\S*(\s+{_NUMBER}){{14,15}}")


class UnsupportedFormatError(ValueError):
    """A label file is in a format that is recognized, but not read."""

    def __init__(self, format_name: str, hint: str = "convert it to COCO, VOC or YOLO") -> None:
        super().__init__(f"{format_name} is not supported; {hint}")


def reject_xml_dialect(root: Element) -> None:
    """Raise ``UnsupportedFormatError`` for CVAT XML."""
    if root.tag == "annotations" and any(child.tag in ("image", "track") for child in root):
        raise UnsupportedFormatError("CVAT XML", "export the task from CVAT as COCO 1.0 or PASCAL VOC 1.1")


def reject_xml_object_dialect(element: Element) -> None:
    """Raise ``UnsupportedFormatError`` for an object of roLabelImg or LabelMe XML."""
    if element.find("robndbox") is not None:
        raise UnsupportedFormatError("roLabelImg XML", "convert it to YOLO OBB rows, which list the four corners")
    if element.find("bndbox") is None and element.find("polygon/pt") is not None:
        raise UnsupportedFormatError("LabelMe XML")


def reject_text_dialect(first_line: str) -> None:
    """Raise ``UnsupportedFormatError`` for DOTA or KITTI text."""
    if _DOTA_ROW.fullmatch(first_line):
        raise UnsupportedFormatError(
            "DOTA text", "convert it to YOLO OBB rows, for example with Ultralytics' convert_dota_to_yolo_obb"
        )
    if _KITTI_ROW.fullmatch(first_line):
        raise UnsupportedFormatError("KITTI text")


def reject_json_dialect(content: Any) -> None:
    """Raise ``UnsupportedFormatError`` for the JSON of other known annotation tools."""
    entry = content[0] if isinstance(content, list) and content else content
    if not isinstance(entry, dict):
        return
    first_value = next(iter(entry.values()), None)
    if {"data", "annotations"} <= entry.keys():
        raise UnsupportedFormatError("Label Studio JSON", "export the project from Label Studio as COCO or YOLO")
    if {"items", "categories"} <= entry.keys():
        raise UnsupportedFormatError("Datumaro JSON")
    if {"objects", "size"} <= entry.keys():
        raise UnsupportedFormatError("Supervisely JSON")
    if {"image", "annotations"} <= entry.keys():
        raise UnsupportedFormatError("CreateML JSON")
    if "_via_img_metadata" in entry or (isinstance(first_value, dict) and "regions" in first_value):
        raise UnsupportedFormatError("VIA JSON")

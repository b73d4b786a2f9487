"""Pascal VOC and LabelImg XML. ``<filename>`` and ``<path>`` are often stale, so the file's own stem pairs it."""

from pathlib import Path
from xml.etree import ElementTree

from ..structures import BoxAnnotation
from .dialects import reject_xml_dialect, reject_xml_object_dialect
from .raw_annotation import (
    RawAnnotation,
    compute_bounding_box,
    enclose_rotated_box,
    match_image_name,
    parse_declared_size,
)


def _get_required_text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise KeyError(path)
    return text


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(path).getroot()
    except (LookupError, ValueError) as error:  # expat supports no multi-byte encoding but UTF-8 and UTF-16
        raise UnicodeError from error
    except ElementTree.ParseError:
        path.read_bytes().decode()  # an undeclared legacy encoding is reported as such, not as a syntax error
        raise
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without any namespace
    return root


def read_voc(path: Path) -> list[RawAnnotation] | None:
    """Return the annotations of an XML file, or None if it is not VOC."""
    root = _parse_xml(path)
    if root.tag != "annotation":
        reject_xml_dialect(root)
        return None
    size_wh = parse_declared_size(root.findtext("size/width"), root.findtext("size/height"))
    raw_annotation = RawAnnotation(path, "voc", match_image_name(path, root.findtext("filename")), size_wh)
    for number, element in enumerate(root.iter("object"), 1):
        source = f"{path}, object {number}"
        try:
            reject_xml_object_dialect(element)
            xyxy = compute_bounding_box(
                _get_required_text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")
            )
            attributes = {
                attribute.findtext("name", "").strip(): attribute.findtext("value", "").strip()
                for attribute in element.iterfind("attributes/attribute")
            }
            xyxy = enclose_rotated_box(xyxy, attributes.get("rotation"))
            raw_annotation.boxes.append(BoxAnnotation(_get_required_text(element, "name"), xyxy, source))
        except (KeyError, ValueError) as error:
            raw_annotation.add_parse_error(source, error)
    return [raw_annotation]

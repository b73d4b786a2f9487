"""Writes an ``AnnotationSet`` as COCO, YOLO or VOC, or for import into CVAT or Label Studio."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image, ImageOps

from insulator_inspect.io.images import decode_image, read_image_header
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import make_unique_stems, write_atomically

from .structures import AnnotationSet, ImageAnnotation

UNSPLIT = "unsplit"
type NamedRecords = dict[str, list[tuple[Path, ImageAnnotation]]]  # by split: each image's new file name and record


def _copy_image(source: Path, target: Path) -> None:
    """Copy a file. An image with an EXIF rotation is saved upright, because not every tool applies the rotation."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if read_image_header(source).orientation == 1:
        shutil.copyfile(source, target)
    else:
        decode_image(source, 1)  # Pillow alone would re-encode a damaged JPEG without an error
        with Image.open(source) as image:
            upright = ImageOps.exif_transpose(image)  # also removes the orientation from the EXIF and the XMP
            metadata = {key: upright.info[key] for key in ("exif", "xmp", "icc_profile") if upright.info.get(key)}
            upright.save(target, "JPEG" if image.format == "MPO" else image.format, quality=98, **metadata)


def _copy_images_flat(splits: NamedRecords, output_directory: Path) -> dict[Path, ImageAnnotation]:
    """Copy the images of all splits to ``images/``, and return their records by file name, in sorted order."""
    records = dict(sorted((item for items in splits.values() for item in items), key=lambda item: item[0]))
    for name, record in records.items():
        _copy_image(record.path, output_directory / "images" / name)
    return records


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _write_xml(path: Path, root: ElementTree.Element) -> None:
    ElementTree.indent(root)
    _write_text(path, ElementTree.tostring(root, encoding="unicode"))


def _build_element(tag: str, content: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    if isinstance(content, dict):
        element.extend(_build_element(*item) for item in content.items())
    else:
        element.text = str(content)
    return element


def _write_data_yaml(splits: NamedRecords, output_directory: Path, **extra_keys: dict) -> None:
    content = {**{split: f"images/{split}" for split in splits if split != UNSPLIT}, **extra_keys}
    _write_text(output_directory / "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False))


def _write_coco(splits: NamedRecords, classes: list[str], output_directory: Path) -> None:
    crowd_labels = {box.label for items in splits.values() for _, record in items for box in record.crowds}
    classes = classes + sorted(crowd_labels - set(classes))
    categories = [dict(id=category_id, name=name) for category_id, name in enumerate(classes, 1)]
    for split, items in splits.items():
        images: list[dict] = []
        annotations: list[dict] = []
        for image_id, (name, record) in enumerate(items, 1):
            _copy_image(record.path, output_directory / "images" / split / name)
            width, height = record.size_wh
            images.append(dict(id=image_id, file_name=f"{split}/{name}", width=width, height=height))
            for index, (label, (x, y, right, bottom), _) in enumerate(record.boxes + record.crowds):
                bbox, is_crowd = [x, y, round(right - x, 3), round(bottom - y, 3)], index >= len(record.boxes)
                ids = dict(id=len(annotations) + 1, image_id=image_id, category_id=classes.index(label) + 1)
                annotations.append(dict(ids, bbox=bbox, area=bbox[2] * bbox[3], iscrowd=int(is_crowd)))
        content = dict(info={}, images=images, annotations=annotations, categories=categories)
        _write_text(output_directory / "annotations" / f"instances_{split}.json", json.dumps(content))
    _write_data_yaml(splits, output_directory)  # COCO has no field for the name of a split


def _write_yolo(splits: NamedRecords, classes: list[str], output_directory: Path) -> None:
    for split, items in splits.items():
        for name, record in items:
            _copy_image(record.path, output_directory / "images" / split / name)
            rows = []
            for box in record.boxes:
                low, high = np.reshape(box.xyxy, (2, 2)) / record.size_wh
                xywh = *(low + high) / 2, *high - low
                rows.append("{} {:.8f} {:.8f} {:.8f} {:.8f}\n".format(classes.index(box.label), *xywh))
            _write_text(output_directory / "labels" / split / f"{name.stem}.txt", "".join(rows))
    _write_data_yaml(splits, output_directory, names=dict(enumerate(classes)))


def _write_voc(splits: NamedRecords, classes: list[str], output_directory: Path) -> None:
    for split, items in splits.items():
        if split != UNSPLIT:
            stems = "".join(f"{name.stem}\n" for name, _ in items)
            _write_text(output_directory / "ImageSets" / "Main" / f"{split}.txt", stems)
        for name, record in items:
            _copy_image(record.path, output_directory / "JPEGImages" / name)
            size = dict(width=record.size_wh[0], height=record.size_wh[1], depth=3)
            root = _build_element("annotation", dict(filename=name, size=size))
            for box in record.boxes:
                corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), (f"{v:.10g}" for v in box.xyxy), strict=True))
                root.append(_build_element("object", dict(name=box.label, difficult=0, bndbox=corners)))
            _write_xml(output_directory / "Annotations" / f"{name.stem}.xml", root)


def _write_cvat(splits: NamedRecords, classes: list[str], output_directory: Path) -> None:
    """Write "CVAT for images 1.1". A zip of the directory can be imported into a project."""
    root = _build_element("annotations", dict(version="1.1"))
    task = ElementTree.SubElement(ElementTree.SubElement(root, "meta"), "task")
    task.extend([_build_element("id", 1), _build_element("mode", "annotation")])
    ElementTree.SubElement(task, "labels").extend(_build_element("label", dict(name=name)) for name in classes)
    for frame_id, (name, record) in enumerate(_copy_images_flat(splits, output_directory).items()):
        width, height = map(str, record.size_wh)
        image = ElementTree.SubElement(root, "image", id=str(frame_id), name=str(name), width=width, height=height)
        for box in record.boxes:
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), (f"{v:.10g}" for v in box.xyxy), strict=True))
            ElementTree.SubElement(image, "box", dict(label=box.label, **corners, occluded="0", z_order="0"))
    _write_xml(output_directory / "annotations.xml", root)


def _write_label_studio(splits: NamedRecords, classes: list[str], output_directory: Path) -> None:
    """Write tasks and their labeling config. A partly checked image is an open task, with its boxes as a prediction."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    labels.extend(ElementTree.Element("Label", value=name) for name in classes)
    _write_xml(output_directory / "label_config.xml", view)
    tasks = []
    for name, record in _copy_images_flat(splits, output_directory).items():
        common = dict(type="rectanglelabels", from_name="label", to_name="image", image_rotation=0)
        common.update(original_width=record.size_wh[0], original_height=record.size_wh[1])
        results = []
        for index, box in enumerate(record.boxes):
            x, y, right, bottom = (100 * np.divide(box.xyxy, record.size_wh * 2)).tolist()
            value = dict(x=x, y=y, width=right - x, height=bottom - y, rotation=0, rectanglelabels=[box.label])
            results.append(dict(common, id=f"box{index}", value=value))
        url = f"/data/local-files/?d=images/{quote(str(name))}"
        key = "predictions" if record.is_partly_checked else "annotations"
        tasks.append({"data": dict(image=url), key: [dict(result=results)]})
    _write_text(output_directory / "tasks.json", json.dumps(tasks))


WRITERS: dict[str, Callable[[NamedRecords, list[str], Path], None]] = {
    "coco": _write_coco,
    "yolo": _write_yolo,
    "voc": _write_voc,
    "cvat": _write_cvat,
    "label-studio": _write_label_studio,
}


def check_empty_directory(output_directory: Path) -> None:
    """Raise ``InputError`` unless ``output_directory`` is absent or empty."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory}: already holds something; give a new or empty directory")


def write_annotations(annotations: AnnotationSet, label_format: str, output_directory: Path) -> dict[Path, str]:
    """Write the images and annotations as a new dataset, atomically.

    Returns:
        Each image's stem there, by its original path. Labels are paired by stem, so repeated stems get a number.
    """
    check_empty_directory(output_directory)
    splits: NamedRecords = {}
    paths = [record.path for record in annotations.records]
    stems = dict(zip(paths, make_unique_stems(paths), strict=True))
    for record in annotations.records:
        for split in sorted(record.splits) or [UNSPLIT]:
            if not split.replace("-", "_").replace(" ", "_").isidentifier():
                raise InputError(f"{annotations.root}: the split name '{split}' cannot be the name of a directory")
            splits.setdefault(split, []).append((Path(stems[record.path] + record.path.suffix), record))
    with write_atomically(output_directory.resolve()) as temp_path:
        WRITERS[label_format](splits, annotations.classes, temp_path)
    return stems

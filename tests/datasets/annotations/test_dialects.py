"""Annotations as labeling tools export them, and data whose meaning is ambiguous. Images are 200 x 100 px."""

import errno
import os
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import build_voc_xml, create_texture, write_files, write_image
from pycocotools import mask

from insulator_inspect.utils.errors import InputError
from insulator_plugin.datasets.annotations.reading import read_annotations

XYXY = (20, 10, 60, 50)
ROW = "0 0.2 0.3 0.2 0.4"
XML = build_voc_xml(("broken", *XYXY))
RLE = dict(size=[100, 200], counts=[2010, *[40, 60] * 39, 40, 14050])
COMPRESSED_RLE = dict(RLE, counts=mask.frPyObjects(RLE, 100, 200)["counts"].decode())
DOTA_ROW = "20 10 60 10 60 50 20 50 broken 0"
CVAT_XML = '<annotations><version>1.1</version><image name="a.jpg"><box label="broken"/></image></annotations>'
ROLABELIMG_XML = "<annotation><object><name>broken</name><robndbox><cx>40</cx></robndbox></object></annotation>"
GBK_XML = build_voc_xml(("破损", *XYXY)).encode("gbk")


def make_coco(file_name="a.jpg", size_wh=(200, 100), **annotation):
    return dict(
        images=[dict(id=0, file_name=file_name, width=size_wh[0], height=size_wh[1])],
        categories=[dict(id=1, name="broken")],
        annotations=[{"image_id": 0, "category_id": 1, "bbox": [20, 10, 40, 40], **annotation}],
    )


def make_labelme(*shapes, **fields):
    """Each shape is (label, group_id, xyxy)."""
    return dict(fields, shapes=[dict(label=n, group_id=g, points=[xyxy[:2], xyxy[2:]]) for n, g, xyxy in shapes])


def read_boxes(root, files, **policy):
    """Return each image's boxes by its relative path. The image a.jpg is added unless ``files`` has an image."""
    images = {} if None in files.values() else {"a.jpg": None}
    annotations = read_annotations(write_files(root, images | files), policy=policy)
    annotations.check_valid()
    return {annotations.get_image_name(record): [box.xyxy for box in record.boxes] for record in annotations.records}


EQUIVALENT_FILES = {
    "cvat mask": {"l.json": make_coco(iscrowd=1, segmentation=RLE, attributes={})},
    "cvat ellipse": {"l.json": make_coco(iscrowd=1, segmentation=RLE, attributes=dict(rotation=30))},
    "mask without bbox": {"l.json": make_coco(bbox=[], segmentation=RLE)},
    "compressed mask with zero bbox": {"l.json": make_coco(bbox=[0, 0, 0, 0], segmentation=COMPRESSED_RLE)},
    "polygons without bbox": {"l.json": make_coco(bbox=None, segmentation=[[20, 10, 30, 20], [50, 40, 60, 50]])},
    "negative sides": {"l.json": make_coco(bbox=[60, 50, -40, -40])},
    "captions": {
        "instances.json": make_coco(),
        "captions.json": dict(images=make_coco()["images"], annotations=[dict(image_id=0, caption="a tower")]),
        "panoptic.json": dict(make_coco(), annotations=[dict(image_id=0, segments_info=[])]),
        "a.txt": "a tower with 2 strings",
    },
    "labelme parts": {
        "a.json": make_labelme(
            ("broken", 0, (20, 10, 30, 20)),
            ("__ignore__", 0, (0, 0, 99, 99)),
            ("_background_", None, (0, 0, 99, 99)),
            ("Broken", 0, (50, 40, 60, 50)),
        )
    },
    "pose": {"a.txt": f"{ROW} .9 .1 .5 .5", "data.yaml": "kpt_shape: [2, 2]\nnames: [broken]"},
    "pose with visibility and confidence": {
        "a.txt": f"{ROW} .2 .2 2 0 0 0 0.9",
        "data.yaml": "kpt_shape:\n- 2\n- 3\nnames: [broken]",
    },
    "opencv yaml": {"a.txt": ROW, "data.yaml": "names: [broken]", "camera.yaml": "%YAML:1.0\nK: !!opencv-matrix"},
    "other yaml": {"a.txt": ROW, "set.yaml": "names: [broken]", "b.yml": b"\xff[", "c.yaml": "train: {epochs: 3}"},
    "dota beside its conversion": {"labels/a.txt": ROW, "labelTxt/a.txt": DOTA_ROW, "classes.txt": "broken"},
    "cvat xml beside voc": {"a.xml": XML, "annotations.xml": CVAT_XML},
    "size off by one": {"a.xml": build_voc_xml(("broken", *XYXY), size=(201, 101))},
}


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_export_gives_same_box_as_clean_file(tmp_path, case):
    assert read_boxes(tmp_path, EQUIVALENT_FILES[case]) == {"a.jpg": [XYXY]}


@pytest.mark.parametrize("seed", range(8))
def test_cvat_rotation_gives_bounds_of_rotated_corners(tmp_path, seed):
    rng = np.random.default_rng(seed)
    (width, height), degrees = rng.uniform(5, 60, 2), rng.uniform(-360, 360)
    corners = cv2.boxPoints(((100, 50), (width, height), degrees))
    expected = {"a.jpg": [pytest.approx([*corners.min(0), *corners.max(0)], abs=0.01)]}
    left, top = 100 - width / 2, 50 - height / 2
    coco = make_coco(bbox=[left, top, width, height], segmentation=[], attributes=dict(rotation=degrees))
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    xml = build_voc_xml(("broken", left, top, left + width, top + height)).replace("<object>", f"<object>{attribute}")
    assert read_boxes(tmp_path / "coco", {"l.json": coco}) == expected
    assert read_boxes(tmp_path / "voc", {"a.xml": xml}) == expected


def test_labelme_groups_need_same_label_and_id(tmp_path):
    keys = [("broken", 1), ("insulator", 1), ("broken", 2), ("broken", None), ("broken", None)]
    shapes = [(*key, (index, 0, 50, 50)) for index, key in enumerate(keys)]
    assert read_boxes(tmp_path, {"a.json": make_labelme(*shapes)}) == {"a.jpg": [shape[2] for shape in shapes]}


@pytest.mark.parametrize("seed", range(5))
def test_polygons_are_not_mistaken_for_poses(tmp_path, seed):
    rng = np.random.default_rng(seed)
    polygons = [rng.uniform(0.2, 0.8, 2) + rng.uniform(-0.2, 0.2, (rng.integers(3, 9), 2)) for _ in range(10)]
    rows = "\n".join(" ".join(map(str, [0, *polygon.ravel()])) for polygon in polygons)
    expected = [pytest.approx(np.ravel([p.min(0), p.max(0)] * np.array([200, 100])), abs=0.001) for p in polygons]
    assert read_boxes(tmp_path, {"a.txt": rows, "classes.txt": "broken"}) == {"a.jpg": expected}


@pytest.mark.parametrize(
    ("image", "files"),
    [
        ("images/a.jpg", {"annotations/masks_train/a.png": None, "annotations/instances_train.json": make_coco()}),
        ("images/a.png", {"annotations/masks/a.png": None, "annotations/instances.json": make_coco("a.png")}),
        ("images/a.png", {"annotations/masks/a.png": None, "annotations/instances.json": make_coco("a.jpg")}),
        ("images/a.jpg", {"train/masks/a.png": None, "train/a.xml": XML}),
        ("images/a.jpg", {"gt_train/a.png": None, "instances_train.json": make_coco()}),
        ("x/a.png", {"y/a.jpg": None, "x/a.xml": build_voc_xml(("broken", *XYXY), extra="<filename>a.jpg</filename>")}),
        ("a.jpg", {"a.png": None, "a.json": make_labelme(("broken", None, XYXY), imagePath="a.jpg")}),
    ],
)
def test_boxes_go_to_image_not_to_mask(tmp_path, image, files):
    assert read_boxes(tmp_path, {image: None, **files}) == {image: [XYXY]}


def test_mask_does_not_replace_deleted_image(tmp_path):
    with pytest.raises(InputError, match="no label could be paired"):
        read_boxes(tmp_path, {"masks/a.png": None, "l.json": make_coco()})


def test_cvat_default_subset_is_no_split(tmp_path):
    lists = {"ImageSets/Main/default.txt": "a", "ImageSets/Main/broken_default.txt": "a  1"}
    annotations = read_annotations(write_files(tmp_path, {"JPEGImages/a.jpg": None, "Annotations/a.xml": XML, **lists}))
    assert (annotations.splits, annotations.issues) == ([], [])


def test_images_annotated_in_different_formats_are_all_read(tmp_path):
    files = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]) | {"a.xml": XML, "b.xml": XML, "c.txt": ROW}
    assert list(read_boxes(tmp_path, files | {"classes.txt": "broken"}).values()) == [[XYXY]] * 3


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": ROLABELIMG_XML}, "roLabelImg XML is not supported; convert"),
        ({"a.txt": DOTA_ROW}, "DOTA text is not supported; convert"),
        ({"a.txt": f"imagesource:GoogleEarth\ngsd:0.1\n{DOTA_ROW}"}, "DOTA text"),
        ({"a.jpg": None, "b.jpg": None, "a.xml": XML, "b.txt": DOTA_ROW}, "DOTA text"),
        ({"a.txt": "broken 0.0 0 0.0 20 10 60 50" + " 0" * 7}, "KITTI text"),
        ({"annotations.xml": CVAT_XML}, "CVAT XML is not supported; export"),
        ({"l.json": '[{"data": {}, "annotations": []}]'}, "Label Studio JSON"),
        ({"a.xml": GBK_XML}, "iconv -f GBK"),
        ({"a.xml": b'<?xml version="1.0" encoding="GBK"?>' + GBK_XML}, "iconv -f GBK"),
        ({"l.json": "[" * 1_000_000}, "l.json: unreadable label file (is nested too deeply)"),
        ({"a.txt": ROW, "data.yaml": "names: " + "[" * 2000}, "data.yaml: is nested too deeply"),
        ({"a.txt": ROW, "data.yaml": "names: [a]\npath: [b]\ntrain: ."}, "path must be one directory"),
        ({"a.txt": "0 .7 .7 .2 .1 .65 .7 .75 .72", "classes.txt": "broken"}, "add `kpt_shape"),
        ({"a.txt": f"{ROW} .9 .2 2 .15 .4 1", "classes.txt": "broken"}, "add `kpt_shape"),
        ({"a.txt": f"{ROW} .2 .2", "data.yaml": "kpt_shape: [2, 2]\nnames: [a]"}, "kpt_shape needs 9"),
        ({"a.txt": f"{ROW} 45", "classes.txt": "broken"}, "if it is an angle"),
        ({"l.json": make_coco(bbox=[20, 10, 40, 40, 0.5])}, "bbox has 5 values"),
        ({"l.json": make_coco(bbox=[0.1, 0.1, 0.2, 0.4])}, "coordinates must be pixels"),
        ({"a.xml": build_voc_xml(("broken", 20, 10, 400, 50), size=(0, 0))}, "declares no size"),
    ],
)
def test_unsupported_input_is_refused_with_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_boxes(tmp_path, files)


def test_image_name_that_is_not_utf8_gives_printable_error(tmp_path):
    stem = os.fsdecode("绝缘子".encode("gbk"))
    with pytest.raises(InputError, match="the name is not UTF-8") as raised:
        read_boxes(tmp_path, {f"{stem}.jpg": None, f"{stem}.xml": XML})
    assert str(raised.value).isprintable()


@pytest.mark.parametrize("seed", range(8))
def test_boxes_of_shrunk_images_are_rescaled(tmp_path, seed):
    scale = np.random.default_rng(seed).uniform(1.2, 3)
    size_wh = round(200 * scale), round(100 * scale)
    boxes = {"a": (150, 10, 195, 95), "b": (5, 5, 30, 30)}  # b fits both sizes, and follows a
    files = {
        f"{stem}.xml": build_voc_xml(("broken", *np.multiply(xyxy, scale)), size=size_wh)
        for stem, xyxy in boxes.items()
    }
    expected = {f"{stem}.jpg": [pytest.approx(xyxy, abs=0.5)] for stem, xyxy in boxes.items()}
    assert read_boxes(tmp_path, dict.fromkeys(expected) | files) == expected


def test_boxes_of_shrunk_and_rotated_image_are_rescaled_and_upright(tmp_path):
    write_image(tmp_path / "a.jpg", create_texture(0), orientation=6)
    annotations = read_annotations(
        write_files(tmp_path, {"l.json": make_coco(size_wh=(400, 200), bbox=[40, 20, 280, 80])})
    )
    assert annotations.records[0].boxes[0].xyxy == (50, 20, 90, 160)


@pytest.mark.parametrize(
    ("declared_wh", "xyxy", "rescaled", "kept"),
    [
        ((400, 200), XYXY, (10, 5, 30, 25), XYXY),
        ((100, 50), XYXY, (40, 20, 120, 100), XYXY),
        ((400, 400), (20, 20, 300, 300), (10, 5, 150, 75), (20, 20, 200, 100)),
    ],
)
def test_ambiguous_size_needs_option(tmp_path, declared_wh, xyxy, rescaled, kept):
    files = {"a.xml": build_voc_xml(("broken", *xyxy), size=declared_wh)}
    with pytest.raises(InputError, match="--size-mismatch rescale"):
        read_boxes(tmp_path, files)
    assert read_boxes(tmp_path, files, size_mismatch="rescale") == {"a.jpg": [rescaled]}
    assert read_boxes(tmp_path, files, size_mismatch="keep") == {"a.jpg": [kept]}


def make_partly_labeled(image_count, labeled_count):
    images = dict.fromkeys(f"{index}.jpg" for index in range(image_count))
    return images | {f"{index}.xml": XML for index in range(labeled_count)}


def test_partly_labeled_directory_needs_option(tmp_path):
    assert len(read_boxes(tmp_path / "few", make_partly_labeled(20, 18))) == 20
    files = make_partly_labeled(20, 17)
    with pytest.raises(InputError, match=r"3 of 20 images have no label file.*--unlabeled skip"):
        read_boxes(tmp_path / "many", files)
    assert list(read_boxes(tmp_path / "many", files, unlabeled="skip").values()) == [[XYXY]] * 17
    assert list(read_boxes(tmp_path / "many", files, unlabeled="negative").values()).count([]) == 3


def test_split_without_stored_policy_keeps_all_images(tmp_path):
    write_files(
        tmp_path / "data", make_partly_labeled(4, 1) | {"0.xml": build_voc_xml(("broken", *XYXY), size=(400, 200))}
    )
    rows = "path,group,split\n" + "".join(f"{index}.jpg,g{index},train\n" for index in range(4))
    files = {"splits.csv": rows, "source.json": dict(data="../data", classes=[], rename={})}
    annotations = read_annotations(write_files(tmp_path / "split", files))
    annotations.check_valid()
    assert [[box.xyxy for box in record.boxes] for record in annotations.records] == [[XYXY], [], [], []]


def test_unreadable_subdirectory_is_refused(tmp_path, monkeypatch):
    def scan_directory(path, scan=os.scandir):  # permission bits do not stop root, as which CI may run
        if Path(path).name == "defects":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scan(path)

    write_files(tmp_path, {"a.jpg": None, "strings/a.xml": XML, "defects/a.xml": XML})
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"defects: cannot be listed.*chmod"):
        patch.setattr(os, "scandir", scan_directory)
        read_annotations(tmp_path)
    (tmp_path / "val").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="val: is a broken link"):
        read_annotations(tmp_path)

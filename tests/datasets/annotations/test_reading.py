"""Reading each annotation format and its common variants. Images are 200 x 100 px."""

import re
import shutil

import numpy as np
import pytest
from helpers import build_voc_xml, create_texture, write_files, write_image
from PIL import Image, ImageOps

from insulator_inspect.utils.errors import InputError
from insulator_plugin.datasets.annotations.reading import read_annotations

BOX = ("broken", (20, 10, 60, 50))
ROW = "0 0.2 0.3 0.2 0.4\n"
XML = build_voc_xml(("broken", 20, 10, 60, 50))
YOLO = {"a.jpg": None, "classes.txt": "broken"}


def build_coco(name="a.jpg", categories=((1, "broken"),), category=1, **annotation):
    return dict(
        images=[dict(id=0, file_name=name, width=200, height=100)],
        categories=[dict(id=number, name=text) for number, text in categories],
        annotations=[{"id": 0, "image_id": 0, "category_id": category, "bbox": [20, 10, 40, 40], **annotation}],
    )


def build_labelme(kind, points):
    return dict(imagePath="..\\other.jpg", shapes=[dict(label="broken", shape_type=kind, points=points)])


def read_valid_dataset(root, files, **options):
    annotations = read_annotations(write_files(root, files), **options)
    annotations.check_valid()
    return annotations


def list_boxes(annotations):
    return [box[:2] for record in annotations.records for box in record.boxes]


EQUIVALENT_CASES = {
    "voc": {"a.jpg": None, "a.xml": XML},
    "voc floats and spaces": {"a.jpg": None, "a.xml": build_voc_xml((" Broken\n", "20.0", " 10 ", "6e1", 50))},
    "voc corners swapped": {"a.jpg": None, "a.xml": build_voc_xml(("broken", 60, 50, 20, 10))},
    "voc stale names": {
        "a.jpg": None,
        "a.xml": build_voc_xml(("broken", 20, 10, 60, 50), extra="<filename>z.png</filename><path>C:\\z.png</path>"),
    },
    "voc size 0": {"a.jpg": None, "a.xml": build_voc_xml(("broken", 20, 10, 60, 50), size=(0, 0))},
    "voc BOM, upper case, brackets": {"Images/a b [1].JPG": None, "Annotations/a b [1].XML": "\ufeff" + XML},
    "voc named after the whole file": {"a.jpg": None, "a.jpg.xml": XML},
    "dots in the stem": {"a_jpg.rf.1.jpg": None, "a_jpg.rf.1.xml": XML},
    "yolo": {**YOLO, "a.txt": ROW},
    "yolo BOM, CRLF, blanks": {
        **YOLO,
        "classes.txt": "\ufeffbroken\r\n\r\n",
        "a.txt": "\ufeff\r\n0\t0.2  0.3 0.2 0.4 \r\n\r\n",
    },
    "yolo polygon": {**YOLO, "a.txt": "0 0.1 0.1 0.3 0.2 0.2 0.5"},
    "yolo oriented": {**YOLO, "a.txt": "0 0.2 0.1 0.3 0.3 0.2 0.5 0.1 0.3"},
    "yolo with a confidence": {**YOLO, "a.txt": "0.0 0.2 0.3 0.2 0.4 0.87"},
    "yolo in a VOC directory, with other text": {
        "VOC/images/a.jpg": None,
        "VOC/labels/a.txt": ROW,
        "VOC/labels/classes.txt": "broken",
        "VOC/labels/val.txt": "images/a.jpg",
        "README.txt": b"2020 \xb0",
    },
    "yolo names as a map": {"a.jpg": None, "a.txt": ROW, "data.yaml": "names:\n  0: broken"},
    "clutter": {
        "a.jpg": None,
        "a.xml": XML,
        "._a.jpg": b"\0",
        "._a.xml": b"\0",
        "__MACOSX/a.xml": b"\0",
        "Thumbs.db": b"\0",
    },
    "coco": {"a.jpg": None, "labels.json": build_coco()},
    "coco unused category 0": {"a.jpg": None, "labels.json": build_coco(categories=((0, "things"), (1, "broken")))},
    "coco ids from 0, Windows path": {"images/a.jpg": None, "l.json": build_coco("D:\\x\\a.jpg", ((0, "broken"),), 0)},
    "labelme rectangle": {"a.jpg": None, "a.json": build_labelme("rectangle", [[60, 10], [20, 50]])},
    "labelme polygon": {"a.jpg": None, "a.json": build_labelme("polygon", [[20, 10], [60, 20], [30, 50]])},
    "labelme circle": {"a.jpg": None, "a.json": build_labelme("circle", [[40, 30], [52, 46]])},
}


@pytest.mark.parametrize("case", EQUIVALENT_CASES)
def test_format_variants_give_the_same_boxes(tmp_path, case):
    annotations = read_valid_dataset(tmp_path, EQUIVALENT_CASES[case])
    assert (list_boxes(annotations), annotations.classes, annotations.issues) == ([BOX], ["broken"], [])


ISSUE_CASES = {
    "box clipped to the image": (
        {"a.xml": build_voc_xml(("broken", 20, 10, 201, 50))},
        [("broken", (20, 10, 200, 50))],
        "object 1",
    ),
    "box with no area in the image left out": ({"a.txt": ROW + "0 1.5 .5 .1 .1", **YOLO}, [BOX], "a.txt:2"),
    "repeated box left out": ({"a.txt": ROW + ROW, **YOLO}, [BOX], "a.txt:2"),
    "label file gives another image size": (
        {"a.xml": build_voc_xml(("broken", 20, 10, 60, 50), size=(30, 30))},
        [BOX],
        "a.xml",
    ),
    "image with no label file, taken as having no objects": ({"a.xml": XML, "b.jpg": None}, [BOX], "b.jpg"),
    "unlabeled image left out": ({"a.xml": XML, "previews/b.jpg": None}, [BOX], "b.jpg"),
    "labels with no image left out": ({"a.xml": XML, "b.xml": XML}, [BOX], "b.xml"),
    "crowd region, ignored in scoring": ({"l.json": build_coco(iscrowd=1)}, [], "annotation 1"),
    "point or line left out": ({"a.json": build_labelme("point", [[1, 2]])}, [], "shape 1"),
    "voc labels ignored in favor of coco labels": ({"a.xml": XML, "l.json": build_coco()}, [BOX], "a.xml"),
}


@pytest.mark.parametrize("kind", ISSUE_CASES)
def test_every_change_is_counted_and_located(tmp_path, kind):
    files, expected, source_suffix = ISSUE_CASES[kind]
    annotations = read_valid_dataset(tmp_path, {"a.jpg": None, **files})
    assert list_boxes(annotations) == expected
    assert [(issue.kind, issue.source.endswith(source_suffix)) for issue in annotations.issues] == [(kind, True)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": None, "a.txt": ROW}, "--classes"),
        ({**YOLO, "a.txt": ROW + "3 .5 .5 .1 .1"}, "a.txt:2: malformed label (class id 3"),
        ({**YOLO, "a.txt": "0 40 30 40 40"}, "a.txt:1: malformed label (coordinates must be fractions"),
        ({**YOLO, "a.txt": "0 0,2 0,3 0,2 0,4"}, "'0,2'"),
        ({**YOLO, "a.txt": "0 .2 .3 nan .4"}, "not finite"),
        ({**YOLO, "a.txt": "0 .2 .3"}, "3 values"),
        ({**YOLO, "a.txt": ROW.encode("utf-16")}, "a.txt: unreadable label file (is not UTF-8"),
        ({"a.jpg": None, "a.xml": XML[:50]}, "a.xml: unreadable label file"),
        (
            {"a.jpg": None, "a.xml": build_voc_xml(("broken", "", 1, 2, 3))},
            "object 1: malformed label ('bndbox/xmin' is missing",
        ),
        ({"a.jpg": None, "l.json": build_coco(category=7)}, "category 7 is not listed"),
        ({"a.jpg": b"", "a.xml": XML}, "a.jpg: unreadable image"),
        ({"x/a.jpg": None, "y/a.jpg": None, "b.jpg": None, "b.xml": XML, "a.xml": XML}, "could mean"),
        ({"a.jpg": None}, "holds no YOLO, VOC, COCO or LabelMe labels"),
        ({"a.xml": XML}, "holds no images"),
        ({**YOLO, "a.txt": ROW, "data.yaml": "train: missing/images\nnames: [broken]"}, "split is missing"),
        ({**YOLO, "a.txt": ROW, "data.yaml": "names: [broken"}, "data.yaml: is not valid YAML"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_valid_dataset(tmp_path, files)


def test_label_files_are_merged_and_class_names_normalized(tmp_path):
    objects = [("Flashover", 1, 1, 5, 5), ("flashover ", 6, 6, 9, 9), ("wushan", 2, 2, 4, 4), ("绝缘子", 0, 0, 90, 90)]
    files = {
        "images/a.jpg": None,
        "labels/x/a.xml": build_voc_xml(*objects[:2]),
        "labels/y/a.xml": build_voc_xml(*objects[2:]),
        "images/b.jpg": None,
        "labels/x/b.xml": build_voc_xml(),
    }
    annotations = read_valid_dataset(tmp_path, files, rename={"WuShan": "flashover"})
    assert [[box.label for box in record.boxes] for record in annotations.records] == [
        ["flashover"] * 3 + ["绝缘子"],
        [],
    ]
    with pytest.raises(InputError, match="--rename names"):
        read_valid_dataset(tmp_path, {}, rename={"posun": "broken"})


def test_files_with_equal_stems_are_paired_by_directory(tmp_path):
    files = {"x/JPEGImages/a.jpg": None, "x/SegmentationClass/a.png": None, "x/Annotations/a.xml": XML, "x.json": "{"}
    annotations = read_valid_dataset(
        tmp_path, {**files, "deleted/Annotations/a.xml": build_voc_xml(("nest", 1, 1, 9, 9))}
    )
    assert ([record.path.suffix for record in annotations.records], list_boxes(annotations)) == ([".jpg"], [BOX])


def test_yaml_names_stay_text_and_can_be_replaced(tmp_path):
    assert read_valid_dataset(tmp_path, {"a.jpg": None, "a.txt": ROW, "data.yaml": "names: [no, 007]"}).classes == [
        "no",
        "007",
    ]
    assert list_boxes(read_valid_dataset(tmp_path, {}, classes=["broken"])) == [BOX]


def build_yolo_files(images, labels):
    return {f"{images}/a.jpg": None, f"{labels}/a.txt": ROW}


ROBOFLOW = build_yolo_files("train/images", "train/labels") | build_yolo_files("valid/images", "valid/labels")
ULTRALYTICS = build_yolo_files("images/train", "labels/train") | build_yolo_files("images/val", "labels/val")
FLAT = {"images/a.jpg": None, "images/b.jpg": None, "xml/a.xml": XML, "xml/b.xml": XML}
OTHER_ORDER = ((1, "nest"), (2, "broken"))


@pytest.mark.parametrize(
    "files",
    [
        {
            **ROBOFLOW,
            "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [broken]",
        },
        {**ROBOFLOW, "data.yaml": "train: C:\\data\\train\\images\nval: val/images\nnames: [broken]"},
        {
            **ULTRALYTICS,
            "data.yaml": "path: /home/x/set\ntrain: images/train\nval: [images/val]\ntest:\nnames: [broken]",
        },
        {**ULTRALYTICS, "classes.txt": "broken\0"},
        {**ULTRALYTICS, "data.yaml": "train: Images/TRAIN\nval: images/Val\nnames: [broken]"},
        {
            **ULTRALYTICS,
            "classes.txt": "broken",
            "train.txt": "/x/images/train/a.jpg\n",
            "val.txt": "./images/val/a.jpg",
        },
        {
            **FLAT,
            "ImageSets/Main/train.txt": "a\r\n",
            "ImageSets/Main/val.txt": "b",
            "ImageSets/Main/trainval.txt": "a\nb",
            "ImageSets/Main/broken_train.txt": "a 1",
        },
        {
            "train2017/a.jpg": None,
            "val2017/a.jpg": None,
            "annotations/instances_train2017.json": build_coco(),
            "annotations/instances_val2017.json": build_coco(categories=OTHER_ORDER, category=2),
        },
        {
            "train/a.jpg": None,
            "valid/a.jpg": None,
            "train/_annotations.coco.json": build_coco(),
            "valid/_annotations.coco.json": build_coco(),
        },
    ],
)
def test_splits_are_inferred_from_each_layout(tmp_path, files):
    annotations = read_valid_dataset(tmp_path / "test", files)
    assert [record.splits for record in annotations.records] == [{"train"}, {"val"}]
    assert (list_boxes(annotations), annotations.classes) == ([BOX, BOX], ["broken"])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_refer_to_the_upright_image(tmp_path, orientation):
    stored = np.zeros((100, 200, 3), np.uint8)
    stored[10:50, 20:160] = 255
    upright = ImageOps.exif_transpose(Image.open(write_image(tmp_path / "a.png", stored, orientation))).getbbox()
    for xml in (
        build_voc_xml(("x", 20, 10, 160, 50)),
        build_voc_xml(("x", *upright), size=(100, 200)),
        build_voc_xml(("x", *upright)),
    ):
        annotations = read_valid_dataset(tmp_path, {"a.xml": xml})
        assert (annotations.records[0].size_wh, list_boxes(annotations)) == ((100, 200), [("x", upright)])


def test_public_datasets_have_expected_split_sizes(real_data):
    idd, cplid = read_annotations(real_data / "idd"), read_annotations(real_data / "cplid")
    assert {s: len(idd.get_split(s)) for s in idd.splits} == dict(
        train=895, val=110, test=176, seen=103, test_fullsize=18
    )
    assert {s: len(cplid.get_split(s)) for s in cplid.splits} == dict(train=525, val=85, test=85, unseen=91)
    assert sum({box.label for box in record.boxes} == {"defect", "insulator"} for record in cplid.records) == 186


def test_roboflow_export_is_clipped(real_data, tmp_path):
    shutil.copyfile(real_data / "label_samples/roboflow_voc_xmax413.xml", tmp_path / "a.xml")
    write_image(tmp_path / "a.jpg", create_texture(0, (412, 412)))
    assert max(xyxy[2] for _, xyxy in list_boxes(read_valid_dataset(tmp_path, {}))) == 412


@pytest.mark.parametrize("ids", [dict(category_id=[1]), dict(category_id=1.0), dict(category_id=["1"], image_id=[0])])
def test_coco_id_may_be_a_float_or_a_list_of_one(tmp_path, ids):
    annotations = read_annotations(write_files(tmp_path, {"a.jpg": None, "labels.json": build_coco(**ids)}))
    assert (annotations.issues, [box[:2] for box in annotations.records[0].boxes]) == ([], [BOX])


def test_coco_box_with_two_categories_is_refused(tmp_path):
    content = build_coco(categories=((1, "broken"), (2, "nest")), category=[1, 2])
    with pytest.raises(InputError, match=r"annotation 1.*category \[1, 2\]"):
        read_annotations(write_files(tmp_path, {"a.jpg": None, "labels.json": content})).check_valid()

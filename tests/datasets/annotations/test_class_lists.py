"""Which class list names the IDs of each YOLO label file."""

import pytest
from helpers import write_files

from insulator_inspect.utils.errors import InputError
from insulator_plugin.datasets.annotations.reading import read_annotations

ROW = "0 0.2 0.3 0.2 0.4\n"
FORWARD, REVERSED, GBK = "insulator\nbroken\n", "Broken\r\nInsulator\r\n", "绝缘子\n破损\n".encode("gbk")
DAYS = {"day1/a.jpg": None, "day1/a.txt": ROW, "day2/b.jpg": None, "day2/b.txt": ROW}
NESTED = {"day1/images/a.jpg": None, "day1/labels/a.txt": ROW, "day2/images/b.jpg": None, "day2/labels/b.txt": ROW}
MIRRORED = {"images/day1/a.jpg": None, "labels/day1/a.txt": ROW, "images/day2/b.jpg": None, "labels/day2/b.txt": ROW}
LAYOUTS = {
    "beside the labels": DAYS | {"day1/classes.txt": FORWARD, "day2/classes.txt": REVERSED},
    "above the labels": NESTED | {"day1/obj.names": FORWARD, "day2/obj.names": REVERSED},
    "in labels/": MIRRORED | {"labels/day1/classes.txt": FORWARD, "labels/day2/classes.txt": REVERSED},
    "in images/": MIRRORED | {"images/day1/classes.txt": FORWARD, "images/day2/classes.txt": REVERSED},
    "one beside a root list": DAYS | {"classes.txt": FORWARD, "day2/classes.txt": REVERSED},
    "one beside a data.yaml": DAYS | {"data.yaml": "names: [insulator, broken]", "day2/classes.txt": REVERSED},
    "of different lengths": DAYS | {"day1/classes.txt": FORWARD, "day2/classes.txt": "broken"},
}


def read_labels(root, files, classes=()):
    annotations = read_annotations(write_files(root, files), classes)
    annotations.check_valid()
    return [box.label for record in annotations.records for box in record.boxes]


@pytest.mark.parametrize("classes", [(), ("insulator", "broken")])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_directory_is_read_with_its_own_list(tmp_path, layout, classes):
    assert read_labels(tmp_path, LAYOUTS[layout], classes) == ["insulator", "broken"]
    assert read_annotations(tmp_path, classes).classes == ["insulator", "broken"]


def test_list_in_a_sibling_directory_applies(tmp_path):
    files = NESTED | {"day1/meta/classes.txt": FORWARD, "day2/meta/classes.txt": REVERSED}
    assert read_labels(tmp_path, files) == ["insulator", "broken"]


def test_given_names_replace_lists_that_are_alike(tmp_path):
    files = DAYS | {"day1/classes.txt": FORWARD, "day2/classes.txt": FORWARD}
    assert read_labels(tmp_path, files, ["string", "damage"]) == ["string", "string"]
    assert [issue.kind for issue in read_annotations(tmp_path, ["a", "b"]).issues] == [
        "class list overridden by --classes"
    ]


def test_directory_between_two_lists_needs_given_names(tmp_path):
    files = LAYOUTS["beside the labels"] | {"day3/c.jpg": None, "day3/c.txt": ROW}
    with pytest.raises(InputError, match=r"either could apply to .*day3.*--classes"):
        read_labels(tmp_path, files)
    assert read_labels(tmp_path, files, ["nest"]) == ["insulator", "broken", "nest"]


def test_label_file_of_an_image_named_classes_is_no_list(tmp_path):
    files = {"images/classes.jpg": None, "labels/classes.txt": ROW, "classes.txt": FORWARD}
    assert read_labels(tmp_path, files) == ["insulator"]


@pytest.mark.parametrize("content", [GBK, FORWARD.encode("utf-16")])
def test_list_in_another_encoding_is_refused_unless_names_are_given(tmp_path, content):
    files = DAYS | {"day1/classes.txt": content, "day2/classes.txt": content}
    with pytest.raises(InputError, match=r"day1.classes.txt: is in GBK or another encoding.*--classes"):
        read_labels(tmp_path, files)
    assert read_labels(tmp_path, files, ["绝缘子", "破损"]) == ["绝缘子"] * 2


def test_given_names_do_not_replace_one_of_several_lists_in_another_encoding(tmp_path):
    with pytest.raises(InputError, match=r"day2.classes.txt: is in GBK.*UTF-8`$"):
        read_labels(tmp_path, DAYS | {"day1/classes.txt": FORWARD, "day2/classes.txt": GBK}, ["insulator", "broken"])


def test_empty_list_is_not_replaced_by_that_of_another_directory(tmp_path):
    files = DAYS | {"day1/classes.txt": FORWARD, "day2/classes.txt": ""}
    with pytest.raises(InputError, match=r"day2.classes.txt: is empty"):
        read_labels(tmp_path, files)
    assert read_labels(tmp_path, files, ["broken"]) == ["insulator", "broken"]

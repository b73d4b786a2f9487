import numpy as np
import pytest
from helpers import build_voc_xml, create_texture, run_insulator, write_files, write_image
from PIL import Image
from pycocotools.coco import COCO

from insulator_inspect.io.images import read_image, read_image_header, read_position
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.annotations.structures import AnnotationSet, BoxAnnotation, ImageAnnotation
from insulator_plugin.datasets.annotations.writers import write_annotations

CLASSES = ["<a> & b", "no", "绝缘子"]


def create_random_annotations(root, rng):
    records = []
    for index in range(8):
        size, is_rotated = rng.integers(20, 300, 2), index == 3
        path = write_image(
            root / f"{index}/{['a', 'A', 'a_2', 'b [1].x'][index % 4]}.jpg",
            create_texture(index, size[:: -1 if is_rotated else 1].tolist()),
            6 if is_rotated else None,
        )
        corners = np.sort(rng.random((rng.integers(5), 2, 2)), axis=1) * size
        boxes = [BoxAnnotation(CLASSES[rng.integers(3)], tuple(box.ravel()), "") for box in corners]
        splits = [{"train"}, {"val"}, {"test", "unseen"}][index % 3]
        records.append(ImageAnnotation(path, tuple(size.tolist()), boxes, splits))
    return AnnotationSet(root, "voc", CLASSES, records, [])


def list_contents(annotations):
    return {
        (split, record.size_wh): (
            [box.label for box in record.boxes],
            pytest.approx([v for b in record.boxes for v in b.xyxy], abs=0.002),
        )
        for record in annotations.records
        for split in record.splits
    }


@pytest.mark.parametrize("seed", range(6))
def test_round_trips_keep_every_box(tmp_path, seed):
    rng = np.random.default_rng(seed)
    annotations = original = create_random_annotations(tmp_path / "original", rng)
    for label_format in rng.permutation(["coco", "yolo", "voc"]).tolist():
        write_annotations(annotations, label_format, tmp_path / label_format)
        annotations = read_annotations(tmp_path / label_format)
        assert (annotations.format, annotations.issues) == (label_format, [])
        assert list_contents(original) == {
            key: (names, xyxy.expected) for key, (names, xyxy) in list_contents(annotations).items()
        }


def test_pycocotools_reads_the_output_and_nothing_is_overwritten(synthetic_dataset):
    assert run_insulator("dataset", "convert", synthetic_dataset, "--to", "coco", "--out", "out") == 0
    expected = sum(len(path.read_text().splitlines()) for path in synthetic_dataset.glob("labels/train/*"))
    assert len(COCO("out/annotations/instances_train.json").getAnnIds()) == expected
    assert run_insulator("dataset", "convert", synthetic_dataset, "--to", "voc", "--out", "out") == 2
    assert (
        run_insulator("dataset", "convert", synthetic_dataset, "--to", "voc", "--out", synthetic_dataset / "inside")
        == 2
    )


@pytest.mark.parametrize(("orientation", "suffix"), [(3, ".jpg"), (6, ".jpg"), (6, ".jfif"), (8, ".png"), (5, ".webp")])
def test_convert_keeps_position_of_rotated_image(tmp_path, orientation, suffix):
    gps = {1: "S", 2: (50, 30, 0), 3: "E", 4: (8, 15, 0)}
    source = write_image(tmp_path / f"data/a{suffix}", orientation=orientation, gps=gps)
    write_annotations(read_annotations(write_files(source.parent, {"a.xml": build_voc_xml()})), "voc", tmp_path / "out")
    target = tmp_path / f"out/JPEGImages/a{suffix}"
    assert read_position(target) == (-50.5, 8.25)
    assert read_image_header(target) == (read_image_header(source).size_wh, 1)
    assert np.abs(read_image(target)[0].astype(int) - read_image(source)[0]).mean() < 6


def test_convert_keeps_xmp_without_its_orientation(tmp_path):
    xmp = b'<rdf:Description tiff:Orientation="6" drone-dji:GpsLatitude="+50.5"/>'
    write_files(tmp_path / "data", {"a.xml": build_voc_xml()})
    Image.fromarray(create_texture(0)).save(tmp_path / "data/a.jpg", xmp=xmp)
    write_annotations(read_annotations(tmp_path / "data"), "voc", tmp_path / "out")
    with Image.open(target := tmp_path / "out/JPEGImages/a.jpg") as image:
        assert b'GpsLatitude="+50.5"' in image.info["xmp"]
    assert read_image_header(target) == ((100, 200), 1)


def test_crowd_regions_survive_conversion_to_coco(tmp_path):
    crowds = [BoxAnnotation("broken", (5, 5, 90, 60), ""), BoxAnnotation("nest", (0, 0, 9, 9), "")]
    record = ImageAnnotation(
        write_image(tmp_path / "a.jpg"), (200, 100), [BoxAnnotation("broken", (1, 2, 3, 4), "")], crowds=crowds
    )
    write_annotations(AnnotationSet(tmp_path, "coco", ["broken"], [record], []), "coco", tmp_path / "out")
    coco = COCO(tmp_path / "out/annotations/instances_unsplit.json")
    assert [annotation["iscrowd"] for annotation in coco.anns.values()] == [0, 1, 1]
    annotations = read_annotations(tmp_path / "out")
    assert [box[:2] for box in annotations.records[0].crowds] == [box[:2] for box in crowds]
    assert annotations.classes == ["broken"]

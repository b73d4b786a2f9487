"""Reviewed reports as datasets."""

import json
import shutil
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import blobs
import cv2
import numpy as np
import pytest
from helpers import call_at_step, create_texture, read_error_line, read_tree, run_insulator, train_narrow
from reviewing import Reviewer

from insulator_inspect.cli import main as run_inspect
from insulator_inspect.inference import onnx_detector
from insulator_inspect.structures.box_ops import compute_iof
from insulator_plugin.apis.training_data import prepare_datasets
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.annotations.regions import compute_free_rectangles
from insulator_plugin.datasets.dataset import InsulatorDataset
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.datasets.transforms.tiles import RandomTileCrop, RandomTileRotate, RandomTileZoom, SampleTiles
from insulator_plugin.engine.checkpoint import read_checkpoint

INSULATOR_XYXY, BROKEN_XYXY, DRAWN_XYXY = (40, 200, 600, 280), (200, 220, 240, 260), (400, 220, 440, 260)


@pytest.fixture
def reviewer(request, tmp_path, monkeypatch):
    """A report of five images, each with a detected string and defect. The parameter is their spacing in degrees."""
    monkeypatch.setenv("INSULATOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(onnx_detector, "create_backend", lambda *arguments: blobs.BlobBackend())
    for index, name in enumerate("abcde"):
        image = blobs.draw_blobs((640, 480), insulator=[INSULATOR_XYXY], broken=[BROKEN_XYXY])
        image = np.maximum(image, create_texture(index, (640, 480)) // 2)
        blobs.save_image(Path(f"flight/{name}.jpg"), image, position=(45 + index * getattr(request, "param", 0.01), 7))
    thread_count = cv2.getNumThreads()
    assert run_inspect(["flight", "--out", "report", "--fast"]) == 0
    cv2.setNumThreads(thread_count)
    return Reviewer(added_classes=["nest"])


@pytest.fixture
def report(reviewer):
    """a is confirmed, b is dismissed, c has a drawn box of a new class, d is fully checked, and e is not reviewed."""
    reviewer.confirm_box("a.jpg")
    reviewer.dismiss_box("b.jpg")
    reviewer.post_operation("draw", "c.jpg", label="nest", xyxy=list(DRAWN_XYXY))
    reviewer.confirm_box("d.jpg")
    reviewer.post_operation("mark", "d.jpg", is_fully_checked=True)
    return Path("report")


def list_ignored_classes(record, xyxy):
    return {box.label for box in record.crowds if compute_iof(np.array([xyxy]), np.array([box.xyxy]))[0, 0] >= 0.5}


@pytest.mark.parametrize("seed", range(20))
def test_free_rectangles_contain_exactly_the_free_boxes(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(-10, 100, (seed + 300, 2))
    occupied, probes = np.split(np.hstack([corners, corners + rng.integers(1, 25, corners.shape)]), [seed])
    probes = probes[(probes >= 0).all(1) & (probes <= (100, 80, 100, 80)).all(1)]
    free = compute_free_rectangles((100, 80), occupied)
    is_free = ~compute_iof(probes, occupied).any(1)
    assert is_free.sum() > 10
    assert ((compute_iof(probes, free) == 1).any(1) == is_free).all()


def test_decisions_become_labels_hard_negatives_and_ignored_regions(report):
    files = read_tree(report)
    annotations = read_annotations(report)
    assert annotations.roles == dict(insulator="insulator", flashover="defect", broken="defect", nest="defect")
    assert annotations.classes == list(annotations.roles)
    confirmed, dismissed, drawn, checked = annotations.records
    assert [[box.label for box in record.boxes] for record in annotations.records] == [
        ["broken"],
        [],
        ["nest"],
        ["insulator", "broken"],
    ]
    assert drawn.boxes[0].xyxy == DRAWN_XYXY
    assert [box.xyxy for box in dismissed.hard_negatives] == [pytest.approx(BROKEN_XYXY, abs=2)]
    for record in (confirmed, dismissed):
        assert list_ignored_classes(record, BROKEN_XYXY) == {"insulator"}
        assert list_ignored_classes(record, DRAWN_XYXY) == set(annotations.classes)
    assert list_ignored_classes(drawn, BROKEN_XYXY) == set(annotations.classes)  # an unreviewed detection
    assert checked.crowds == []
    assert read_tree(report) == files


def test_crops_are_centered_on_hard_negatives_which_are_background(reviewer):
    reviewer.dismiss_box("b.jpg")
    zoom = RandomTileZoom((1, 1), defect_size_range=(20, 96))
    pipeline = [SampleTiles(box_centered_prob=1), zoom, RandomTileRotate(1), RandomTileCrop(640, (0.2, 0.2))]
    metainfo = dict(classes=blobs.CLASSES, roles=blobs.MODEL_INFO.roles)
    dataset = InsulatorDataset("report", "all", metainfo=metainfo, pipeline=pipeline)
    np.random.seed(0)
    for sample in islice(iter(lambda: dataset[0], None), 10):
        assert sample["gt_ignore_flags"].all()
        is_ignored = np.zeros((128, 128), bool)
        for left, top, right, bottom in sample["gt_bboxes"].numpy()[sample["gt_bboxes_labels"] == 2].astype(int):
            is_ignored[top:bottom, left:right] = True
        is_defect = sample["img"][..., 2] > 200
        assert is_defect.sum() > 1400
        assert not is_ignored[is_defect].any()
        assert is_ignored.mean() > 0.7


def test_fine_tune_keeps_all_classes_and_resumes_after_the_images_move(report, synthetic_dataset, capsys):
    assert train_narrow("--data", synthetic_dataset, "--work-dir", "base") == 0
    with call_at_step(1):
        assert train_narrow("--data", report, "--weights", "base/best.pth", "--work-dir", "run", "--epochs", 2) == 1
    shutil.move("flight", "card")
    resume_arguments = ["train", "ac_yolo_s", "--work-dir", "run", "--resume"]
    assert run_insulator(*resume_arguments) == 2
    assert "give --photos DIR" in read_error_line(capsys)
    assert run_insulator(*resume_arguments, "--photos", "card") == 0
    output = capsys.readouterr().out
    assert "Compared with its starting model: too little data to tell" in output
    assert output.endswith("Done. Next: insulator export run/config.py run/best.pth --out run/model.onnx\n")
    derived_config = read_checkpoint("run/best.pth")["meta"]["fitted"]
    assert derived_config["classes"] == ["insulator", "flashover", "broken", "nest", "pollution-flashover"]
    assert derived_config["unlabeled_classes"] == ["pollution-flashover"]
    assert derived_config["roles"]["nest"] == "defect"
    assert run_insulator("test", "run/config.py", "run/best.pth", "--split", "all") == 0
    assert "3 of these 4 images were not fully checked" in capsys.readouterr().out


@pytest.mark.parametrize("reviewer", [0], indirect=True)
def test_report_of_one_tower_gets_a_val_split_and_a_leakage_warning(reviewer, caplog):
    reviewer.confirm_box("a.jpg")
    reviewer.confirm_box("b.jpg")
    Path("run").mkdir()
    _, annotations = prepare_datasets(DatasetSpec(), DatasetSpec("report").resolve_datasets(), Path("run"))
    assert annotations.splits == ["train", "val"]
    assert "Leakage: 1 of the 1 images in val" in caplog.text


def test_unusable_reports_and_options_are_refused(reviewer, synthetic_dataset, capsys):
    assert run_insulator("dataset", "check", "report") == 2
    assert "no image has been reviewed" in read_error_line(capsys)
    reviewer.confirm_box("a.jpg")
    assert run_insulator("train", "yolox_s", "--data", "report") == 2
    assert "has regions that nobody checked" in read_error_line(capsys)
    assert run_insulator("dataset", "check", synthetic_dataset, "--photos", "flight") == 2
    assert "--photos applies to a report" in read_error_line(capsys)


def test_reviewed_video_frame_is_extracted(stored_files):
    reviewer = Reviewer()
    name = next(name for name in reviewer.keys if name.endswith("@2"))
    reviewer.post_operation("draw", name, label="broken", xyxy=[10, 10, 40, 40])
    (record,) = read_annotations(Path("report")).records
    capture = cv2.VideoCapture("flight/clip.avi")
    differences = [cv2.absdiff(capture.read()[1], cv2.imread(record.path)).mean() for _ in range(4)]
    assert (record.name, np.argmin(differences)) == (name, 2)


def test_report_converts_to_cvat_and_label_studio(report, capsys):
    shutil.move("flight", "card")
    assert run_insulator("dataset", "convert", report, "--photos", "card", "--to", "cvat", "--out", "cvat") == 0
    assert "3 images have crowd or unchecked regions" in capsys.readouterr().out
    root = ElementTree.parse("cvat/annotations.xml").getroot()
    assert [name.text for name in root.iterfind("meta/task/labels/label/name")] == [*blobs.CLASSES, "nest"]
    assert [image.get("name") for image in root.iter("image")] == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    box = root.find("image[@name='c.jpg']/box[@label='nest']")
    assert tuple(float(box.get(key)) for key in ("xtl", "ytl", "xbr", "ybr")) == DRAWN_XYXY

    assert run_insulator("dataset", "convert", report, "--to", "label-studio", "--out", "studio") == 0
    tasks = json.loads(Path("studio/tasks.json").read_text())
    assert ["annotations" in task for task in tasks] == [False, False, False, True]
    image_path = Path("studio", tasks[2]["data"]["image"].removeprefix("/data/local-files/?d="))
    assert image_path.read_bytes() == Path("card/c.jpg").read_bytes()
    value = tasks[2]["predictions"][0]["result"][0]["value"]
    assert value.pop("rectanglelabels") == ["nest"]
    assert value == pytest.approx(dict(x=62.5, y=100 * 220 / 480, width=6.25, height=100 * 40 / 480, rotation=0))

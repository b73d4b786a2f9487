import csv
import json
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from helpers import (
    build_voc_xml,
    create_texture,
    read_error_line,
    run_insulator,
    run_python,
    train_narrow,
    write_files,
    write_image,
)

from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.splits import leakage


@pytest.fixture
def flight(tmp_path):
    """Twelve images with no split, each with a mirrored copy. Images 0 and 1 were taken at one spot."""
    for index in range(12):
        gps = {1: "N", 2: (50, index // 2 * (index > 1) + index % 2 * 20 * (index > 1), 0), 3: "E", 4: (8, 0, 0)}
        for name, image in ((f"={index}", create_texture(index)), (f"copy {index}", create_texture(index)[:, ::-1])):
            write_image(tmp_path / f"flight/{name}.jpg", image, gps=gps if name[0] == "=" else None)
            write_files(tmp_path / "flight", {f"{name}.xml": build_voc_xml(("insulator", 20, 10, 160, 50))})
    return tmp_path / "flight"


def read_splits_by_image(directory):
    splits = defaultdict(set)
    for record in read_annotations(Path(directory)).records:
        splits[int(record.path.stem.lstrip("=copy "))] |= {(record.group, *record.splits)}
    return splits


def test_split_keeps_duplicates_gps_clusters_and_user_groups_together(flight):
    before = {path: path.stat().st_mtime_ns for path in flight.rglob("*")}
    Path("towers.csv").write_text(
        "Towers of line 7\n\nFile;Tower\ncopy 4.jpg;T1\nC:\\x\\copy 9.JPG; t1\n;\n", "utf-8-sig"
    )
    assert run_insulator("dataset", "split", flight, "--out", "split", "--groups", "towers.csv") == 0
    splits = read_splits_by_image("split")
    assert [len(splits[index]) for index in range(12)] == [1] * 12
    assert (splits[0], splits[4]) == (splits[1], splits[9])
    assert len(set().union(*splits.values())) == 10
    assert {split for ((_, split),) in splits.values()} == {"train", "val", "test"}
    with open("split/splits.csv", encoding="utf-8-sig") as file:
        assert [row[0] for row in csv.reader(file)][:2] == ["path", "'=0.jpg"]
    assert run_insulator("dataset", "split", flight, "--out", "split") == 2
    assert {path: path.stat().st_mtime_ns for path in flight.rglob("*")} == before


def test_train_splits_an_unsplit_zip_and_test_uses_that_split(flight):
    shutil.make_archive("flight", "zip", flight)
    assert train_narrow("--data", "flight.zip", "--work-dir", "run", options=["train_dataloader.batch_size=8"]) == 0
    assert run_insulator("dataset", "split", flight, "--out", "split") == 0
    assert read_splits_by_image("run/split") == read_splits_by_image("split")
    assert run_insulator("test", "run/config.py", "run/best.pth", "--data", "flight.zip") == 0
    metrics = json.loads(Path("run/scores/best-test/metrics.json").read_text())
    assert (metrics["photos"], metrics["leaked_photos"]) == (len(read_annotations(Path("split")).get_split("test")), 0)


def test_split_refuses_too_few_groups(tmp_path, capsys):
    write_files(
        tmp_path / "d",
        {name: content for i in "abc" for name, content in ((f"{i}.jpg", None), (f"{i}.xml", build_voc_xml()))},
    )
    assert run_insulator("dataset", "split", "d", "--out", "split") == 2
    assert "only 1 independent groups" in read_error_line(capsys)


def test_check_page_lists_issues_and_escapes_html(flight, capsys):
    write_files(
        flight,
        {
            "train.txt": "=2\n=3\n=4\n=5",
            "test.txt": "copy 2\ncopy 6",
            "=3.xml": build_voc_xml(("&lt;script&gt;", 1, 1, 2, 2)),
        },
    )
    (flight / "=5.jpg").write_bytes((flight / "=5.jpg").read_bytes()[:2000])
    assert run_insulator("dataset", "check", flight, "--out", "page.html") == 2
    page = Path("page.html").read_text(encoding="utf-8")
    for text in (
        "1 × unreadable image",
        "=5.jpg",
        "=3.xml, object 1",
        "1 of the 2 images in test",
        "<b>near-duplicate</b>",
        '<a href="flight/copy%202.jpg">',
        "&lt;script&gt;",
    ):
        assert text in page
    assert "<script" not in page
    assert page.count('alt="The box') == 1  # the 1 x 1 px box
    assert "Leakage: 1 of the 2" in capsys.readouterr().out


def test_check_page_names_every_leaked_image(tmp_path, monkeypatch):
    """The links of a group are a spanning tree, so some of its images are in no pair that joins two splits."""
    seeds = {"test/a": 0, "test/b": 0, "test/c": 0, "test/seen": 1, "test/clean": 2, "train/z": 0, "val/clean": 3}
    for name, seed in seeds.items():
        write_image(tmp_path / f"data/{name}.jpg", create_texture(seed))
        write_files(tmp_path / "data", {f"{name}.xml": build_voc_xml(("insulator", 20, 10, 160, 50))})
    monkeypatch.setattr(
        leakage, "find_seen_images", lambda records, _: {r.path for r in records if "seen" in r.path.name}
    )
    run_insulator("dataset", "check", "data", "--out", "page.html")
    [table] = re.findall(r'<details id="leaked-.*?</details>', Path("page.html").read_text(encoding="utf-8"), re.DOTALL)
    rows = [re.findall(r'href="data/(.*?).jpg"', row) for row in table.split("<tr>")[1:]]
    assert rows == [["test/a", "train/z"], ["test/b", "train/z"], ["test/c", "train/z"], ["test/seen"]]


def write_split_dataset(root, labels_by_split):
    """Write one distinct image for each label. None is an image without objects."""
    for index, (split, label) in enumerate((s, label) for s, labels in labels_by_split.items() for label in labels):
        write_image(root / split / f"{index}.jpg", create_texture(index))
        write_files(
            root / split, {f"{index}.xml": build_voc_xml((label, 20, 10, 160, 50)) if label else build_voc_xml()}
        )
    return root


@pytest.mark.parametrize(
    ("labels_by_split", "message"),
    [
        (dict(train=["insulator"], val=["nest"]), "other splits also have ['nest']"),
        (dict(train=["insulator"], val=[None]), "val split has no boxes"),
        (dict(train=[None], val=["insulator"]), "train split has no boxes"),
        (dict(val=["insulator"]), "has no train split"),
        (dict(train=["insulator"]), "only 1 independent groups"),
        (dict(images=["insulator", None, None, None]), "val split has no boxes"),
    ],
)
def test_check_fails_whenever_training_would(tmp_path, capsys, labels_by_split, message):
    data = write_split_dataset(tmp_path / "data", labels_by_split)
    assert run_insulator("dataset", "check", data, "--out", "page.html") == 2
    assert message in read_error_line(capsys)
    assert "cannot be trained on" in Path("page.html").read_text(encoding="utf-8")
    assert train_narrow("--data", data, "--work-dir", "run") == 2
    assert message in read_error_line(capsys)


def test_split_warns_only_about_small_splits(tmp_path, capsys):
    data = write_split_dataset(tmp_path / "data", dict(images=["insulator"] * 24))
    assert run_insulator("dataset", "split", data, "--out", "split", "--shares", 0.45, 0.45, 0.1) == 0
    output = capsys.readouterr().out
    assert "test is too small" in output
    assert "val is too small" not in output


@pytest.mark.parametrize(
    ("action", "output", "name"),
    [("check", "out/a.html", "a.html"), ("check", "out/a.html", "a.notes.txt"), ("split", "out", "source.json")],
)
def test_user_files_are_not_overwritten(synthetic_dataset, capsys, action, output, name):
    write_files(Path("out"), {name: "{}"})
    assert run_insulator("dataset", action, synthetic_dataset, "--out", output) == 2
    assert name in read_error_line(capsys)
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {name: "{}"}


def test_check_names_clean_splits_and_imports_no_toolbox(tmp_path):
    write_split_dataset(tmp_path / "data", dict(train=["insulator"], val=["insulator"]))
    script = (
        "import sys, insulator_cli; insulator_cli.main(['dataset', 'check', 'data']); "
        "print('imported:', [name for name in ('torch', 'mmengine', 'mmcv', 'mmyolo', 'scipy') if name in sys.modules])"
    )
    assert "imported: []" in run_python("-c", script)
    assert "No leakage found in val" in Path("work_dirs/check/data.html").read_text(encoding="utf-8")


def test_own_files_are_overwritten(synthetic_dataset):
    assert [run_insulator("dataset", "check", synthetic_dataset) for _ in range(2)] == [0, 0]
    assert run_insulator("dataset", "split", synthetic_dataset, "--out", "split") == 0
    Path("split/splits.csv").unlink()  # as after a kill between the two files
    assert run_insulator("dataset", "split", synthetic_dataset, "--out", "split") == 0


def test_split_directory_stores_the_read_policy(tmp_path, capsys):
    data = write_split_dataset(tmp_path / "data", dict(images=["insulator"] * 6))
    for index in range(6):
        write_files(data / "images", {f"{index}.xml": build_voc_xml(("insulator", 20, 10, 160, 50), size=(400, 200))})
        write_image(data / f"images/new{index}.jpg", create_texture(10 + index))
    arguments = ["dataset", "split", data, "--out", "split"]
    for option, value in (("--unlabeled", "skip"), ("--size-mismatch", "rescale")):
        assert run_insulator(*arguments) == 2
        assert f"{option} {value}" in read_error_line(capsys)
        arguments += [option, value]
    assert run_insulator(*arguments) == 0
    annotations = read_annotations(Path("split"))
    annotations.check_valid()
    assert [[box.xyxy for box in record.boxes] for record in annotations.records] == [[(10, 5, 80, 25)]] * 6

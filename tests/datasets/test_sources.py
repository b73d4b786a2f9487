import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import build_voc_xml, write_files, write_image

from insulator_inspect.utils.errors import InputError
from insulator_plugin.datasets import archive, sources
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.spec import DatasetSpec


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INSULATOR_CACHE", str(tmp_path / "a/b/cache"))


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in files.items():
            file.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small idd, in the published layout and split."""
    image, files = write_image(tmp_path / "a.jpg").read_bytes(), {}
    for stem in ("000000795", "000000795h", "100267", "100009", "not_in_the_list"):
        files.update({f"VOC/images/train/{stem}.jpg": image, f"VOC/labels/train/{stem}.txt": "1 .5 .5 .2 .2"})
    body = zipped(files)

    class Handler(BaseHTTPRequestHandler):
        cut, sends_content_length, requests, status = False, True, 0, 200

        def do_GET(self):
            Handler.requests += 1
            self.send_response(self.status)
            if self.status != 200:
                self.end_headers()
                return
            if self.sends_content_length:
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if self.cut else body)

    Handler.body = body
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(sources, "IDD_URL", f"http://127.0.0.1:{http.server_port}/idd")
        yield Handler
        http.shutdown()


@pytest.mark.parametrize("sends_content_length", [True, False])
def test_idd_download_is_retried_after_truncation_and_gets_the_scene_split(server, sends_content_length):
    server.cut, server.sends_content_length = True, sends_content_length
    with pytest.raises(InputError, match="download failed"):
        sources.locate_dataset("idd")
    server.cut = False
    annotations = read_annotations(sources.locate_dataset("idd"))
    expected = {"000000795": {"train"}, "000000795h": {"seen"}, "100267": {"val"}, "100009": {"test"}}
    assert {record.path.stem: record.splits for record in annotations.records} == expected
    assert annotations.records[0].boxes[0].label == "broken"
    sources.locate_dataset("idd")
    assert server.requests == 2


def test_zip_members_cannot_escape_the_output_directory(tmp_path):
    names = ["../up.txt", "../../../up.txt", "..\\..\\up.txt", str(tmp_path / "absolute.txt"), "in\\side.txt"]
    (tmp_path / "set.zip").write_bytes(zipped(dict.fromkeys(names, "x")))
    directory = archive.unpack_if_zip(tmp_path / "set.zip")
    assert (directory / "in/side.txt").is_file()
    assert all(path.is_relative_to(directory) for path in tmp_path.rglob("*.txt"))


def test_changed_zip_is_unpacked_again_and_invalid_zip_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "set.zip"
    for text in ("old", "new"):
        path.write_bytes(zipped({"a.txt": text}))
        assert (archive.unpack_if_zip(path) / "a.txt").read_text() == text
    path.write_bytes(zipped({"a.txt": "whole"}).replace(b"whole", b"wrong"))
    for _ in range(2):
        with pytest.raises(InputError, match="cannot be unpacked"):
            archive.unpack_if_zip(path)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2)
    with pytest.raises(InputError, match="unpacks to"):
        archive.unpack_if_zip(path)


@pytest.mark.parametrize("status", [202, 403, 503])
def test_failed_download_explains_manual_download_which_gives_same_split(server, tmp_path, status):
    server.status = status
    with pytest.raises(InputError, match=rf"{status}.*in a browser.*--data FILE.zip"):
        sources.locate_dataset("idd")
    server.status = 200
    (zip_path := tmp_path / "37587370.zip").write_bytes(server.body)
    manual, downloaded = DatasetSpec(str(zip_path)).read_annotations(), DatasetSpec("idd").read_annotations()
    assert manual.classes == downloaded.classes == list(sources.IDD_CLASSES)
    assert [(r.path.name, r.splits) for r in manual.records] == [(r.path.name, r.splits) for r in downloaded.records]
    assert DatasetSpec(str(zip_path), yolo_names=["a", "b"]).read_annotations().splits == ["train"]


def write_unflagged_zip(path, files, encoding):
    """zipfile flags every non-ASCII name as UTF-8, so write ASCII placeholders and replace their bytes."""
    placeholders = {name: f"#{index}".ljust(len(name.encode(encoding)), "#") for index, name in enumerate(files)}
    content = zipped({placeholders[name]: data for name, data in files.items()})
    for name, placeholder in placeholders.items():
        content = content.replace(placeholder.encode(), name.encode(encoding))
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("encoding", "stem"), [("utf-8", "绝缘子"), ("gbk", "绝缘子"), ("cp932", "表がいし"), ("cp866", "изолятор")]
)
def test_unflagged_zip_names_pair_with_names_in_annotations(tmp_path, encoding, stem):
    annotations = dict(
        images=[dict(id=1, file_name=f"{stem}.jpg")],
        categories=[dict(id=1, name="insulator")],
        annotations=[dict(image_id=1, category_id=1, bbox=[1, 2, 3, 4])],
    )
    files = {f"images/{stem}.jpg": write_image(tmp_path / "a.jpg").read_bytes(), "labels.json": json.dumps(annotations)}
    annotation_set = read_annotations(write_unflagged_zip(tmp_path / "set.zip", files, encoding))
    assert ([box.xyxy for box in annotation_set.records[0].boxes], annotation_set.issues) == ([(1, 2, 4, 6)], [])
    assert (annotation_set.records[0].path.stem == stem) == (encoding == "utf-8")


def test_split_with_garbled_zip_names_still_opens(tmp_path):
    files = {
        "绝缘子.jpg": write_image(tmp_path / "a.jpg").read_bytes(),
        "绝缘子.xml": build_voc_xml(("insulator", 1, 2, 4, 6)),
    }
    write_unflagged_zip(tmp_path / "set.zip", files, "utf-8")
    split_files = {
        "source.json": dict(data="../set.zip", classes=[], rename={}),
        "splits.csv": f"path,group,split\n{'绝缘子'.encode().decode('cp437')}.jpg,g0,train\n",
    }
    annotations = read_annotations(write_files(tmp_path / "split", split_files))
    assert [record.path.name for record in annotations.get_split("train")] == ["绝缘子.jpg"]


def test_unpacking_removes_partial_directories_of_killed_processes(tmp_path):
    (zip_path := tmp_path / "set.zip").write_bytes(zipped({"a.txt": "x"}))
    directory = archive.unpack_if_zip(zip_path)
    directory.rename(directory.with_name(f".partial-1-{directory.name}"))
    write_files(directory.parent, {".partial-2-other/a.txt": "x", ".partial-2-other.lock": ""})
    assert (archive.unpack_if_zip(zip_path) / "a.txt").read_text() == "x"
    assert not list(directory.parent.glob(".partial-*"))

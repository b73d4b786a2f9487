"""Only unchanged outputs are replaced or deleted, also after a kill."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import read_tree, write_files

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import make_unique_stems, write_json
from insulator_inspect.utils.manifest import JOURNAL_NAME, MANIFEST_NAME, write_outputs

OUT = Path("out")
NAMES = ["labels/a.txt", "labels/b.txt", "labels/c.txt", "metrics.json"]
KILLED_WRITER = f"""
import os
from pathlib import Path
from insulator_inspect.utils.files import write_json
from insulator_inspect.utils.manifest import write_outputs

with write_outputs(Path("out"), {NAMES}) as outputs:
    write_json(Path("out/metrics.json"), "killed")
    outputs.write_bytes("labels/a.txt", b"killed")
    Path.replace = lambda *_: os._exit(9)
    outputs.write_bytes("labels/b.txt", b"killed")
"""


def write_all(content, names=NAMES, clear=("labels",)):
    with write_outputs(OUT, names, clear=clear) as outputs:
        for name in names:
            outputs.write_bytes(name, content)


def list_names():
    return sorted(path.relative_to(OUT).as_posix() for path in OUT.rglob("*") if path.is_file())


@pytest.fixture
def killed_writer():
    write_all(b"first", ["labels/b.txt"])
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER]).returncode == 9


def test_outputs_of_a_killed_writer_are_replaced(killed_writer):
    with (OUT / JOURNAL_NAME).open("a") as journal:
        journal.write('\n["labels/c.t')
    write_files(OUT, {"labels/notes.txt": "mine"})
    write_all(b"second", ["labels/a.txt", "metrics.json"])
    assert list_names() == [MANIFEST_NAME, "labels/a.txt", "labels/notes.txt", "metrics.json"]
    assert (OUT / "labels/a.txt").read_bytes() == b"second"


@pytest.mark.parametrize("name", NAMES)
def test_file_that_is_edited_or_added_after_a_kill_is_kept(killed_writer, name):
    files = read_tree(write_files(OUT, {name: "corrected"}))
    with pytest.raises(InputError, match=f"{Path(name).name}: would be overwritten"):
        write_all(b"second")
    assert {path: content for path, content in files.items() if "lock" not in str(path)} == read_tree(OUT)


def test_file_that_is_edited_during_the_block_is_kept_and_is_no_output():
    write_all(b"first")
    with pytest.raises(InputError), write_outputs(OUT, NAMES):
        write_files(OUT, {"metrics.json": "corrected"})
        write_json(OUT / "metrics.json", "second")
    with pytest.raises(InputError), write_outputs(OUT, NAMES[:1]) as outputs:
        write_files(OUT, {NAMES[0]: "corrected"})
        outputs.write_bytes(NAMES[0], b"second")
    for name in (NAMES[0], "metrics.json"):
        with pytest.raises(InputError):
            write_all(b"third", [name], clear=())
        assert (OUT / name).read_text() == "corrected"


@pytest.mark.parametrize("stored_content", [b"old", b"edited since", None])
def test_manifest_with_one_hash_for_a_directory_is_read(stored_content):
    directory_hash = stored_content and hashlib.sha256(hashlib.sha256(stored_content).hexdigest().encode()).hexdigest()
    write_files(OUT, {"labels/a.txt": "old", "labels/.git/HEAD": "main", MANIFEST_NAME: {"labels": directory_hash}})
    if stored_content == b"old":
        write_all(b"new", NAMES[:1])
        assert list(json.loads((OUT / MANIFEST_NAME).read_text())) == NAMES[:1]
    else:
        with pytest.raises(InputError):
            write_all(b"new", NAMES[:1])
    assert (OUT / "labels/a.txt").read_text() == ("new" if stored_content == b"old" else "old")
    assert (OUT / "labels/.git/HEAD").read_text() == "main"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.jpg", "a.png", "a_2.jpg"], ["a", "a_3", "a_2"]),
        (["x/a.jpg", "y/A.jpg", "z/a.jpg", "A_3.png", "a_3.jpg"], ["a", "A_2", "a_4", "A_3", "a_3_2"]),
        (["a .jpg", "a.jpg"], ["a_2", "a"]),
        (["\u00e9.jpg", "e\u0301.png"], ["\u00e9", "e\u0301_2"]),
    ],
)
def test_numbered_stem_is_no_other_files_stem(names, expected):
    assert make_unique_stems([Path(name) for name in names]) == expected

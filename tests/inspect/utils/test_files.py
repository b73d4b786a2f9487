import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import read_error_line, write_files

from insulator_inspect.utils.errors import InputError, run_command
from insulator_inspect.utils.files import (
    get_cache_directory,
    list_files,
    lock_output_directory,
    write_atomically,
    write_json,
)

WRITER_SCRIPT = """
import sys
from pathlib import Path
from insulator_inspect.utils.files import lock_output_directory, write_atomically

with (
    lock_output_directory(Path("out")),
    write_atomically(Path("out/a.txt")) as file,
    write_atomically(Path("out/b")) as directory,
):
    file.write_text("incomplete")
    (directory / "nested").mkdir(parents=True)
    print("ready", flush=True)
    sys.stdin.read()
"""


@contextmanager
def run_writer_then_kill():
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT], **pipes) as process:
        assert process.stdout.readline().strip() == b"ready"
        try:
            yield
        finally:
            process.kill()


def list_names(root):
    return [path.relative_to(root).as_posix() for path in list_files(Path(root))]


@pytest.mark.parametrize("link_name", ["a_link", "latest", "archive/latest"])
def test_linked_directory_is_listed_once_under_its_real_path(link_name):
    root = write_files(Path("flight"), {"day1/b.txt": "", "day1/sub/a.txt": "", "z.txt": "", "archive/.hidden": ""})
    (root / link_name).symlink_to((root / "day1").resolve())
    (root / "day1/cycle").symlink_to(root.resolve())
    (root / "a.txt").symlink_to("z.txt")
    assert list_names(root) == ["z.txt", "day1/b.txt", "day1/sub/a.txt"]
    assert list_files(root, keep_file_links=True) == [root / "a.txt", *list_files(root)]


def test_links_that_leave_the_root_are_followed_once():
    write_files(Path("card"), {"day1/a.txt": "", "b.txt": ""})
    Path("flight").mkdir()
    for name, target in {"first": "day1", "second": "day1", "b.txt": "b.txt", "broken.txt": "missing"}.items():
        Path("flight", name).symlink_to(f"../card/{target}")
    assert list_names("flight") == ["b.txt", "broken.txt", "first/a.txt"]


def test_lock_refuses_second_writer_and_is_released_by_sigkill():
    with (
        run_writer_then_kill(),
        pytest.raises(InputError, match=r"^out: another command .* wait"),
        lock_output_directory(Path("out")),
    ):
        pass
    with lock_output_directory(Path("out")):
        pass
    assert os.listdir("out") == []


def test_only_partial_files_of_killed_writers_are_removed():
    user_files = {".partial-notes.txt": "", ".partial-2024-results.txt": ""}
    write_files(Path("out"), {**user_files, ".partial-1-c.json": "has no lock file"})
    with run_writer_then_kill():
        write_json(Path("out/c.json"), 1)
        assert len([*Path("out").glob(".partial-*-a.txt"), *Path("out").glob(".partial-*-b/nested")]) == 2
    write_json(Path("out/c.json"), 2)
    assert set(os.listdir("out")) == {*user_files, "c.json", ".insulator.lock"}


def test_unused_output_directory_is_removed():
    with lock_output_directory(Path("out")):
        assert Path("out").is_dir()
    assert not Path("out").exists()


def test_vanished_output_directory_is_not_recreated(capsys):
    def write_after_removal(args):
        with lock_output_directory(Path("card/out")):
            shutil.rmtree("card")
            write_json(Path("card/out/results.json"), 1)

    assert run_command(write_after_removal, None) == 1
    assert "card/out: The output directory has disappeared; reconnect the drive" in read_error_line(capsys)
    assert not Path("card").exists()


def test_full_disk_names_the_path_and_keeps_the_old_file(capsys):
    def write_to_full_disk(args):
        with write_atomically(Path("out/results.json")) as temp_path:
            temp_path.write_text("half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_files(Path("out"), {"results.json": "old"})
    assert run_command(write_to_full_disk, None) == 1
    assert read_error_line(capsys).startswith("error: out/results.json: No space left on device; free space")
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"results.json": "old"}


def test_concurrent_writer_of_a_cache_directory_is_no_error():
    with write_atomically(directory := get_cache_directory() / "written-twice") as temp_path:
        write_files(temp_path, {"a.txt": "same"})
        write_files(directory, {"a.txt": "same"})
    assert os.listdir(directory) == ["a.txt"]
    assert not list(get_cache_directory().glob(".partial-*"))

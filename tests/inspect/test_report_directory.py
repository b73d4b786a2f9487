"""Repeated, interrupted and concurrent runs on one report directory."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash
from blobs import BROKEN_IMAGE, HEALTHY_IMAGE, TWO_DEFECT_IMAGE, save_image
from helpers import read_error_line, read_tree, write_files
from media import write_video

from insulator_inspect.inference.model_info import BUNDLED_MODEL
from insulator_inspect.io import discovery
from insulator_inspect.pipeline import batch, reconciliation, tasks
from insulator_inspect.store.database import Store
from insulator_inspect.utils.files import lock_output_directory

FLIGHT, REPORT = Path("flight"), Path("report")
NAMES = ["day1/a.jpg", "day1/b.jpg", "day2/c.jpg"]


def write_image(path, seed):
    """Write a scene with a defect, whose contents differ for each ``seed``."""
    return save_image(path, np.roll(BROKEN_IMAGE, 8 * seed, axis=0))


def write_flight(first_seed=0):
    return [write_image(FLIGHT / name, seed) for seed, name in enumerate(NAMES, first_seed)]


def read_summary():
    return json.loads((REPORT / "summary.json").read_bytes())


def assert_thumbnails_match(results):
    expected = {result.get("preview") for result in results.values()}
    expected |= {box.get("crop") for result in results.values() for box in result["boxes"]}
    assert {path.relative_to(REPORT).as_posix() for path in read_tree(REPORT / "pictures")} == expected - {None}


@pytest.fixture(autouse=True)
def single_worker(monkeypatch):
    monkeypatch.setattr("insulator_inspect.cli.get_cpu_count", lambda: 1)


@pytest.fixture
def first_results(run_inspect, blob_backend):
    """The results of a finished run in the fast mode."""
    write_flight()
    results = run_inspect("--fast")
    blob_backend.calls = 0
    return results


def test_content_id_is_the_hash_of_the_file(first_results):
    assert first_results["day1/a.jpg"]["content_id"] == xxhash.xxh3_128_hexdigest((FLIGHT / "day1/a.jpg").read_bytes())


@pytest.mark.parametrize("name", ["repairs.csv", "defects.csv", "report.html"])
def test_repeat_keeps_each_edit_of_an_export(run_inspect, first_results, name):
    path, exported = REPORT / name, (REPORT / name).read_text()
    for note in ("first note", "second note", None):
        if note:
            path.write_text(exported + note)
        run_inspect("--fast")
    assert [file.read_text() for file in sorted(REPORT.glob("*.edited-*"))] == [
        exported + "first note",
        exported + "second note",
    ]
    assert "second note" not in path.read_text()


def test_repeat_reads_no_unchanged_file(run_inspect, blob_backend, first_results, monkeypatch):
    for module in (tasks, reconciliation):
        monkeypatch.setattr(module, "compute_content_id", pytest.fail)
    monkeypatch.setattr(tasks, "read_metadata", pytest.fail)
    assert run_inspect("--fast") == first_results and blob_backend.calls == 0


@pytest.mark.parametrize("options", [["--fast"], ["--tiles"], ["--prune"]])
@pytest.mark.parametrize("keeps_one_file", [False, True])
def test_second_flight_with_the_same_names_is_refused(run_inspect, first_results, capsys, options, keeps_one_file):
    before, times = read_tree(REPORT), (FLIGHT / NAMES[0]).stat()
    for path in write_flight(10):
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    if keeps_one_file:
        write_image(FLIGHT / NAMES[0], 0)
    run_inspect(*options, status=2)
    assert "--replace" in read_error_line(capsys) and read_tree(REPORT) == before


def test_changed_file_of_the_same_size_is_refused(run_inspect):
    save_image(FLIGHT / "a.bmp", BROKEN_IMAGE)
    run_inspect()
    save_image(FLIGHT / "a.bmp", HEALTHY_IMAGE)
    run_inspect(status=2)


def test_second_flight_with_other_names_is_refused(run_inspect, first_results, capsys):
    before = read_tree(REPORT)
    shutil.rmtree(FLIGHT)
    write_image(FLIGHT / "d.jpg", 10)
    run_inspect(status=2)
    assert "other images" in read_error_line(capsys) and read_tree(REPORT) == before


@pytest.mark.parametrize("inputs", [["flight"], ["flight/day1/b.jpg"]])
def test_replace_discards_only_changed_results(run_inspect, blob_backend, first_results, inputs):
    save_image(FLIGHT / "day1/b.jpg", HEALTHY_IMAGE)
    results = run_inspect("--fast", "--replace", inputs=inputs)
    assert results == first_results | {"day1/b.jpg": results["day1/b.jpg"]} and blob_backend.calls == 1
    assert results["day1/b.jpg"]["status"] == "no_defect_found"
    assert_thumbnails_match(results)


@pytest.mark.parametrize("inputs", [["flight/day1/b.jpg"], ["flight/day2"], ["flight/day1", "flight/day1/a.jpg"]])
def test_repeat_on_some_inputs_keeps_the_other_results(run_inspect, blob_backend, first_results, inputs):
    assert run_inspect("--fast", inputs=inputs) == first_results and blob_backend.calls == 0
    assert read_summary()["flight"] == "flight"
    assert_thumbnails_match(first_results)


def test_report_is_extended_from_a_subdirectory_to_its_parent(run_inspect, blob_backend):
    write_flight()
    run_inspect("--fast", inputs=["flight/day1"])
    (FLIGHT / "day1/a.jpg").unlink()
    assert list(run_inspect("--fast")) == NAMES and blob_backend.calls == 3


def test_missing_file_keeps_its_result_until_prune(run_inspect, first_results):
    (FLIGHT / "day2/c.jpg").unlink()
    assert run_inspect("--fast") == first_results and read_summary()["absent_file_count"] == 1
    results = run_inspect("--fast", "--prune")
    assert list(results) == NAMES[:2]
    assert_thumbnails_match(results)


@pytest.mark.parametrize("options", [["--fast"], []])
def test_damaged_file_keeps_its_result(run_inspect, first_results, options):
    path = FLIGHT / "day1/a.jpg"
    data = path.read_bytes()
    path.write_bytes(data[:2000])
    results = run_inspect(*options, "--prune", status=3)
    assert results["day1/a.jpg"] == first_results["day1/a.jpg"] and read_summary()["damaged_files"] == ["day1/a.jpg"]
    assert_thumbnails_match(results)
    path.write_bytes(data)
    assert run_inspect("--fast") == first_results


def test_repaired_files_replace_their_errors(run_inspect):
    write_flight()
    write_files(FLIGHT, {"day1/a.jpg": b"", "raw.dng": b"raw"})
    video_data = write_video(FLIGHT / "v.avi", [BROKEN_IMAGE, HEALTHY_IMAGE, TWO_DEFECT_IMAGE], "mjpeg").read_bytes()
    (FLIGHT / "v.avi").write_bytes(video_data[: len(video_data) // 2])
    run_inspect("--fast", "--frame-stride", 1, status=3)
    write_image(FLIGHT / "day1/a.jpg", 0)
    assert run_inspect("--fast", inputs=["flight/day1/a.jpg"], status=3)["day1/a.jpg"]["status"] == "defect"
    write_image(FLIGHT / "raw.jpg", 9)
    (FLIGHT / "v.avi").write_bytes(video_data)
    assert list(run_inspect("--fast", "--frame-stride", 1)) == [*NAMES, "raw.jpg", "v.avi@0", "v.avi@1", "v.avi@2"]


def test_other_model_replaces_only_the_results_of_its_inputs(run_inspect, blob_backend, first_results):
    Path("other.onnx").write_bytes(BUNDLED_MODEL.read_bytes() + b" ")
    results = run_inspect("--fast", "--model", "other.onnx", inputs=["flight/day2"])
    assert [results[name] == first_results[name] for name in NAMES] == [True, True, False] and blob_backend.calls == 1
    assert results["day2/c.jpg"]["model_sha256"] == read_summary()["model"]["sha256"]
    assert read_summary()["other_settings_count"] == 2
    assert_thumbnails_match(results)


def test_moved_flight_and_moved_report_are_reused(run_inspect, blob_backend, first_results):
    shutil.move(shutil.copytree(FLIGHT, "copy"), "archive")
    shutil.rmtree(FLIGHT)
    REPORT.rename("moved")
    assert run_inspect("--fast", inputs=["archive"], out="moved") == first_results and blob_backend.calls == 0


def test_renamed_and_swapped_files_keep_their_results(run_inspect, blob_backend, first_results):
    for old_name, new_name in ((NAMES[0], "z.jpg"), (NAMES[1], NAMES[0]), (NAMES[2], "day2/d.jpg")):
        (FLIGHT / old_name).rename(FLIGHT / new_name)
    results = run_inspect("--fast")
    assert list(results) == [NAMES[0], "day2/d.jpg", "z.jpg"] and blob_backend.calls == 0
    assert results["z.jpg"] == first_results[NAMES[0]] | dict(path="z.jpg")


def test_files_moved_to_the_root_do_not_rename_the_others(run_inspect, blob_backend, first_results):
    for name in NAMES[:2]:
        (FLIGHT / name).rename(FLIGHT / Path(name).name)
    assert list(run_inspect("--fast")) == ["a.jpg", "b.jpg", NAMES[2]] and blob_backend.calls == 0


def test_prune_keeps_the_results_below_an_unreadable_directory(run_inspect, first_results, monkeypatch):
    scandir = os.scandir

    def scandir_or_fail(path):
        if str(path).endswith("day2"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir_or_fail)
        results = run_inspect("--fast", "--prune", status=3)
    assert results.pop("day2")["status"] == "unreadable" and results == first_results
    assert run_inspect("--fast") == first_results


def test_links_and_copies_count_once(run_inspect):
    write_flight()
    write_video(FLIGHT / "day1/v.mp4", [BROKEN_IMAGE])
    (FLIGHT / "a_link").symlink_to("day1")
    shutil.copytree(FLIGHT / "day1", FLIGHT / "day3")
    results = run_inspect("--fast", inputs=["flight", "flight/a_link/a.jpg"])
    assert list(results) == [*NAMES[:2], "day1/v.mp4@0", NAMES[2]]
    assert read_summary()["duplicate_files"] == {f"day3/{name}": f"day1/{name}" for name in ("a.jpg", "b.jpg", "v.mp4")}
    shutil.copytree(FLIGHT / "day2", FLIGHT / "backup")
    assert run_inspect("--fast") == run_inspect("--fast", inputs=["flight/a_link"]) == results


def test_missing_thumbnail_is_regenerated(run_inspect, blob_backend, first_results):
    (REPORT / first_results[NAMES[0]]["preview"]).unlink()
    assert run_inspect("--fast") == first_results and blob_backend.calls == 1
    assert_thumbnails_match(first_results)


def test_files_of_the_user_are_never_deleted_or_overwritten(run_inspect, first_results, capsys):
    user_files = {"pictures/tower_L7_101_closeup-1.jpg": b"a", f"pictures/{'0' * 20}-0.jpg": b"b", "notes.txt": b"c"}
    write_files(REPORT, user_files)
    run_inspect("--prune", inputs=["flight/day1"])
    assert {name: (REPORT / name).read_bytes() for name in user_files} == user_files
    for name in (first_results[NAMES[2]]["preview"], "photos.csv"):
        write_files(directory := REPORT if "/" in name else Path("mine"), {name: "mine"})
        run_inspect("--fast", out=str(directory), status=2)
        assert name in read_error_line(capsys) and (directory / name).read_text() == "mine"


def test_second_writer_is_refused(run_inspect, first_results, capsys):
    with lock_output_directory(REPORT):
        before = read_tree(REPORT)
        run_inspect(status=2)
        assert "another command" in read_error_line(capsys) and read_tree(REPORT) == before


def test_report_holds_no_absolute_path(run_inspect, tmp_path):
    write_flight()
    write_files(FLIGHT, {"bad.mp4": b"no video", "bad.png": b"\x89PNG\r\n\x1a\n", "bad.tif": b"II*\0", "a.dng": b""})
    (FLIGHT / "link.jpg").symlink_to(tmp_path / "nowhere")
    write_files(Path(), {"towers.csv": "tower,lat,lon\nT1,1,1\n"})
    run_inspect("--towers", tmp_path / "towers.csv", inputs=[tmp_path / FLIGHT], out=str(tmp_path / REPORT), status=3)
    assert not [path for path, data in read_tree(REPORT).items() if tmp_path.name.encode() in data]


def test_inputs_on_different_drives_are_named_from_their_own_directories():
    roots = discovery._find_roots([Path("/media/user/DCIM"), Path("/home/user/DCIM/a"), Path("/home/user/DCIM/b")])
    assert roots == {Path("/home/user/DCIM"): "DCIM/", Path("/media/user/DCIM"): "DCIM_2/"}


def test_disk_full_at_any_write_loses_nothing(run_inspect, capsys, monkeypatch):
    save_image(FLIGHT / "a.jpg", BROKEN_IMAGE[280:480, 300:500])
    write_video(
        FLIGHT / "b.avi",
        [frame[280:480, 300:500].copy() for frame in (BROKEN_IMAGE, HEALTHY_IMAGE, TWO_DEFECT_IMAGE)],
        "mjpeg",
    )
    expected = run_inspect("--fast", "--frame-stride", 1)
    remaining_counts, run_query = [], Store.run_query

    def run_query_until_full(store, statement, *parameters):
        is_write = statement.startswith(("INSERT", "REPLACE", "UPDATE", "RELEASE"))
        if is_write and not (remaining_counts and remaining_counts.pop()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return run_query(store, statement, *parameters)

    monkeypatch.setattr(batch, "COMMIT_INTERVAL_S", 0)
    for write_count in range(0, 30, 2):
        shutil.rmtree(REPORT)
        remaining_counts[:] = range(write_count + 1)
        with monkeypatch.context() as patch:
            patch.setattr(Store, "run_query", run_query_until_full)
            run_inspect("--fast", "--frame-stride", 1, status=1)
        assert "No space left on device; free space" in read_error_line(capsys)
        assert run_inspect("--fast", "--frame-stride", 1) == expected
        assert_thumbnails_match(expected)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_removed_card_stops_the_run_and_the_repeat_continues(
    run_inspect, blob_backend, capsys, monkeypatch, is_swapped
):
    write_flight()
    compute_content_id = tasks.compute_content_id

    def remove_card(path):
        if path.name == "b.jpg":
            FLIGHT.rename("removed")
            if is_swapped:
                write_flight(10)
        return compute_content_id(path)

    with monkeypatch.context() as patch:
        patch.setattr(tasks, "compute_content_id", remove_card)
        run_inspect("--fast", status=1)
    line = read_error_line(capsys)
    assert "day1/b.jpg" in line and "repeat the command" in line and not (REPORT / "report.html").exists()
    blob_backend.calls = 0
    assert list(run_inspect("--fast", inputs=["removed"])) == NAMES and blob_backend.calls == 2


@pytest.mark.parametrize(("failing_names", "expected_status"), [({"b.jpg"}, 3), ({"a.jpg", "b.jpg", "c.jpg"}, 1)])
def test_io_errors_stop_the_run_only_if_they_persist(run_inspect, monkeypatch, failing_names, expected_status):
    write_flight()
    open_path = Path.open

    def open_or_fail(path, *arguments, **options):
        if path.name in failing_names:
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        return open_path(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_or_fail)
        run_inspect("--fast", status=expected_status)
    assert [result["status"] for result in run_inspect("--fast").values()] == ["defect"] * 3


def test_stopped_video_is_marked_as_incomplete(run_inspect, monkeypatch):
    save_image(FLIGHT / "a.jpg", BROKEN_IMAGE)
    write_video(FLIGHT / "b.mp4", [BROKEN_IMAGE, HEALTHY_IMAGE])
    add_image = Store.add_image

    def interrupt_at_second_frame(store, result, image):
        if image.get("frame") == 1:
            raise KeyboardInterrupt
        add_image(store, result, image)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "add_image", interrupt_at_second_frame)
        run_inspect("--fast", "--frame-stride", 1, status=1)
    results = run_inspect("--fast", inputs=["flight/a.jpg"])
    assert (results["b.mp4@0"]["status"], results["b.mp4"]["status"]) == ("defect", "not_inspected")


def test_lost_store_of_an_unreviewed_report_is_rebuilt_from_its_exports(run_inspect, blob_backend, first_results):
    (REPORT / "report.sqlite").unlink()
    assert run_inspect("--fast", inputs=["flight/day2"]) == first_results and blob_backend.calls == 0
    assert_thumbnails_match(first_results)


def test_store_is_one_file_at_rest(first_results):
    assert [path.name for path in REPORT.glob("*sqlite*")] == ["report.sqlite"]
    assert [path.name for path in REPORT.glob(".*")] == [".insulator-outputs.json"]


def test_append_adds_other_cards_with_the_same_names(run_inspect, blob_backend, first_results, capsys):
    for card_index in (1, 2):
        for seed, name in enumerate(NAMES[:2], 10 * card_index):
            write_image(Path(f"card{card_index}/DCIM", name), seed)
        run_inspect("--fast", inputs=[f"card{card_index}/DCIM"], status=2)
        assert "--append" in read_error_line(capsys)
        results = run_inspect("--fast", "--append", inputs=[f"card{card_index}/DCIM"])
    assert list(results) == [f"{root}/{name}" for root in ("DCIM", "DCIM (2)") for name in NAMES[:2]] + [
        f"flight/{name}" for name in NAMES
    ]
    assert read_summary()["flight"] == "flight, DCIM, DCIM (2)"
    for options, directory in ((["--append"], "card1/DCIM"), ([], "card2/DCIM"), ([], "flight")):
        assert run_inspect("--fast", *options, inputs=[directory]) == results
    assert blob_backend.calls == 4
    run_inspect("--append", "--prune", status=2)

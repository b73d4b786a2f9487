import os
from functools import cache
from pathlib import Path

import pytest
from helpers import HAS_TORCH, run_train
from stored_formats.fixtures import restore_fixtures

from insulator_cli import defer_registration
from insulator_inspect.utils.files import write_atomically
from insulator_inspect.utils.parallel import get_cpu_count

if not HAS_TORCH:  # tests/inspect needs only the torch-free generator of synthetic scenes
    defer_registration()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Unlike xdist's own count, this respects a container's CPU quota."""
    return get_cpu_count()


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INSULATOR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def skip_slow_library_calls():
    """Skip the flush to disk, yapf's layout of a dumped config, and drawing a PDF. Subprocesses still do all three."""

    def save_empty_pdf(figure, path):
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(b"%PDF")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        if HAS_TORCH:
            patch.setattr("mmengine.config.config.FormatCode", lambda text, **options: (text + "\n", False))
            patch.setattr("insulator_plugin.visualization.plots.save_pdf", save_empty_pdf)
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_teacher():
    """The teacher is frozen, so every training run of a process can use the same one."""
    with pytest.MonkeyPatch.context() as patch:
        if HAS_TORCH:
            from insulator_plugin.engine.hooks import distillation

            patch.setattr(distillation, "load_teacher", cache(distillation.load_teacher))
        yield


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """A tiny YOLO dataset. Tests must not modify it."""
    from insulator_plugin.datasets.synthetic import write_scenes

    directory = tmp_path_factory.mktemp("data") / "scenes"
    write_scenes(directory, (8, 3, 4), (200, 130))
    return directory


@pytest.fixture(scope="session")
def finished_run(synthetic_dataset, tmp_path_factory, isolated_cache):
    """A finished run of AC-YOLO, eight steps long."""
    directory = tmp_path_factory.mktemp("runs") / "ac"
    assert run_train("ac_yolo_s", synthetic_dataset, directory, "--epochs", 2) == 0
    return directory


REAL_DATA = Path(os.environ["INSULATOR_DATA"]).resolve() if os.environ.get("INSULATOR_DATA") else None


@pytest.fixture(scope="session")
def real_data():
    if REAL_DATA is None:
        pytest.skip("needs real images: set INSULATOR_DATA to the directory that contains idd/ and cplid/")
    return REAL_DATA


@pytest.fixture
def stored_files(tmp_path):
    """The working directory, filled with the files that commit 005a90e wrote. See stored_formats/README.md."""
    return restore_fixtures(tmp_path)

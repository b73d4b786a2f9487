import shutil
from pathlib import Path

import blobs
import cv2
import pytest
from reviewing import Reviewer, read_results, write_flight, write_visit

from insulator_inspect.cli import main
from insulator_inspect.inference import onnx_detector


@pytest.fixture
def blob_backend(monkeypatch):
    backend = blobs.BlobBackend()
    monkeypatch.setattr(onnx_detector, "create_backend", lambda *arguments: backend)
    return backend


@pytest.fixture
def run_inspect(blob_backend):
    """Run the command on flight/ into report/ with the fake backend, and return the results by name."""

    def get_key(result):
        return f"{result['path']}@{result['frame']}" if "frame" in result else result["path"]

    def run(*options, inputs=("flight",), out="report", status=0):
        assert main([*map(str, inputs), "--out", out, *map(str, options)]) == status
        results = read_results(Path(out)) if status in (0, 3) else ()
        return {get_key(result): result for result in results}

    thread_count = cv2.getNumThreads()
    yield run
    cv2.setNumThreads(thread_count)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache that holds no other test's paths of identical images."""
    monkeypatch.setenv("INSULATOR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def reviewer(run_inspect, empty_cache):
    """A ``Reviewer`` of the report of ``write_flight``."""
    write_flight()
    run_inspect("--fast", "--towers", "towers.csv")
    return Reviewer()


@pytest.fixture
def inspect_visit(run_inspect, empty_cache):
    """Inspect a ``write_visit`` of ``year`` into the directory "rYEAR", and return its ``Reviewer``."""

    def inspect(year, *options, **towers):
        write_visit(f"flight{year}", year, **towers)
        run_inspect("--fast", "--towers", "towers.csv", *options, inputs=[f"flight{year}"], out=f"r{year}")
        return Reviewer(f"r{year}")

    return inspect


@pytest.fixture
def stored_reviews(tmp_path, empty_cache):
    """The working directory, filled with the files that commit b26e82f wrote. See stored_formats/README.md."""
    return shutil.copytree(Path(__file__).parents[1] / "stored_formats/b26e82f", tmp_path, dirs_exist_ok=True)

"""The real engines, with the bundled model."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from blobs import BROKEN_IMAGE, save_image
from helpers import run_insulator, run_python

from insulator_inspect import InputError, Inspector
from insulator_inspect.inference import backends
from insulator_inspect.inference.model_info import BUNDLED_MODEL
from insulator_inspect.inference.onnx_detector import OnnxDetector
from insulator_inspect.io.images import read_image


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_command_opens_no_connection_and_imports_no_torch(engine, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # where telemetry would keep its identifier and its queue
    save_image(Path("a.jpg"), BROKEN_IMAGE)
    for name in ("CI", "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    code = """if True:
        import os, sys
        def refuse(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork", "subprocess.Popen"):
                os._exit(9)
        sys.addaudithook(refuse)
        from insulator_inspect.cli import main
        print(main(["a.jpg", "--out", "report", "--engine", sys.argv[1]]), *sys.modules)
    """
    status, *modules = run_python("-c", code, engine).splitlines()[-1].split()
    assert status == "0" and engine in modules and not Path("home").exists()
    assert not [name for name in modules if name.startswith(("torch", "mmcv", "mmdet", "mmengine", "insulator_plugin"))]


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
def test_concurrent_first_inferences_do_not_deadlock(engine):
    code = """if True:
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        from insulator_inspect import Inspector
        sys.setswitchinterval(1e-6)
        engine, barrier = Inspector(engine=sys.argv[1]).detector.backend, threading.Barrier(16)
        def infer(pixels):
            barrier.wait()
            return engine(pixels)
        list(ThreadPoolExecutor(16).map(infer, np.zeros((16, 1, 64, 64, 3), np.uint8)))
    """
    for _ in range(4 if engine == "openvino" else 1):  # the race can occur only once per process
        run_python("-c", code, engine, timeout=60)


def test_engines_agree_within_int8_tolerance(synthetic_dataset):
    image = read_image(next(synthetic_dataset.rglob("*.jpg")), 320)[0][None, :192]
    first, second = (OnnxDetector(BUNDLED_MODEL, name).backend(image) for name in ("openvino", "onnxruntime"))
    assert np.abs(first[0] - second[0]).mean() < 1 and np.abs(first[1] - second[1]).max() < 0.08


def test_batched_engine_gives_the_boxes_of_single_passes(synthetic_dataset, monkeypatch):
    """The cuda engine runs here with the CPU's execution provider."""
    monkeypatch.setitem(backends._PROVIDERS, "cuda", ["CPUExecutionProvider"])
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: None)
    paths = sorted(synthetic_dataset.rglob("*.jpg"))[:6]
    image = cv2.vconcat([cv2.resize(read_image(path, 320)[0], (320, 240)) for path in paths])
    image = cv2.resize(image, None, fx=3, fy=3)
    with monkeypatch.context() as context:
        context.setattr(backends, "CUDA_BATCH_SIZE", 1)
        expected = Inspector(mode="tiles", min_score=0.05, engine="cuda").inspect(image)
    batch_sizes, run_backend = [], backends.OnnxRuntimeBackend.__call__
    monkeypatch.setattr(
        backends.OnnxRuntimeBackend,
        "__call__",
        lambda backend, images: batch_sizes.append(len(images)) or run_backend(backend, images),
    )
    assert Inspector(mode="tiles", min_score=0.05, engine="cuda").inspect(image) == expected
    assert expected["boxes"] and max(batch_sizes) > 1


def test_batch_of_mixed_sizes_keeps_its_order(synthetic_dataset):
    detector, paths = OnnxDetector(BUNDLED_MODEL, "onnxruntime"), sorted(synthetic_dataset.rglob("*.jpg"))
    images = [read_image(path, side)[0] for path, side in zip(paths, (320, 256, 315, 256), strict=False)]
    for image, detections in zip(images, detector.detect_batch(images), strict=True):
        assert len(detections)
        np.testing.assert_allclose(detections.xyxy, detector(image).xyxy, atol=0.01)


def test_boxes_do_not_depend_on_cache_state(synthetic_dataset, monkeypatch, tmp_path):
    def detect_boxes(cache):
        monkeypatch.setenv("INSULATOR_CACHE", str(tmp_path / cache))
        return Inspector(mode="fast", min_score=0.001).inspect(synthetic_dataset / "images/test/test000.jpg")["boxes"]

    first = detect_boxes("cache")
    (compiled,) = Path("cache/openvino-f32").iterdir()
    written = compiled.stat().st_mtime_ns
    assert first and detect_boxes("cache") == first and compiled.stat().st_mtime_ns == written
    half = compiled.read_bytes()[: compiled.stat().st_size // 2]
    compiled.unlink()
    compiled.write_bytes(half)  # as a kill leaves it
    Path("a file").touch()
    assert detect_boxes("cache") == detect_boxes("a file") == first
    monkeypatch.setattr("os.access", lambda path, mode: False)  # root may write anywhere, whatever the mode
    assert detect_boxes("read-only") == first and not any(Path("read-only/openvino-f32").iterdir())


@pytest.mark.parametrize("engine", ["auto", "onnxruntime"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda model: model[:5000], "cannot be run as an ONNX model"),
        (lambda model: re.sub(rb'"format_version": \d', b'"format_version": 9', model), "format version 9"),
        (lambda model: model.replace(b"\n\tinsulator", b"\n\tsomething"), "insulator export"),
    ],
)
def test_invalid_model_is_refused(engine, change, reason):
    Path("model.onnx").write_bytes(change(BUNDLED_MODEL.read_bytes()))
    with pytest.raises(InputError, match=reason):
        Inspector("model.onnx", engine=engine)


@pytest.mark.parametrize("mode", ["fast", "closer", "tiles"])
def test_extreme_aspect_ratios(mode):
    inspector = Inspector(mode=mode, min_score=0.001)
    for height, width in ((1, 1), (2, 3000), (1500, 5)):
        result = inspector.inspect(np.random.default_rng(0).integers(0, 255, (height, width, 3), dtype=np.uint8))
        assert (result["width"], result["height"]) == (width, height)
        assert all(
            0 <= x1 <= x2 <= width and 0 <= y1 <= y2 <= height
            for x1, y1, x2, y2 in (b["xyxy"] for b in result["boxes"])
        )


def test_accuracy_on_full_size_images(real_data):
    for kind in ("images", "labels"):  # without the other splits, which would all be searched for near-duplicates
        shutil.copytree(real_data / "idd" / kind / "test_fullsize", Path("data", kind, "test"))
    Path("data/classes.txt").write_text("pollution-flashover\nbroken\ninsulator")
    assert run_insulator("test", "bundled", "--data", "data", "--work-dir", ".") == 0
    modes = json.loads(Path("metrics.json").read_text())["modes"]
    assert min(mode["mAP50"][0] for mode in modes.values()) > 68

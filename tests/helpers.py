"""Shared test utilities. Torch and ``insulator_plugin`` are imported on use: tests/inspect runs without them."""

import json
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image
from stored_formats.fixtures import NARROW_OPTIONS

REPO = Path(__file__).resolve().parents[1]
HAS_TORCH = find_spec("torch") is not None
MMYOLO_TOOLS = Path(find_spec("mmyolo").origin).parent / ".mim" / "tools" if HAS_TORCH else None


def run_insulator(*arguments):
    pytest.importorskip("torch")
    from insulator_plugin.commands import main

    return main([str(argument) for argument in arguments])


def build_train_arguments(config, data, directory, *arguments, options=()):
    """Return the arguments of a training run that takes seconds."""
    options = ["train_dataloader.batch_size=2", *options]
    return [config, "--data", data, "--work-dir", directory, "--image-size", 128, *arguments, "--cfg-options", *options]


def run_train(*arguments, **options):
    return run_insulator("train", *build_train_arguments(*arguments, **options))


def call_at_step(step, callback=lambda: signal.raise_signal(signal.SIGINT)):
    """A context manager in which ``callback``, by default Ctrl-C, runs after the given number of optimizer steps."""
    from mmengine.optim import OptimWrapper

    steps, update_params = count(1), OptimWrapper.update_params

    def update_params_and_call(*args, **kwargs):
        update_params(*args, **kwargs)
        if next(steps) == step:
            callback()

    return mock.patch.object(OptimWrapper, "update_params", update_params_and_call)


def run_python(*arguments, timeout=600):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=timeout)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]
    return process.stdout


def read_error_line(capsys):
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error:")]
    assert len(lines) == 1, lines
    return lines[0]


def build_tile(image, xyxy, labels, center_box=None):
    from insulator_plugin.datasets.tile import Tile, build_pyramid

    size_wh, ignored = np.array(image.shape[1::-1]), np.zeros(len(labels), bool)
    return Tile(build_pyramid(image), size_wh, np.array(xyxy, float), np.array(labels), ignored, center_box)


def create_texture(seed, size_wh=(200, 100)):
    """Return a random image that is uncorrelated with that of any other seed."""
    blocks = np.random.default_rng(seed).integers(0, 256, (15, 20, 3), dtype=np.uint8)
    return cv2.resize(blocks, size_wh, interpolation=cv2.INTER_CUBIC)


def write_image(path, image=None, orientation=None, gps=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif.update({274: orientation} if orientation else {})
    exif.update({34853: gps} if gps else {})
    Image.fromarray(create_texture(0) if image is None else image).save(path, exif=exif, quality=95)
    return path


def write_files(root, files):
    """None is a 200 x 100 image, a dict is JSON, and text or bytes are written as they are."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_image(path)
        else:
            text = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def build_voc_xml(*objects, size=(200, 100), extra=""):
    tags = "<object><bndbox><ymax>{4}</ymax><xmin>{1}</xmin><xmax>{3}</xmax><ymin>{2}</ymin></bndbox>"
    tags += "<name>{0}</name></object>"
    body = "".join(tags.format(*fields) for fields in objects)
    return f"<annotation>{extra}<size><width>{size[0]}</width><height>{size[1]}</height></size>{body}</annotation>"


def train_narrow(*arguments, options=()):
    """Train an AC-YOLO of 144,000 parameters for one epoch. ``arguments`` can override any option."""
    options = [*(f"{key}={value}" for key, value in NARROW_OPTIONS.items()), "train_dataloader.batch_size=2", *options]
    return run_insulator("train", "ac_yolo_s", "--image-size", 64, "--epochs", 1, *arguments, "--cfg-options", *options)


@contextmanager
def limit_file_size(byte_count):
    """Make writes past ``byte_count`` fail as on a full disk, in this process and those that it starts."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_tree(directory):
    """Map the path of each file below ``directory`` to its bytes."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}

"""Write the fixtures in 005a90e/. Run it with a checkout of that commit as PYTHONPATH: ``generate.py OUTPUT``."""

import json
import os
import shutil
import signal
import sys
import tempfile
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch
from fixtures import NARROW_OPTIONS, ROOT_PLACEHOLDER, describe_runner, replace_root
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

from insulator_inspect import Inspector
from insulator_inspect.command import main as inspect_main
from insulator_plugin.commands import main
from insulator_plugin.datasets.choice import DataChoice
from insulator_plugin.datasets.synthetic import draw_scene, write_scenes
from insulator_plugin.engine.config import load_config
from insulator_plugin.engine.new_run import RunRequest
from insulator_plugin.engine.training import build_runner
from insulator_plugin.evaluation.rows import score_run, write_row
from insulator_plugin.evaluation.trained import Trained

CONFIG_NAMES = (
    *("ac_yolo_s_paper", "dsmh_yolov4", "dsmh_yolov4_paper", "mobilenetv3_yolov4_paper", "xu_scse_yolov4", "yolov4"),
    *("inspector", "yolov5_s", "yolox_s", "yolov7_l", "yolov8_s", "retinanet", "faster_rcnn", "yolov3", "ssd"),
)
IMAGE_SIZE_WH = (160, 128)
STOP_STEP = 1200


def train_narrow_run():
    steps = count(1)

    def interrupt_at_stop_step(*_):
        if next(steps) == STOP_STEP:
            signal.raise_signal(signal.SIGINT)

    options = [f"{key}={value}" for key, value in NARROW_OPTIONS.items()]
    arguments = ["--data", "split", "--work-dir", "run", "--image-size", "160", "--epochs", "300"]
    with register_optimizer_step_post_hook(interrupt_at_stop_step):
        assert main(["train", "ac_yolo_s", *arguments, "--cfg-options", *options, "precision=fp32"]) == 1


def write_run_config(name):
    changes = {"from_scratch": True, "train_dataloader.batch_size": 2} | ({} if name == "ssd" else {"image_size": 96})
    with tempfile.TemporaryDirectory() as run_directory:
        runner = build_runner(RunRequest(load_config(name, changes), DataChoice("split"), Path(run_directory)), changes)
        text = Path(run_directory, "config.py").read_text()
    Path("configs", name).mkdir(parents=True)
    Path("configs", name, "config.py").write_text(text.replace(run_directory, f"{Path.cwd()}/configs/{name}"))
    return describe_runner(runner)


def write_flight():
    Path("flight/day1").mkdir(parents=True)
    latitude_seconds = {"DJI_0001.JPG": 0, "DJI_0002.JPG": 10, "day1/DJI_0001.JPG": 50, "no_gps.jpg": None}
    for index, (name, seconds) in enumerate(latitude_seconds.items()):
        exif = Image.Exif()
        if seconds is not None:
            exif[34853] = {1: "N", 2: (45, 0, seconds), 3: "E", 4: (7, 0, 0)}
        with Image.open(f"data/images/train/train{index:03}.jpg") as image:
            image.save(Path("flight", name), exif=exif, quality=90)
    Path("flight/truncated.jpg").write_bytes(Path("flight/no_gps.jpg").read_bytes()[:2000])
    Path("flight/notes.txt").write_text("Generated scenes and positions.\n")
    writer, rng = (
        cv2.VideoWriter("flight/clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, IMAGE_SIZE_WH),
        np.random.default_rng(0),
    )
    for _ in range(5):
        writer.write(draw_scene(rng, IMAGE_SIZE_WH)[0])
    writer.release()
    Path("towers.csv").write_text("tower,latitude,longitude\nT1,45.0,7.0\nT2,45.0028,7.0\nT3,45.1,7.0\n")


def write_fixtures():
    write_scenes(Path("data"), (60, 0, 0), IMAGE_SIZE_WH)
    assert main(["dataset", "split", "data", "--out", "split", "--shares", "0.8", "0.1", "0.1"]) == 0
    train_narrow_run()
    assert main(["export", "run/config.py", "run/best.pth", "--out", "model.onnx"]) == 0
    write_row(Path("rows/ac_yolo_s.json"), score_run(Path("run"), DataChoice(), ["test"], {}))
    write_flight()
    options = ["--model", "model.onnx", "--towers", "towers.csv", "--frame-stride", "2", "--engine", "onnxruntime"]
    assert inspect_main(["flight", "--out", "report", *options]) == 3

    expected = dict(configs={name: write_run_config(name) for name in CONFIG_NAMES})
    for name in ("best.pth", "last.pth"):
        results = Trained.load("run/config.py", Path("run", name)).predict()[0]
        rows = {Path(r.path).name: np.c_[r.xyxy, r.scores, r.labels][r.scores > 0.2] for r in results}
        expected[name] = {image_name: boxes.round(4).tolist() for image_name, boxes in rows.items()}
    inspector = Inspector("model.onnx", "fast", engine="onnxruntime")
    expected["model.onnx"] = {name: inspector.inspect(Path("data/images/train", name))["boxes"] for name in rows}
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    for path in Path("run").iterdir():
        if path.is_dir():  # the logs and scores describe the machine
            shutil.rmtree(path)


if __name__ == "__main__":
    torch.set_num_threads(1)
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_fixtures()
    replace_root(Path.cwd(), str(Path.cwd()), ROOT_PLACEHOLDER)

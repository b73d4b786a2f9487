"""Each family overfits four real images, which requires consistent boxes, classes and scaling."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import run_insulator

from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.annotations.writers import write_annotations

# Image size and epochs, of two steps each.
FAMILIES = dict(
    ac_yolo_s=(256, 80),
    dsmh_yolov4=(256, 80),
    yolox_s=(320, 150),
    yolov7_l=(256, 220),
    yolov8_s=(320, 100),
    yolov6_s=(320, 150),
    rtmdet_s=(320, 300),
    ppyoloe_plus_s=(320, 150),
    retinanet=(320, 80),
    faster_rcnn=(320, 40),
    yolov3=(256, 80),
    ssd=(300, 80),
)


@pytest.mark.skipif(not os.environ.get("INSULATOR_OVERFIT"), reason="minutes each: set INSULATOR_OVERFIT=1")
@pytest.mark.parametrize("name", FAMILIES)
def test_family_overfits_four_images(name, real_data):
    annotations = read_annotations(real_data / "cplid")
    defective = [record for record in annotations.get_split("train") if len({box.label for box in record.boxes}) == 2]
    write_annotations(
        replace(annotations, records=[replace(r, splits={"train", "val"}) for r in defective[:4]]), "voc", Path("four")
    )
    stage = "train_dataloader.dataset.pipeline.0.stages.0"
    settings = ["0.box_centered_prob=0", "0.mosaic_prob=0", "1.zoom_range=(1,1)", "2.prob=0"]
    settings += ["3.horizontal_prob=0", "3.vertical_prob=0", "3.transpose_prob=0", "4.crop_fraction=(1,0.75)"]
    options = [f"{stage}.end_progress=1", *(f"{stage}.transforms.{setting}" for setting in settings)]
    options += ["train_dataloader.batch_size=2", "train_cfg.validations=1"]
    schedule = "--image-size", FAMILIES[name][0], "--epochs", FAMILIES[name][1]
    assert (
        run_insulator("train", name, "--data", "four", "--work-dir", "run", *schedule, "--cfg-options", *options) == 0
    )
    assert run_insulator("test", name, "run/best.pth", "--split", "train") == 0
    assert json.loads(Path("run/scores/best-train/metrics.json").read_text())["mAP50"] >= 90

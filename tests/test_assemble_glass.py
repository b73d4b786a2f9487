import csv
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from insulator_plugin.datasets.annotations.reading import read_annotations

TOOLS = Path(__file__).parents[1] / "tools"


def run_assembly(*arguments):
    return subprocess.run([sys.executable, TOOLS / "assemble_glass.py", *arguments], capture_output=True, text=True)


def test_assembly_gives_the_dataset_of_the_model_card(tmp_path):
    jpeg = cv2.imencode(".jpg", np.zeros((640, 640, 3), np.uint8))[1].tobytes()
    for row in csv.DictReader((TOOLS / "glass_labels.csv").read_text().splitlines()):
        (directory := tmp_path / "downloads" / row["source"] / "images").mkdir(parents=True, exist_ok=True)
        (directory / row["file_name"]).write_bytes(jpeg)
    arguments = tmp_path / "downloads", "--out", tmp_path / "glass"
    assert run_assembly(*arguments).returncode == 0
    annotations = read_annotations(tmp_path / "glass")
    assert [len(annotations.get_split(split)) for split in ("train", "val")] == [575, 70]
    box_counts = Counter(box.label for record in annotations.records for box in record.boxes)
    assert box_counts == {"insulator": 1571, "missing-disc": 485}
    assert sum(record.discs is not None for record in annotations.records) > 300 and not annotations.issues
    assert "already exists" in run_assembly(*arguments).stderr


def test_missing_images_are_reported_and_nothing_is_written(tmp_path):
    process = run_assembly(tmp_path, "--out", tmp_path / "glass")
    assert process.returncode == 2
    assert "645 of 645 images were not found" in process.stderr
    assert not (tmp_path / "glass").exists()

"""Write the fixtures in b26e82f/: ``generate_b26e82f.py OUTPUT``.

Run it with a checkout of that commit, and its tests/, as PYTHONPATH.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from blobs import BROKEN_IMAGE, HEALTHY_IMAGE, TWO_DEFECT_IMAGE, BlobBackend, save_image
from fixtures import restore_fixtures
from media import write_video
from PIL import Image
from reviewing import TOWER_LIST, Reviewer

from insulator_cli import main
from insulator_inspect import Inspector
from insulator_inspect.cli import main as inspect_main
from insulator_inspect.inference import onnx_detector

OPTIONS = ["--model", "model.onnx", "--fast", "--towers", "towers.csv", "--frame-stride", "2"]


def export_model(version_1_directory):
    run_directory = version_1_directory / "run"
    arguments = [str(run_directory / "config.py"), str(run_directory / "best.pth")]
    assert main(["export", *arguments, "--out", str(version_1_directory / "export/model.onnx")]) == 0
    shutil.copy(version_1_directory / "export/model.onnx", "model.onnx")
    inspector = Inspector("model.onnx", "fast", engine="onnxruntime")
    paths = sorted(version_1_directory.glob("data/images/train/train00[0-3].jpg"))
    Path("expected.json").write_text(json.dumps({path.name: inspector.inspect(path)["boxes"] for path in paths}) + "\n")


def review_version_1_report(version_1_directory):
    """Without the source files, the decisions are stored under provisional image keys."""
    shutil.copytree(version_1_directory / "report", "upgraded_report")
    shutil.rmtree(version_1_directory / "flight")
    reviewer = Reviewer("upgraded_report")
    reviewer.confirm_box("no_gps.jpg", "pollution-flashover")
    reviewer.post_operation("draw", "clip.avi@2", label="broken", xyxy=[50, 60, 70, 80])
    reviewer.export_report()


def save_dated_image(name, image, position, year):
    path = save_image(Path(name), image, position)
    with Image.open(path) as stored_image:
        exif = stored_image.getexif()
        exif.get_ifd(34665)[36867] = f"{year}:05:04 10:00:00"
        stored_image.save(path, exif=exif, quality=60)


def write_earlier_report():
    save_dated_image("earlier_flight/x.jpg", np.roll(BROKEN_IMAGE, 32, axis=1), (45, 7), 2025)
    save_dated_image("earlier_flight/y.jpg", np.roll(TWO_DEFECT_IMAGE, 64, axis=1), (45.02, 7), 2025)
    assert inspect_main(["earlier_flight", "--out", "earlier_report", *OPTIONS]) == 0
    reviewer = Reviewer("earlier_report")
    reviewer.confirm_box("x.jpg")
    reviewer.confirm_box("y.jpg")
    reviewer.change_box("edit", "y.jpg", priority="high", comment="urgent since 2025")
    reviewer.export_report()


def write_report():
    images = dict(
        a=(BROKEN_IMAGE, (45, 7)),
        b=(np.roll(BROKEN_IMAGE, 96, axis=0), (45.0001, 7)),
        c=(HEALTHY_IMAGE, (45, 7)),
        d=(TWO_DEFECT_IMAGE, (45.01, 7)),
        no_position=(np.roll(TWO_DEFECT_IMAGE, 16, axis=0), None),
        pruned=(np.roll(BROKEN_IMAGE, 160, axis=0), (45.01, 7)),
    )
    for name, (image, position) in images.items():
        save_dated_image(f"flight/{name}.jpg", image, position, 2026)
    frames = [np.roll(BROKEN_IMAGE[::2, ::2], 8 * index, axis=1) for index in range(7)]
    write_video(Path("flight/clip.avi"), frames, "mjpeg")
    shutil.copy("flight/c.jpg", "flight/copy_of_c.jpg")
    Path("flight/truncated.jpg").write_bytes(Path("flight/a.jpg").read_bytes()[:2000])
    Path("flight/notes.txt").write_text("Generated scenes and positions.\n")
    arguments = ["flight", "--out", "report", *OPTIONS]
    assert inspect_main([*arguments, "--previous", "earlier_report"]) == 3

    reviewer = Reviewer(added_classes=["nest"])
    reviewer.confirm_box("a.jpg")
    reviewer.change_box("edit", "a.jpg", priority="low", comment="top string")
    reviewer.change_box("edit", "b.jpg", priority="high", comment="=third disc 绝缘子")
    reviewer.merge_boxes("a.jpg", "b.jpg")
    reviewer.post_operation("draw", "c.jpg", label="nest", xyxy=[500, 350, 540, 390])
    reviewer.post_operation("mark", "c.jpg", is_fully_checked=True)
    reviewer.dismiss_box("d.jpg", "flashover")
    reviewer.change_box("move", "d.jpg", xyxy=[405, 345, 470, 405])
    reviewer.confirm_box("d.jpg", label="flashover")
    reviewer.confirm_box("no_position.jpg")
    operation_id = reviewer.dismiss_box("no_position.jpg", "flashover")["operation_id"]
    reviewer.post_operation("undo", operation_id=operation_id)
    reviewer.confirm_box("clip.avi@2")
    reviewer.change_box("split", "clip.avi@6")
    reviewer.post_operation("draw", "clip.avi@4", label="flashover", xyxy=[400, 170, 430, 200])
    reviewer.confirm_box("pruned.jpg")
    reviewer.export_report()
    Path("flight/pruned.jpg").rename("pruned.jpg")
    assert inspect_main([*arguments, "--prune"]) == 3


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["INSULATOR_CACHE"] = f"{temp_directory}/cache"
        restored_directory = restore_fixtures(Path(temp_directory, "005a90e"))
        export_model(restored_directory)
        review_version_1_report(restored_directory)
        onnx_detector.create_backend = lambda *arguments: BlobBackend()
        Path("towers.csv").write_text(TOWER_LIST)
        write_earlier_report()
        write_report()

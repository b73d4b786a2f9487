#!/usr/bin/env python
"""Build the bundled model's glass dataset from its publishers' images and glass_labels.csv. See docs/model-card.md."""

import argparse
import csv
import shutil
from pathlib import Path

CLASSES = ("pollution-flashover", "broken", "insulator", "missing-disc")
LABELS_PATH = Path(__file__).with_name("glass_labels.csv")
DISC_POINTS_PATH = Path(__file__).with_name("glass_disc_points.csv")


def main() -> None:
    """Write a YOLO dataset, only if every image is found and the output directory is new."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR", help="searched recursively, by file name")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    with LABELS_PATH.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    paths = {path.name: path for directory in args.directories for path in sorted(directory.rglob("*"))}
    if missing := [f"{row['file_name']} of {row['source']}" for row in rows if row["file_name"] not in paths]:
        parser.error(f"{len(missing)} of {len(rows)} images were not found, such as {missing[0]}")
    if args.out.exists():
        parser.error(f"--out {args.out} already exists")
    for row in rows:
        image_path = args.out / "images" / row["split"] / row["file_name"]
        label_path = args.out / "labels" / row["split"] / f"{image_path.stem}.txt"
        for path in (image_path, label_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(paths[row["file_name"]], image_path)
        label_path.write_text(row["yolo_boxes"].replace(";", "\n"))
    (args.out / "classes.txt").write_text("\n".join(CLASSES))
    shutil.copyfile(DISC_POINTS_PATH, args.out / "disc_points.csv")
    print(f"Wrote {len(rows)} images to {args.out}")


if __name__ == "__main__":
    main()

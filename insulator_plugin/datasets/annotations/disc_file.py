"""Reads and writes a dataset's disc_points.csv. docs/data.md describes its columns."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from insulator_inspect.io.tables import read_table

from .disc_labels import DiscLabels, concatenate_disc_labels
from .file_index import FileIndex
from .structures import ImageAnnotation, ValidationIssue

DISC_FILE_NAME = "disc_points.csv"
DISC_COLUMNS = ("image", "region", "centers", "missing_positions")
MAX_OVERHANG = 1.0  # of a point beyond the image, as a fraction of its side; more suggests pixel coordinates


def format_disc_row(image_name: str, region: Sequence[float], centers: np.ndarray, is_missing: np.ndarray) -> list[str]:
    """Return the cells for one string, whose ``region`` xyxy and (N, 2) ``centers`` are fractions of the image."""
    return [
        image_name,
        "{:.4f}/{:.4f} {:.4f}/{:.4f}".format(*region),
        " ".join(f"{x:.4f}/{y:.4f}" for x, y in centers),
        " ".join(map(str, np.flatnonzero(is_missing) + 1)),
    ]


def write_disc_file(directory: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write the rows of ``format_disc_row`` into a dataset's root ``directory``."""
    with (directory / DISC_FILE_NAME).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([DISC_COLUMNS, *rows])


def _parse_points(column: str, text: str) -> np.ndarray:
    try:
        points = np.array([(float(x), float(y)) for x, y in (point.split("/") for point in text.split())])
    except ValueError:
        raise ValueError(f"{column} must be points x/y with spaces between them, got {text[:60]!r}") from None
    if not (np.abs(points - 0.5) <= 0.5 + MAX_OVERHANG).all():
        raise ValueError(f"{column} must be fractions of the image's width and height, got {text[:60]!r}")
    return points.reshape(-1, 2)


def _parse_string(region_text: str, centers_text: str, missing_text: str) -> DiscLabels:
    region, centers = _parse_points("region", region_text), _parse_points("centers", centers_text)
    if len(region) != 2 or (region[0] >= region[1]).any():
        raise ValueError(f"region must be a top left and a bottom right corner, got {region_text!r}")
    if len(centers) == 1 or not np.diff(centers, axis=0).any(1).all():
        raise ValueError(f"centers must be empty or at least two distinct points, got {centers_text[:60]!r}")
    positions, missing_positions = [str(index + 1) for index in range(len(centers))], missing_text.split()
    if not set(missing_positions) <= set(positions):
        raise ValueError(f"missing_positions must be integers from 1 to {len(centers)}, got {missing_text!r}")
    return DiscLabels.from_string(region.ravel().tolist(), centers, np.isin(positions, missing_positions))


def add_disc_labels(file_index: FileIndex, records: Mapping[Path, ImageAnnotation]) -> list[ValidationIssue]:
    """Set the ``discs`` of ``records`` from the file in the dataset's root, if there is one, and return the issues."""
    if not (path := file_index.root / DISC_FILE_NAME).is_file():
        return []
    strings_by_image, issues = defaultdict(list), []
    for line, (image_name, *cells) in read_table(path, *([name] for name in DISC_COLUMNS)):
        if (image_path := file_index.find_image(image_name, path)) is None or image_path not in records:
            issues.append(ValidationIssue("disc labels with no image left out", f"{path}:{line}", image_name))
            continue
        try:
            strings_by_image[image_path].append(_parse_string(*cells))
        except ValueError as error:
            issues.append(ValidationIssue("invalid disc labels", f"{path}:{line}", str(error), is_fatal=True))
    for image_path, strings in strings_by_image.items():
        to_pixels = np.diag([*records[image_path].size_wh, 1])
        records[image_path].discs = concatenate_disc_labels(strings).clip((0, 0, 1, 1)).transform(to_pixels)
    return issues

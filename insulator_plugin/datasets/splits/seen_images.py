"""Recognizes the images that the shipped models were trained on, from a perceptual hash of each.

A hash is the sign of a thumbnail's detail. It matches a copy that is renamed, resized, recompressed, re-exposed,
flipped or rotated by 90 degrees. ``tools/hash_training_images.py`` writes the list.
"""

import base64
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from insulator_inspect.io.tables import read_table
from insulator_inspect.utils.files import write_text_atomically
from insulator_inspect.utils.parallel import map_with_progress

from ..annotations.structures import AnnotationSet, ImageAnnotation
from .grouping.near_duplicates import apply_dihedral, compute_detail, read_thumbnail

HASH_TABLE = Path(__file__).with_name("seen_images.csv")
HASH_SIDE_PX = 24
# Copies have 0.95 or more, other photos 0.67 or less, and a drawn bar on a plain sky up to 0.91.
MIN_AGREEMENT = 0.92
HELD_OUT_SPLITS = ("val", "test")


class SeenImages(NamedTuple):
    """The hashes of N distinct training images."""

    datasets: np.ndarray  # (N,) names
    signs: np.ndarray  # (N, HASH_SIDE_PX ** 2) of -1 and 1
    is_held_out_too: np.ndarray  # (N,) whether the dataset's own val or test has a copy


@cache
def _read_seen_images(path: Path) -> SeenImages:
    rows = [cells for _, cells in read_table(path, ["dataset"], ["held_out_too"], ["hash"])]
    datasets, flags, hashes = zip(*rows, strict=True)
    bits = np.unpackbits([np.frombuffer(base64.b64decode(text), np.uint8) for text in hashes], axis=1)
    return SeenImages(np.array(datasets), bits.astype(np.float32) * 2 - 1, np.array(flags) == "1")


def _compute_views(record: ImageAnnotation) -> np.ndarray:
    """Return the (8, HASH_SIDE_PX ** 2) detail of each flip and rotation of an image, with an L1 norm of 1."""
    detail = compute_detail(read_thumbnail(record.path), HASH_SIDE_PX)
    return np.array([apply_dihedral(detail, index).ravel() for index in range(8)]) / (np.abs(detail).sum() + 1e-3)


def _match_hashes(records: Sequence[ImageAnnotation], signs: np.ndarray) -> list[set[int]]:
    """Return the rows of ``signs`` that each image matches. Flat regions, whose signs are noise, have little weight."""

    def match_image(record: ImageAnnotation) -> set[int]:
        return set(np.flatnonzero((signs @ _compute_views(record).T).max(1) > MIN_AGREEMENT).tolist())

    return map_with_progress(match_image, records, "Comparing with the shipped models' images")


def _list_held_out(annotations: AnnotationSet) -> list[ImageAnnotation]:
    return [record for record in annotations.records if record.splits.intersection(HELD_OUT_SPLITS)]


def find_seen_images(records: Sequence[ImageAnnotation], dataset_names: Collection[str]) -> set[Path]:
    """Return the images among ``records`` that are in the train split of any of ``dataset_names``."""
    if not dataset_names:
        return set()
    seen = _read_seen_images(HASH_TABLE)
    matches = _match_hashes(records, seen.signs[np.isin(seen.datasets, list(dataset_names))])
    return {record.path for record, rows in zip(records, matches, strict=True) if rows}


def find_teacher_leaks(annotations: AnnotationSet, dataset_names: Collection[str]) -> set[Path]:
    """Return the images of val and test that a teacher trained on ``dataset_names`` would leak to a run.

    A public set may have one image in both its own train and val. The teacher adds no leak if the run trains on it too.
    """
    seen, records = _read_seen_images(HASH_TABLE), _list_held_out(annotations)
    is_selected = np.isin(seen.datasets, list(dataset_names))
    signs, is_held_out_too = seen.signs[is_selected], seen.is_held_out_too[is_selected]
    matches = _match_hashes(records, signs)
    exempt_rows = {row for rows in matches for row in rows if is_held_out_too[row]}
    if exempt_rows:
        exempt_rows &= set().union(*_match_hashes(annotations.get_split("train"), signs))
    return {record.path for record, rows in zip(records, matches, strict=True) if rows - exempt_rows}


def _hash_distinct_images(records: Iterable[ImageAnnotation]) -> np.ndarray:
    signs = np.empty((0, HASH_SIDE_PX**2), np.float32)
    for views in map_with_progress(_compute_views, list(records), "Hashing images"):
        if not (signs @ views.T > 0.99).any():  # the flips of an image share one hash
            signs = np.vstack([signs, np.where(views[0] > 0, 1, -1)], dtype=np.float32)
    return signs


def write_hash_table(annotations_by_name: Mapping[str, AnnotationSet], path: Path) -> int:
    """Write the hashes of each dataset's train split, and return their number."""
    lines = []
    for name, annotations in annotations_by_name.items():
        signs = _hash_distinct_images(annotations.get_split("train"))
        held_out_rows = set().union(*_match_hashes(_list_held_out(annotations), signs))
        for row, bits in enumerate(np.packbits(signs > 0, axis=1)):
            lines.append(f"{name},{int(row in held_out_rows)},{base64.b64encode(bits.tobytes()).decode()}\n")
    with write_text_atomically(path) as file:
        file.write("dataset,held_out_too,hash\n" + "".join(lines))
    return len(lines)

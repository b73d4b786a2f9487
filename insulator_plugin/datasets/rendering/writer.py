"""Writes rendered scenes as a train-only YOLO dataset."""

import math
import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from insulator_inspect.structures.box_ops import compute_box_sizes
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import write_atomically
from insulator_inspect.utils.parallel import get_cpu_count, map_with_progress

from ..annotations.disc_file import format_disc_row, write_disc_file
from ..annotations.structures import ImageAnnotation
from ..annotations.writers import check_empty_directory
from ..cache import IMAGE_CACHE
from ..synthetic import SYNTHETIC_MARKER
from ..tile import MIN_BOX_SIDE_PX
from .scenes import SCENE_SIZE_PX, Scene, read_background, render_scene

RENDERED_CLASSES = ("insulator", "missing-disc")
JPEG_QUALITY = 88
WHOLE_IMAGE = (0, 0, 1, 1)
MAX_SCENES_PER_TASK = 32
MAX_WINDOWS_WORKERS = 61  # the limit of ProcessPoolExecutor
START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # Windows has no fork, and on macOS it is unsafe


def _initialize_worker(cache_mb: float) -> None:
    cv2.setNumThreads(1)
    IMAGE_CACHE.resize(cache_mb)


@contextmanager
def _start_workers(worker_count: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool of single-threaded processes that share this process's image cache, or else divide its capacity."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)  # OpenCV's thread pool does not survive a fork
    cache_mb = IMAGE_CACHE.max_mb / (1 if START_METHOD == "fork" else worker_count)
    context = multiprocessing.get_context(START_METHOD)
    try:
        with ProcessPoolExecutor(worker_count, context, _initialize_worker, (cache_mb,)) as pool:
            yield pool
    finally:
        cv2.setNumThreads(thread_count)


def _format_disc_rows(image_name: str, scene: Scene) -> list[list[str]]:
    """Label the whole scene. A string that leaves it keeps one position outside, so that it has no end there."""
    rows = []
    for centers, is_missing in scene.rows:
        if len(visible := np.flatnonzero(((centers >= 0) & (centers < SCENE_SIZE_PX)).all(1))):
            span = slice(max(visible[0] - 1, 0), visible[-1] + 2)
            rows.append(format_disc_row(image_name, WHOLE_IMAGE, centers[span] / SCENE_SIZE_PX, is_missing[span]))
    return rows or [format_disc_row(image_name, WHOLE_IMAGE, np.zeros((0, 2)), np.zeros(0))]


def _write_scenes(
    backgrounds: Sequence[ImageAnnotation], seed: int, directory: Path, indices: Sequence[int]
) -> list[list[list[str]]]:
    """Write the images and their boxes, and return each scene's rows of the disc file."""
    disc_rows = []
    for index in indices:
        scene = render_scene(backgrounds, np.random.default_rng([seed, index]))
        disc_rows.append(_format_disc_rows(f"{index:06}.jpg", scene))
        rows = []
        for label, xyxy in enumerate((scene.insulators_xyxy, scene.gaps_xyxy)):
            sizes_wh = compute_box_sizes(xyxy)
            xywh = np.hstack([xyxy[:, :2] + sizes_wh / 2, sizes_wh])[sizes_wh.min(1) >= MIN_BOX_SIDE_PX]
            rows += ["{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(label, *row) for row in xywh / SCENE_SIZE_PX]
        encoded = cv2.imencode(".jpg", scene.image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        (directory / "images" / "train" / f"{index:06}.jpg").write_bytes(encoded.tobytes())
        (directory / "labels" / "train" / f"{index:06}.txt").write_text("".join(rows))
    return disc_rows


def write_rendered_dataset(
    backgrounds: Sequence[ImageAnnotation], output_directory: Path, count: int, seed: int
) -> None:
    """Render ``count`` scenes on all cores. Each depends only on ``backgrounds``, ``seed`` and its own index.

    Args:
        backgrounds: Images whose regions outside any box are used as backgrounds.
        output_directory: A new or empty directory.
        count: Number of scenes.
        seed: Scene ``i`` uses ``np.random.default_rng([seed, i])``.
    """
    if count <= 0:
        raise InputError(f"--count must be greater than 0, got {count}.")
    if seed < 0:
        raise InputError(f"--seed must not be negative, got {seed}.")
    if not backgrounds:
        raise InputError("No training image is fully annotated, so no background can be cropped.")
    check_empty_directory(output_directory)
    worker_count = min(get_cpu_count(), count, MAX_WINDOWS_WORKERS if sys.platform == "win32" else count)
    tasks = batched(range(count), min(math.ceil(count / worker_count), MAX_SCENES_PER_TASK), strict=False)
    if START_METHOD == "fork" and count > len(backgrounds):  # else the workers would decode fewer images than this does
        map_with_progress(lambda record: len(read_background(record)), backgrounds, "Reading images")
    with (
        write_atomically(output_directory.resolve()) as temp_path,
        _start_workers(worker_count) as pool,
    ):
        for kind in ("images", "labels"):
            (temp_path / kind / "train").mkdir(parents=True)
        (temp_path / "classes.txt").write_text("\n".join(RENDERED_CLASSES) + "\n")
        (temp_path / SYNTHETIC_MARKER).write_text(f"Rendered by `insulator dataset render --seed {seed}`.\n")
        disc_rows: list[list[str]] = []
        batches = pool.map(partial(_write_scenes, backgrounds, seed, temp_path), tasks)
        with tqdm(desc="Rendering", total=count, unit="scene", leave=False, delay=2, disable=None) as progress:
            for rows_by_scene in batches:
                disc_rows += chain.from_iterable(rows_by_scene)
                progress.update(len(rows_by_scene))
        write_disc_file(temp_path, disc_rows)

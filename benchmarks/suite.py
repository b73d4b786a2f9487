"""The benchmarks by name. Each logs its results, and returns them as values that JSON can store."""

import logging
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.parallel import get_cpu_count
from insulator_plugin.datasets.annotations.structures import AnnotationSet, ImageAnnotation
from insulator_plugin.datasets.annotations.writers import write_annotations
from insulator_plugin.datasets.cache import DEFAULT_CACHE_MB
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.engine.precision import choose_precision
from insulator_plugin.engine.runner import choose_worker_count

from . import inspection, learning, locating, peer_accuracy, register, review, throughput, video, wide_shots
from .configs import build_mosaic_options
from .dataset_scale import measure_dataset_commands, write_augmented_dataset
from .end_to_end import measure_commands
from .processes import run_peer

logger = logging.getLogger("insulator_plugin.benchmarks")  # log_to_console prints only that package's records

type BenchmarkResult = dict[str, object]  # each benchmark has its own keys


@dataclass
class BenchmarkSettings:
    """The options of tools/benchmark.py, whose help says which benchmark uses each."""

    dataset_spec: DatasetSpec
    split: str
    steps: int | None
    batch_size: int | None
    configs: Sequence[str] | None
    cfg_options: dict[str, Any] | None
    image_count: int
    long_side: int
    model: Path
    peer_python: Path | None
    peer_model: str
    minutes: float
    seeds: Sequence[int]
    test_data: Sequence[str]
    work_directory: Path | None


def _write_coco_split(annotations: AnnotationSet, split: str, temp_directory: Path) -> Path:
    records = [replace(record, splits={"train"}) for record in annotations.get_split(split)]
    write_annotations(replace(annotations, records=records), "coco", temp_directory / "coco")
    return temp_directory / "coco"


def _measure_rates(jobs: dict[str, tuple], known_rates: dict[str, float]) -> dict[str, float]:
    """Run each (function, *arguments) in a new process, and log every rate relative to the first."""
    rates = dict(known_rates)
    for name, job in jobs.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), warnings.simplefilter, ("ignore",)) as pool:
            rates[name] = pool.submit(*job).result()
    for name, rate in rates.items():
        logger.info(f"{name:32}{rate:7.1f} images/s {rate / next(iter(rates.values())):6.2f} x")
    return rates


def _benchmark_training(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    has_gpu, image_count, peer_rates = torch.cuda.is_available(), len(annotations.get_split("train")), {}
    batch_size, steps = settings.batch_size or (64 if has_gpu else 8), settings.steps or (150 if has_gpu else 10)
    workload = throughput.Workload(batch_size, 60 if has_gpu else 2, steps, choose_worker_count() or get_cpu_count())
    jobs: dict[str, tuple] = {}
    if settings.peer_python:
        write_annotations(annotations, "yolo", yolo_directory := temp_directory / "yolo")
        peer = run_peer(settings.peer_python, temp_directory, "measure_yolov8_training", yolo_directory, *workload)
        peer_rates[f"Ultralytics {peer['version']} YOLOv8-s"] = peer["images_per_second"]
    else:
        coco_root = _write_coco_split(annotations, "train", temp_directory)
        jobs["stock mmyolo yolov5_s"] = (throughput.measure_stock_training, coco_root, annotations.classes, workload)
    for index, config in enumerate(settings.configs or ["yolov8_s" if settings.peer_python else "yolov5_s"]):
        overrides, work_dir = build_mosaic_options() | (settings.cfg_options or {}), temp_directory / f"run-{index}"
        arguments = config, settings.dataset_spec, image_count, overrides, workload, work_dir
        jobs[config] = (throughput.measure_our_training, *arguments)
    device, precision = torch.cuda.get_device_name() if has_gpu else "cpu", choose_precision("auto")
    logger.info(f"640 px mosaics on {device}, at batch size {batch_size}. Ours trains in {precision}.")
    rates = _measure_rates(jobs, peer_rates)
    return dict(device=device, precision=precision, **workload._asdict(), images_per_second=rates)


def _benchmark_loader(settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path) -> BenchmarkResult:
    sample_count = (settings.steps or 10) * (settings.batch_size or 8)
    arguments = _write_coco_split(annotations, settings.split, temp_directory), annotations.classes, sample_count
    jobs: dict[str, tuple] = {
        "stock mmyolo": (throughput.measure_stock_loading, *arguments),
        "ours": (throughput.measure_our_loading, *arguments, DEFAULT_CACHE_MB),
        "ours, no cache": (throughput.measure_our_loading, *arguments, 0),
    }
    return dict(split=settings.split, images=sample_count, images_per_second=_measure_rates(jobs, {}))


def _benchmark_dataset(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    write_augmented_dataset(annotations, settings.image_count, settings.long_side, temp_directory / "data")
    usages = measure_dataset_commands(temp_directory / "data", temp_directory)
    for action, usage in usages.items():
        logger.info(f"{action} on {settings.image_count} images: {usage['seconds']:.1f} s, {usage['peak_mb']:.0f} MB")
    return dict(photos=settings.image_count, side=settings.long_side, **usages)


def _benchmark_commands(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    write_augmented_dataset(annotations, settings.image_count, settings.long_side, temp_directory / "data")
    usages = measure_commands(temp_directory / "data", settings.peer_python, temp_directory)
    rows = [(model, command, *usage.values()) for model in usages for command, usage in usages[model].items()]
    logger.info(tabulate(rows, ("", "", "seconds", "peak MB"), floatfmt=".1f"))
    return dict(photos=settings.image_count, side=settings.long_side, costs=usages)


def _benchmark_inspection(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    paths, image_count = [record.path for record in annotations.get_split(settings.split)], settings.image_count
    rates = inspection.measure_throughput(paths, image_count, settings.model, settings.peer_python, temp_directory)
    cold_start_s = inspection.measure_cold_start_s(paths, settings.model, temp_directory)
    logger.info(tabulate(rates.items(), ("", "images/s"), floatfmt=".1f"))
    logger.info(f"One image: {cold_start_s:.2f} s")
    return dict(split=settings.split, photos=image_count, photos_per_second=rates, one_photo_seconds=cold_start_s)


def _benchmark_memory(settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path) -> BenchmarkResult:
    paths = [record.path for record in annotations.get_split(settings.split)]
    peaks_mb = inspection.measure_peak_memory(paths, settings.image_count, settings.model, temp_directory)
    logger.info(tabulate(peaks_mb.items(), ("images", "peak MB"), floatfmt=".0f"))
    return dict(split=settings.split, peak_mb=peaks_mb)


def _benchmark_modes(settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path) -> BenchmarkResult:
    return _compare_modes(settings, annotations.get_split(settings.split), temp_directory)


def _benchmark_wide_shots(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    shots = wide_shots.compose_wide_shots(annotations.get_split(settings.split), temp_directory / "wide")
    return _compare_modes(settings, shots, temp_directory)


def _compare_modes(
    settings: BenchmarkSettings, records: Sequence[ImageAnnotation], temp_directory: Path
) -> BenchmarkResult:
    rows = wide_shots.compare_modes(records, settings.model, settings.peer_python, temp_directory)
    logger.info(tabulate([{"": name, **row} for name, row in rows.items()], "keys", floatfmt=".1f"))
    return dict(split=settings.split, rows=rows)


def _benchmark_video(settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path) -> BenchmarkResult:
    paths = [record.path for record in annotations.get_split(settings.split)]
    frame_count = video.round_frame_count(settings.image_count)
    rates = video.measure_video(paths, frame_count, settings.model, settings.peer_python, temp_directory)
    logger.info(tabulate([{"frames/s": codec, **row} for codec, row in rates.items()], "keys", floatfmt=".1f"))
    return dict(split=settings.split, frames=frame_count, frames_per_second=rates)


def _benchmark_review(settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path) -> BenchmarkResult:
    paths = [record.path for record in annotations.get_split(settings.split)]
    latencies = review.measure_review(paths, settings.image_count, temp_directory)
    logger.info(tabulate(latencies.items(), floatfmt=".2f"))
    return dict(split=settings.split, photos=settings.image_count, **latencies)


def _benchmark_register(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    """It generates its results, so it uses no data."""
    with review.use_cache_directory(temp_directory / "cache"):
        registers = {
            count: register.measure_register(count, temp_directory / f"{count}-towers") for count in (250, 500, 1000)
        }
        videos = {
            count: register.measure_decisions(count, temp_directory / f"{count}-frames") for count in (20, 1000, 50_000)
        }
    logger.info(tabulate([{"towers": count, **row} for count, row in registers.items()], "keys", floatfmt=".2f"))
    logger.info(tabulate([{"frames": count, **row} for count, row in videos.items()], "keys", floatfmt=".1f"))
    return dict(cpu_seconds_by_towers=registers, decision_by_frames=videos)


def _benchmark_locating(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    """With peers, this compares poses on the split's images. Otherwise it renders its images, and uses no data."""
    if settings.peer_python:
        paths = [record.path for record in annotations.get_split(settings.split)]
        rows = locating.compare_poses(paths, settings.model, settings.peer_python, temp_directory)
        logger.info(tabulate([{"": name, **row} for name, row in rows.items()], "keys", floatfmt=".1f"))
        return dict(split=settings.split, rows=rows)
    surveys = {count: locating.measure_survey(count) for count in (12, 50, 200)}
    logger.info(tabulate([{"images": count, **row} for count, row in surveys.items()], "keys", floatfmt=".1f"))
    return dict(survey_by_images=surveys)


def _benchmark_learning(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    records, count = sorted(annotations.get_split(settings.split), key=lambda record: record.path), settings.image_count
    if count >= len(records):
        raise InputError(f"--photos must be less than the {len(records)} images of the split, got {count}")
    test_sets = {"other images": records[count:]}
    for source in settings.test_data:
        test_sets[Path(source).name] = DatasetSpec(source).read_annotations().get_split("test")
    directory = settings.work_directory or temp_directory
    rows = learning.measure_learning(records[:count], test_sets, settings.minutes, settings.seeds, directory)
    logger.info(tabulate(rows, "keys", floatfmt=".1f", missingval="bundled"))
    return dict(reviewed_images=count, minutes=settings.minutes, rows=rows)


def _benchmark_peer_accuracy(
    settings: BenchmarkSettings, annotations: AnnotationSet, temp_directory: Path
) -> BenchmarkResult:
    if not settings.peer_python:
        raise InputError("The ultralytics benchmark needs --peers")
    roles = settings.dataset_spec.get_roles(annotations.classes)
    result = peer_accuracy.train_and_evaluate_peer(
        annotations, roles, settings.peer_model, settings.minutes, settings.peer_python, temp_directory
    )
    rows = [(split, *metrics["mAP50"]) for split, metrics in result["splits"].items()]
    logger.info(tabulate(rows, ("", "mAP50", "from", "to"), floatfmt=".1f"))
    return dict(result)


BENCHMARKS: dict[str, Callable[[BenchmarkSettings, AnnotationSet, Path], BenchmarkResult]] = {
    "commands": _benchmark_commands,
    "train": _benchmark_training,
    "loader": _benchmark_loader,
    "dataset": _benchmark_dataset,
    "inspect": _benchmark_inspection,
    "memory": _benchmark_memory,
    "modes": _benchmark_modes,
    "wide": _benchmark_wide_shots,
    "video": _benchmark_video,
    "review": _benchmark_review,
    "register": _benchmark_register,
    "locate": _benchmark_locating,
    "learn": _benchmark_learning,
    "ultralytics": _benchmark_peer_accuracy,
}


def run_benchmark(name: str, settings: BenchmarkSettings) -> BenchmarkResult:
    """Run one of ``BENCHMARKS`` in a temporary directory."""
    annotations = settings.dataset_spec.read_annotations()
    annotations.check_valid()
    with tempfile.TemporaryDirectory() as temp_directory:
        result = BENCHMARKS[name](settings, annotations, Path(temp_directory))
    return dict(data=annotations.root.name, cores=get_cpu_count(), **result)

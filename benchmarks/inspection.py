"""insulator-inspect's speed and memory, beside Ultralytics and mmdet."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from insulator_plugin.apis.config import load_config
from insulator_plugin.model_zoo import MODEL_ZOO

from .processes import ResourceUsage, measure_command, run_peer

MMDET_IMAGE_COUNT = 36


def write_flight(paths: Sequence[Path], image_count: int, temp_directory: Path) -> Path:
    """Write copies that cycle through ``paths``. A trailer makes each one unique, since identical files count once."""
    directory = Path(tempfile.mkdtemp(dir=temp_directory))
    for index in range(image_count):
        path = paths[index % len(paths)]
        (directory / f"{index:05}{path.suffix}").write_bytes(path.read_bytes() + index.to_bytes(4))
    return directory


def run_inspect(flight: Path, model: Path, temp_directory: Path, *options: Any) -> tuple[ResourceUsage, Path]:
    """Inspect into a new directory, so that no result is reused. Return the resource usage and that directory."""
    output_directory = Path(tempfile.mkdtemp(dir=temp_directory))
    usage = measure_command("insulator_inspect", flight, "--out", output_directory, "--model", model, *options)
    return usage, output_directory


def _measure_mmdet_rate(flight: Path) -> float:
    from mmdet.apis import inference_detector, init_detector

    config, checkpoint = MODEL_ZOO["inspector_slim"]
    model = init_detector(load_config(config), str(checkpoint), palette="random", device="cpu")
    warmup_path, *paths = sorted(map(str, flight.iterdir()))[: MMDET_IMAGE_COUNT + 1]
    inference_detector(model, warmup_path)
    start_time = time.perf_counter()
    for path in paths:
        inference_detector(model, path)
    return len(paths) / (time.perf_counter() - start_time)


def measure_throughput(
    paths: Sequence[Path], image_count: int, model: Path, peer_python: Path | None, temp_directory: Path
) -> dict[str, float]:
    """Return images per second. Ours is for the whole command, with its start-up and its report."""
    flight, rates = write_flight(paths, image_count, temp_directory), {}
    for name in ("yolo11s", "yolo26n") if peer_python else ():
        peer = run_peer(peer_python or Path(), temp_directory, "measure_ultralytics_inference", name, flight)
        rates[f"Ultralytics {peer['version']} {name}, OpenVINO"] = peer["images_per_second"]
    rates["insulator-inspect --fast"] = image_count / run_inspect(flight, model, temp_directory, "--fast")[0]["seconds"]
    rates["insulator-inspect"] = image_count / run_inspect(flight, model, temp_directory)[0]["seconds"]
    rates["mmdet inference_detector, inspector_slim"] = _measure_mmdet_rate(flight)
    return rates


def measure_cold_start_s(paths: Sequence[Path], model: Path, temp_directory: Path) -> float:
    """Return the median over five images, each in a new process, in the default mode."""
    return statistics.median(run_inspect(path, model, temp_directory)[0]["seconds"] for path in paths[-5:])


def measure_peak_memory(paths: Sequence[Path], image_count: int, model: Path, temp_directory: Path) -> dict[int, float]:
    """Return the default mode's peak MB for a tenth of ``image_count`` images, and for all."""
    sizes = max(image_count // 10, 1), image_count
    return {
        size: run_inspect(write_flight(paths, size, temp_directory), model, temp_directory)[0]["peak_mb"]
        for size in sizes
    }

"""The time to survey one tower: how it grows with the number of images, and beside pycolmap."""

import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from insulator_inspect.geometry.cameras import LocalFrame
from insulator_inspect.pipeline.association import KnownDefect, TowerSurvey
from insulator_inspect.pipeline.cameras import SurveyImage
from insulator_inspect.store.resolution import resolve_boxes
from insulator_inspect.structures.defects import Defect, Observation
from insulator_inspect.structures.results import BoxResult, InspectionResult

from .inspection import run_inspect, write_flight
from .processes import run_peer
from .synthetic_tower import FOCAL_MM, STRINGS, create_orbit, locate_disc, project_to_pixels, render_view

SIZE_WH = (1280, 960)
DEFECTS = np.array([locate_disc(0, 4), locate_disc(3, 9), locate_disc(4, 13)])


def create_result(camera: np.ndarray, tags: np.ndarray, defects: np.ndarray) -> InspectionResult:
    """Return the result of a perfect detector in ``camera``, whose aircraft recorded the camera ``tags``."""
    boxes = []
    for role, objects in (("insulator", STRINGS), ("defect", defects[:, None])):
        for pixels, sizes_px in zip(*project_to_pixels(camera, objects, SIZE_WH), strict=True):
            xyxy = [*(pixels.min(0) - sizes_px.mean() / 2), *(pixels.max(0) + sizes_px.mean() / 2)]
            boxes.append(BoxResult(label=role, role=role, score=0.5, xyxy=list(map(float, xyxy))))
    for box, point in zip(boxes[len(STRINGS) :], defects, strict=True):
        box["insulator"] = int(np.linalg.norm(STRINGS.mean(1) - point, axis=1).argmin())
    result = InspectionResult(status="defect", width=SIZE_WH[0], height=SIZE_WH[1], boxes=boxes, position_of="camera")
    result["latitude"], result["longitude"] = LocalFrame(45, 7).convert_to_degrees(*tags[:2])
    yaw_deg, pitch_deg = np.degrees(tags[3:5])
    result["focal_length_35mm"] = FOCAL_MM
    result["pose_tags"] = {"height_m": tags[2], "yaw_deg": yaw_deg, "pitch_deg": pitch_deg}
    return result


def measure_survey(image_count: int) -> dict[str, float]:
    """Survey a rendered tower with 3 defects from ``image_count`` bearings. The time includes the rendering."""
    cameras = create_orbit(np.linspace(0, 360, image_count, endpoint=False).tolist())
    errors = np.random.default_rng(0).normal(size=cameras.shape) * [0.4, 0.4, 0.3, 0.08, 0.02, 0, 0, 0]
    images, defects = [], []
    for index, camera in enumerate(cameras):
        result = create_result(camera, camera + errors[index], DEFECTS)
        images.append(SurveyImage(str(index), result, "", partial(render_view, camera, DEFECTS, SIZE_WH)))
        for box in resolve_boxes(result, {}, has_insulator_class=True)[len(STRINGS) :]:
            observation, name = Observation(str(index), result, box, True), f"{index} {box['id']}"
            defects.append(
                KnownDefect(Defect(name, [name], [observation], 1, "unreviewed", "defect", None, ""), False, False)
            )
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    geometries = TowerSurvey(images, image_count, defects, "").geometries.values()
    ids = {association["defect_id"] for geometry in geometries for _, association in geometry["associations"]}
    return dict(seconds=time.perf_counter() - start_s, cpu_seconds=time.process_time() - start_cpu_s, id_count=len(ids))


def compare_poses(paths: Sequence[Path], model: Path, peer_python: Path, temp_directory: Path) -> dict[str, Any]:
    """Estimate the poses of one real tower's images. ``image_counts`` has the size of each separate reconstruction."""
    flight = write_flight(paths, len(paths), temp_directory)
    usage, report = run_inspect(flight, model, temp_directory)
    results = map(json.loads, (report / "detections.jsonl").read_bytes().splitlines())
    refined_count = sum(result.get("pose", {}).get("source") == "images" for result in results)
    rows = {"insulator-inspect, the whole command": dict(seconds=usage["seconds"], image_counts=[refined_count])}
    for first_octave in (-1, 0):
        peer = run_peer(peer_python, temp_directory, "measure_pycolmap", flight, first_octave)
        rows[f"pycolmap {peer.pop('version')}, first_octave={first_octave}"] = peer
    return rows

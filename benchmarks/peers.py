"""The peers' side of the benchmarks. It runs as a script, in an environment of its own: see requirements/peers.txt.

It prints one line of JSON. The speeds exclude start-up and the first image.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ.update(
    YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1"
)


def measure_ultralytics_inference(name: str, source: str, frame_stride: str = "1") -> dict[str, Any]:
    """Time prediction on OpenVINO with no output, and with untrained weights, which leave NMS no work."""
    from ultralytics import YOLO, __version__

    exported, size_hw = f"{name}_openvino_model", (448, 640)
    if not Path(exported).exists():
        YOLO(f"{name}.yaml").export(format="openvino", imgsz=size_hw)
    results = YOLO(exported, task="detect").predict(
        source, imgsz=size_hw, vid_stride=int(frame_stride), stream=True, verbose=False
    )
    next(results)
    start_time = time.perf_counter()
    image_count = sum(1 for _ in results)
    return dict(images_per_second=image_count / (time.perf_counter() - start_time), version=__version__)


def _install_local_font() -> None:
    """Give Ultralytics a font from matplotlib, since it would otherwise download one."""
    import matplotlib
    from ultralytics.utils import USER_CONFIG_DIR

    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")


def run_ultralytics_cli(*arguments: str) -> None:
    """Run the ``yolo`` command."""
    sys.argv[1:] = arguments
    from ultralytics.cfg import entrypoint

    if arguments[0] in ("train", "val"):
        _install_local_font()
    entrypoint()


def train_ultralytics(name: str, data: str, minutes: str, *splits: str) -> dict[str, Any]:
    """Train with the default recipe for ``minutes``, and return the best weights' detections on ``splits``.

    ``name`` ends in .pt for COCO weights, and in .yaml for none.
    """
    from ultralytics import YOLO, __version__

    _install_local_font()
    model = YOLO(name)
    model.train(data=f"{data}/data.yaml", time=float(minutes) / 60, cache="ram", plots=False, project=f"{data}/run")
    results = {
        Path(result.path).stem: dict(
            boxes=[dict(xyxy=box[:4], score=box[4], label=result.names[box[5]]) for box in result.boxes.data.tolist()]
        )
        for split in splits
        for result in model.predict(f"{data}/images/{split}", conf=0.001, stream=True, verbose=False)
    }
    return dict(results=results, epochs=model.trainer.epoch + 1, version=__version__)


def measure_yolov8_training(data: str, *workload: str) -> dict[str, Any]:
    """Time YOLOv8-s on its default 640 px mosaics, with images cached in memory and no validation or checkpoints."""
    import torch
    from ultralytics import YOLO, __version__

    batch_size, warmup_steps, timed_steps, num_workers = map(int, workload)
    end_times: list[float] = []
    batch_sizes: list[int] = []

    def record_step(trainer: Any) -> None:
        if torch.cuda.is_available() and len(end_times) + 1 in (warmup_steps, warmup_steps + timed_steps):
            torch.cuda.synchronize()
        end_times.append(time.perf_counter())
        first_image = (len(end_times) - 1) % len(trainer.train_loader) * batch_size
        batch_sizes.append(min(len(trainer.train_loader.dataset) - first_image, batch_size))
        if len(end_times) == warmup_steps + timed_steps:
            raise InterruptedError

    _install_local_font()
    model = YOLO("yolov8s.yaml")
    model.add_callback("on_train_batch_end", record_step)
    options = dict(cache="ram", val=False, save=False, plots=False, deterministic=False, project=f"{data}/run")
    options["optimizer"] = "AdamW"  # its choice for short runs; for long ones it takes the slower MuSGD
    with contextlib.suppress(InterruptedError):
        model.train(data=f"{data}/data.yaml", epochs=10**4, batch=batch_size, workers=num_workers, **options)
    seconds = end_times[-1] - end_times[warmup_steps - 1]
    return dict(images_per_second=sum(batch_sizes[warmup_steps:]) / seconds, version=__version__)


def measure_sahi(model: str, directory: str) -> dict[str, Any]:
    """Time our network under SAHI's defaults: slices of the model's size, 20% overlap, and a full-image pass."""
    import numpy as np
    from sahi import __version__
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    from insulator_inspect.inference.onnx_detector import OnnxDetector
    from insulator_inspect.structures.box_ops import compute_box_sizes, select_top_class_indices
    from insulator_inspect.utils.letterbox import compute_scaled_size, resize_image

    onnx_detector = OnnxDetector(Path(model))
    classes, size = onnx_detector.info.classes, onnx_detector.info.image_size

    class OnnxDetectionModel(DetectionModel):
        def load_model(self) -> None:
            self.model = onnx_detector

        def perform_inference(self, image: np.ndarray) -> None:
            size_wh = image.shape[1], image.shape[0]
            boxes = onnx_detector(
                resize_image(np.ascontiguousarray(image[..., ::-1]), compute_scaled_size(size_wh, size))
            )
            boxes = boxes[select_top_class_indices(boxes)]
            boxes = boxes[(boxes.scores >= self.confidence_threshold) & (compute_box_sizes(boxes.xyxy).min(1) > 0)]
            self.detections = replace(boxes, xyxy=boxes.xyxy * max(size_wh) / size)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            placement = dict(
                shift_amount=np.ravel(shift_amount_list).tolist(), full_shape=np.ravel(full_shape_list).tolist()
            )
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(xyxy, label, classes[label], score=score, **placement)
                    for xyxy, score, label in zip(
                        self.detections.xyxy.tolist(),
                        self.detections.scores.tolist(),
                        self.detections.labels.tolist(),
                        strict=True,
                    )
                ]
            ]

    detector = OnnxDetectionModel(confidence_threshold=0.1, device="cpu")

    def detect_boxes(path: Path) -> list[dict[str, Any]]:
        predictions = get_sliced_prediction(str(path), detector, size, size, verbose=0).object_prediction_list
        return [
            dict(xyxy=list(map(float, box.bbox.to_xyxy())), score=box.score.value, label=box.category.name)
            for box in predictions
        ]

    paths = sorted(Path(directory).iterdir())
    detect_boxes(paths[0])
    start_time = time.perf_counter()
    results = [dict(boxes=detect_boxes(path)) for path in paths]
    return dict(seconds=time.perf_counter() - start_time, results=results, version=__version__)


def measure_pycolmap(directory: str, first_octave: str) -> dict[str, Any]:
    """Time SIFT at 1600 px, exhaustive matching and incremental mapping. A ``first_octave`` of -1 doubles the size."""
    import pycolmap

    output_directory = Path(tempfile.mkdtemp(dir="."))
    database, options = output_directory / "database.db", pycolmap.FeatureExtractionOptions(max_image_size=1600)
    options.sift.first_octave, options.sift.max_num_features = int(first_octave), 4000
    start_time = time.perf_counter()
    pycolmap.extract_features(database, directory, camera_mode=pycolmap.CameraMode.SINGLE, extraction_options=options)
    pycolmap.match_exhaustive(database)
    models = pycolmap.incremental_mapping(database, directory, output_directory, dict(min_model_size=3))
    image_counts = [model.num_reg_images() for model in models.values()]
    return dict(seconds=time.perf_counter() - start_time, image_counts=image_counts, version=pycolmap.__version__)


if __name__ == "__main__":
    functions: dict[str, Any] = {
        "measure_ultralytics_inference": measure_ultralytics_inference,
        "run_ultralytics_cli": run_ultralytics_cli,
        "train_ultralytics": train_ultralytics,
        "measure_yolov8_training": measure_yolov8_training,
        "measure_sahi": measure_sahi,
        "measure_pycolmap": measure_pycolmap,
    }
    print("\n" + json.dumps(functions[sys.argv[1]](*sys.argv[2:])))

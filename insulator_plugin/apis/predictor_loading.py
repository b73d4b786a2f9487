"""Builds a ``Predictor`` from a checkpoint or an exported model."""

from pathlib import Path
from typing import Any

from insulator_inspect.inference.multiscale import MultiScaleDetector, choose_mode
from insulator_inspect.inference.onnx_detector import OnnxDetector
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.parallel import get_cpu_count

from ..model_zoo import find_exported_model
from .predictor import Predictor


def build_onnx_predictor(detector: OnnxDetector, mode: str, min_score: float | None) -> Predictor:
    """Return a predictor that gives the boxes of ``insulator-inspect`` in ``mode``."""
    info = detector.info
    multiscale_detector = MultiScaleDetector(detector.detect_batch, info, mode, detector.backend.batch_size)
    return Predictor(
        name=info.name,
        classes=info.classes,
        image_size=info.image_size,
        thresholds=[info.get_thresholds(mode)[name] if min_score is None else min_score for name in info.classes],
        detect=multiscale_detector,
        decode_size_px=multiscale_detector.initial_decode_size_px,
        concurrency=detector.stream_count,
        categories=info.categories,
    )


def load_predictor(
    model: str | Path,
    checkpoint: str | Path | None = None,
    *,
    min_score: float | None = None,
    fast: bool = False,
    half: bool = False,
    cfg_options: dict[str, Any] | None = None,
    device: str | None = None,
) -> Predictor:
    """Load a model, to run it as it was validated.

    Args:
        model: A config file, the name of a shipped config, a name in the model zoo, or an ONNX file.
        checkpoint: A checkpoint file. None for a name in the model zoo or an ONNX file.
        min_score: One threshold for all classes. By default, each class has the one chosen on val.
        fast: Use one pass, also for a model that was trained on magnified defects.
        half: Run a checkpoint in 16 bits where the hardware supports it.
        cfg_options: Settings of a config to override, as ``--cfg-options`` takes them.
        device: For a checkpoint, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``. By default CUDA, or else the CPU.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score must be from 0 to 1, got {min_score}")
    if onnx_path := find_exported_model(model):
        if checkpoint or half or cfg_options or device:
            raise InputError(
                f"{model}: an ONNX model takes no checkpoint, --half, --device, --image-size or --cfg-options"
            )
        detector = OnnxDetector(onnx_path, streams=get_cpu_count())
        return build_onnx_predictor(detector, choose_mode(detector.info.detail_scale, fast), min_score)
    from .checkpoint_predictor import build_checkpoint_predictor  # these import torch
    from .inference import TrainedDetector

    return build_checkpoint_predictor(
        TrainedDetector.load(model, checkpoint, cfg_options, device), min_score, fast, half
    )

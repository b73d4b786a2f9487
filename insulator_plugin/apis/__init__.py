"""The Python API, which the commands call. See docs/api.md.

Each name is imported on first use, so that work on an ONNX model imports no torch, and other work no onnx.
"""

from importlib import import_module
from typing import Any

_MODULE_BY_NAME = {
    "Prediction": "prediction",
    "Predictor": "predictor",
    "TrainedDetector": "inference",
    "evaluate_checkpoint": "evaluate",
    "evaluate_onnx_model": "evaluate_onnx",
    "evaluate_predictions": "prediction_scoring",
    "export_onnx": "export",
    "learn_from_reports": "learn",
    "load_config": "config",
    "load_predictor": "predictor_loading",
    "predict_images": "predict",
    "save_heatmaps": "heatmaps",
    "train_detector": "train",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__

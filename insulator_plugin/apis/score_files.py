"""The files that a test writes."""

import json
from pathlib import Path

from ..visualization.chart_files import is_print_file, list_chart_files

SCORE_FILES = ("metrics.json", *list_chart_files("pr_curves", "confusion_matrix"), "worst.jpg")


def is_score_file(path: Path) -> bool:
    """Recognize the output of a test that has no manifest, as that of 0.1.0, by the keys of its metrics.json."""
    try:
        keys = set(json.loads(path.with_name("metrics.json").read_bytes()))
    except OSError, TypeError, ValueError:
        return False
    if is_print_file(path) and "mAP75" not in keys:
        return False
    is_from_onnx_model = {"modes", "healthy_photos"} <= keys and path.name == "metrics.json"
    return is_from_onnx_model or {"mAP50_interval", "leaked_photos"} <= keys

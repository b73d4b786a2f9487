"""What an export or a fine-tuned model keeps from a model's earlier calibration."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
import torch

from insulator_inspect.inference.model_info import BUNDLED_MODEL, METADATA_KEY, Calibration, ModelInfo

from ..engine.checkpoint import CheckpointMeta, read_checkpoint
from ..evaluation.matching import DEFAULT_THRESHOLD
from ..model_zoo import MODEL_ZOO

CALIBRATED_MODES = ("fast", "closer")


def find_shipped_export(checkpoint_path: str | Path) -> ModelInfo | None:
    """Return the bundled model's metadata if ``checkpoint_path`` has the weights that it was exported from."""
    metadata = {entry.key: entry.value for entry in onnx.load(BUNDLED_MODEL).metadata_props}
    info = ModelInfo.from_json(metadata.get(METADATA_KEY), BUNDLED_MODEL)
    checkpoint = read_checkpoint(checkpoint_path)
    if checkpoint["meta"].get("fitted", {}).get("name") != info.name:
        return None
    weights = checkpoint["state_dict"]
    for path in {source.checkpoint for source in MODEL_ZOO.values()}:  # by content, so that a copy counts too
        shipped_weights = read_checkpoint(path)["state_dict"]
        if weights.keys() == shipped_weights.keys() and all(
            torch.equal(tensor.float(), shipped_weights[name].float()) for name, tensor in weights.items()
        ):
            return info
    return None


def get_initial_calibration(meta: CheckpointMeta) -> dict[str, Calibration]:
    """Return, by mode, the thresholds that a checkpoint's starting model had. They are empty if it had none."""
    stored = deepcopy(meta.get("initial_calibration", {}))
    return {mode: Calibration(**stored[mode]) if stored else Calibration({}, {}) for mode in CALIBRATED_MODES}


def read_calibration(checkpoint_path: str | Path) -> dict[str, Calibration]:
    """Return the thresholds of a checkpoint by mode, without the classes that were never calibrated.

    They are the bundled model's if it has those weights. Otherwise they are those of its val, or else of its own
    starting model.
    """
    if shipped_info := find_shipped_export(checkpoint_path):
        return shipped_info.calibration
    meta = read_checkpoint(checkpoint_path)["meta"]
    calibrations, rare_classes = get_initial_calibration(meta), meta.get("fitted", {}).get("rare_val_classes", [])
    for calibration in calibrations.values():
        for name, score in (meta.get("thresholds") or {}).items():
            if score != DEFAULT_THRESHOLD and not (name in rare_classes and name in calibration.thresholds):
                calibration.thresholds[name] = score
                calibration.by_recall.pop(name, None)
    return calibrations


def read_inheritable_calibration(checkpoint_path: str | Path) -> dict[str, dict[str, Any]]:
    """Return the ``initial_calibration`` of a run from ``checkpoint_path``. It has no false-alarm rate."""
    return {
        mode: dict(thresholds=calibration.thresholds, by_recall=calibration.by_recall)
        for mode, calibration in read_calibration(checkpoint_path).items()
    }

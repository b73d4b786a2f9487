"""What an export keeps from a model's earlier calibration."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import torch

from insulator_inspect.inference.model_info import BUNDLED_MODEL, METADATA_KEY, Calibration, ModelInfo

from ..engine.checkpoint import read_checkpoint
from ..evaluation.matching import DEFAULT_THRESHOLD
from ..model_zoo import MODEL_ZOO


def find_shipped_export(checkpoint_path: Path) -> ModelInfo | None:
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


def convert_stored_thresholds(thresholds: Mapping[str, float]) -> Calibration:
    """Return a checkpoint's thresholds as a calibration, without the classes that had no true positive on its val."""
    return Calibration({name: score for name, score in thresholds.items() if score != DEFAULT_THRESHOLD}, {})

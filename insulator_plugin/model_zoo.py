"""The trained models that the package ships, by name, and the resolution of a command's model arguments."""

import filecmp
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from insulator_inspect.inference.model_info import BUNDLED_MODEL
from insulator_inspect.utils.errors import InputError

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt")
_PACKAGE_DIRECTORY = Path(__file__).resolve().parent


class ModelSource(NamedTuple):
    """What a trained model is loaded from.

    Attributes:
        config: A config file, or the name of a shipped config.
        checkpoint: A checkpoint file.
    """

    config: str
    checkpoint: Path


MODEL_ZOO = {
    "bundled": ModelSource("inspector", _PACKAGE_DIRECTORY / "inspector.pth"),
    "inspector": ModelSource("inspector", _PACKAGE_DIRECTORY / "inspector.pth"),
    "inspector_slim": ModelSource("inspector_slim", _PACKAGE_DIRECTORY / "inspector_slim.pth"),
    "ac_yolo_s": ModelSource("ac_yolo_s", _PACKAGE_DIRECTORY / "ac_yolo_s.pth"),
    "dsmh_yolov4": ModelSource("dsmh_yolov4", _PACKAGE_DIRECTORY / "dsmh_yolov4.pth"),
}
# The datasets whose train split each model has learned from, itself or through its teacher. After a change to one,
# run tools/hash_training_images.py.
ALL_TRAINING_DATASETS = ("idd", "idd_hires", "glass")
_TRAINING_DATASETS = {
    _PACKAGE_DIRECTORY / "inspector.pth": ALL_TRAINING_DATASETS,
    _PACKAGE_DIRECTORY / "inspector_slim.pth": ALL_TRAINING_DATASETS,
    _PACKAGE_DIRECTORY / "ac_yolo_s.pth": ALL_TRAINING_DATASETS,  # idd, and the others through inspector
    _PACKAGE_DIRECTORY / "dsmh_yolov4.pth": ALL_TRAINING_DATASETS,  # idd and glass, and idd_hires through inspector
    BUNDLED_MODEL: ALL_TRAINING_DATASETS,
}


def get_training_datasets(model_path: Path) -> list[str]:
    """Return the datasets that a shipped model's file, or a copy of it, has learned from. Other files have none."""
    for shipped_path, names in _TRAINING_DATASETS.items():
        if model_path.is_file() and filecmp.cmp(model_path, shipped_path, shallow=False):
            return sorted(names)
    return []


def resolve_checkpoint(checkpoint: str | Path) -> Path:
    """Return the checkpoint file of a name in the model zoo, or else ``checkpoint`` as a path."""
    return MODEL_ZOO[str(checkpoint)].checkpoint if str(checkpoint) in MODEL_ZOO else Path(checkpoint)


def resolve_model(config: str | Path, checkpoint: str | Path | None = None) -> ModelSource:
    """Resolve a config and a checkpoint, or a name in the model zoo with no checkpoint.

    Raises:
        InputError: ``checkpoint`` is None, and ``config`` is not in the model zoo.
    """
    source = MODEL_ZOO.get(str(config))
    if checkpoint is not None:
        return ModelSource(source.config if source else str(config), resolve_checkpoint(checkpoint))
    if source is None:
        raise InputError(f"{config}: needs a .pth checkpoint; the models that ship with one are {', '.join(MODEL_ZOO)}")
    return source


def is_zoo_checkpoint(path: Path) -> bool:
    """Return whether ``path`` is a checkpoint inside the package, beside which nothing may be written."""
    return any(path.resolve() == source.checkpoint for source in MODEL_ZOO.values())


def find_exported_model(model: str | Path) -> Path | None:
    """Return the ONNX file that ``model`` names, as a path or as ``bundled``, or else None."""
    if str(model) == "bundled":
        return BUNDLED_MODEL
    return Path(model) if Path(model).suffix.lower() == ".onnx" else None


def split_model_arguments(arguments: Sequence[str]) -> tuple[str, str | None, Sequence[str]]:
    """Split ``MODEL [CHECKPOINT] REST...``. A checkpoint is recognized by its suffix, or as a name in the model zoo."""
    model, *rest = arguments
    if rest and (Path(rest[0]).suffix.lower() in CHECKPOINT_SUFFIXES or rest[0] in MODEL_ZOO):
        return model, rest[0], rest[1:]
    return model, None, rest


def parse_second_model(arguments: Sequence[str]) -> tuple[str, str | None]:
    """Return the model and the checkpoint that ``--beside`` gives."""
    model, checkpoint, rest = split_model_arguments(arguments)
    if rest:
        raise InputError(f"--beside takes CONFIG CHECKPOINT.pth or one model, got {' '.join(arguments)}")
    return model, checkpoint

"""Checks that export replaces only an earlier export, which is recognized by its content."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from insulator_inspect.inference.model_info import METADATA_KEY
from insulator_inspect.utils.errors import InputError

from ..engine.checkpoint import is_shared_checkpoint
from ..engine.run_directory import RUN_FILES
from ..engine.stored_run import read_stored_run


def _is_exported_model(path: Path) -> bool:
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError, OSError:
        return False
    return any(entry.key == METADATA_KEY for entry in model.metadata_props)


def check_model_destination(model_path: Path) -> None:
    """Raise ``InputError`` unless ``--out`` names a new file or an earlier export."""
    if model_path.suffix.lower() != ".onnx" or model_path.is_dir():
        raise InputError(f"--out {model_path}: expected a file name that ends in .onnx")
    if os.path.lexists(model_path) and not _is_exported_model(model_path):
        raise InputError(f"--out {model_path}: exists, and was not written by export; move it, or give another name")


def check_destinations(checkpoint_path: Path, model_path: Path, share_path: Path | None) -> None:
    """Raise ``InputError`` unless ``--out`` and ``--share`` each name a new file or an earlier export."""
    check_model_destination(model_path)
    if share_path is None:
        return
    if share_path.resolve() in (checkpoint_path.resolve(), model_path.resolve()):
        raise InputError(f"--share {share_path}: would replace the checkpoint or the model; give another name")
    if share_path.name in RUN_FILES and read_stored_run(share_path.with_name("config.py")):
        raise InputError(f"--share {share_path}: that name belongs to the run in {share_path.parent}; give another")
    if os.path.lexists(share_path) and not is_shared_checkpoint(share_path):
        raise InputError(f"--share {share_path}: exists, and was not written by --share; move it, or give another name")

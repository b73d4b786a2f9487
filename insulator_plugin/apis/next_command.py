"""The command to suggest after training."""

from pathlib import Path

from ..datasets.mixing import has_report, read_datasets
from ..engine.derived_config import DerivedConfig
from .config import load_config
from .train import TrainingResult


def choose_next_command(result: TrainingResult) -> list[str | Path]:
    """Return the arguments of an ``insulator`` command that works with the splits of a finished run."""
    derived_config = DerivedConfig(**load_config(result.config_path).fitted)
    annotations, model = read_datasets(derived_config.datasets), [result.config_path, result.checkpoint_path]
    if "test" in annotations.splits:
        return ["test", *model]
    if has_report(derived_config.datasets):
        return ["export", *model, "--out", result.directory / "model.onnx"]
    if not derived_config.has_small_val:
        return ["test", *model, "--split", "val"]
    return ["predict", *model, annotations.get_split("val")[0].path, "--out", result.directory / "predictions"]

"""From reviewed reports to an exported model."""

from pathlib import Path

from insulator_inspect.store.opening import is_report_directory
from insulator_inspect.utils.errors import InputError

from ..datasets.spec import DatasetSpec
from ..export.destinations import check_model_destination
from .export import ExportResult, export_onnx
from .inference import TrainedDetector
from .train import TrainingResult, train_detector

BUNDLED_NETWORK = "inspector_slim"  # the config and the checkpoint that the bundled ONNX model was exported from
DEFAULT_MINUTES = 10
DEFAULT_MAX_CROPS = 7000  # about that time on 2 cores; a faster machine would forget more in it


def learn_from_reports(
    reports: str | Path | DatasetSpec,
    output_path: str | Path,
    *,
    minutes: float | None = None,
    seed: int = 0,
    work_dir: str | Path | None = None,
    resume: bool = False,
    device: str | None = None,
) -> tuple[TrainingResult, ExportResult | None]:
    """Fine-tune the bundled model's network and export it in int8, as ``insulator learn`` does.

    Args:
        reports: A reviewed report, or a ``DatasetSpec`` whose first source is one.
        output_path: The ONNX file.
        minutes: The training time. By default, ``DEFAULT_MINUTES`` or ``DEFAULT_MAX_CROPS``, whichever ends first.
        seed: The seed of the augmentation.
        work_dir: The run directory.
        resume: Whether to continue the run in ``work_dir``, or else the latest default one.
        device: The device to train on.

    Returns:
        The run, and the export unless the run was interrupted.
    """
    dataset_spec = reports if isinstance(reports, DatasetSpec) else DatasetSpec(str(reports))
    if not is_report_directory(Path(dataset_spec.source or "")):
        raise InputError(
            f"{dataset_spec.source}: is not a report of insulator-inspect; train on other labels with `insulator train`"
        )
    check_model_destination(Path(output_path))
    training = train_detector(
        BUNDLED_NETWORK,
        dataset_spec,
        work_dir=work_dir,
        minutes=DEFAULT_MINUTES if minutes is None else minutes,
        weights=BUNDLED_NETWORK,
        resume=resume,
        cfg_options={"randomness.seed": seed, "train_cfg.max_crops": DEFAULT_MAX_CROPS if minutes is None else None},
        device=device,
    )
    if not training.is_finished:
        return training, None
    detector = TrainedDetector.load(training.config_path, training.checkpoint_path, device=device)
    return training, export_onnx(detector, output_path, int8=True)

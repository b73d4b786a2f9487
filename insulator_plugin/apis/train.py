"""Training a detector, in one process or as one rank of several."""

import copy
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import URLError
from uuid import uuid4

from mmengine.config import Config
from mmengine.dist import is_main_process

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import list_files, write_atomically
from insulator_inspect.utils.manifest import record_outputs

from ..compat.device import use_device
from ..compat.distributed import call_on_rank_0, init_distributed
from ..datasets.mixing import has_report
from ..datasets.samplers import list_leaf_datasets
from ..datasets.spec import DatasetSpec
from ..engine.batch_size import resolve_batch_size
from ..engine.checkpoint import is_resumable, read_checkpoint
from ..engine.derived_config import DerivedConfig
from ..engine.hooks.progress_bar import ProgressBarHook
from ..engine.run_directory import RUN_FILES, TRAINING_FILES, check_run_files, reserve_run_directory
from ..engine.runner import InsulatorRunner
from ..engine.stored_run import save_data_location
from ..evaluation.verdict import ModelComparison
from .config import load_config
from .config_fingerprint import compute_config_fingerprint
from .run_fingerprint import InputFingerprint, fingerprint_data, read_run_fingerprint, write_run_fingerprint
from .run_planning import TrainingRequest, plan_run

logger = logging.getLogger(__name__)


class TrainingResult(NamedTuple):
    """The outcome of ``train_detector``."""

    directory: Path
    is_finished: bool  # false if the run was interrupted, and can be resumed
    comparison: ModelComparison | None = None  # with the starting model, after a fine-tune on a report

    @property
    def config_path(self) -> Path:
        """The run's resolved config."""
        return self.directory / "config.py"

    @property
    def checkpoint_path(self) -> Path:
        """The best checkpoint. It exists from the first validation on."""
        return self.directory / "best.pth"


@contextmanager
def _report_invalid_config(filename: str) -> Iterator[None]:
    """Convert the errors with which MMEngine's components reject their arguments."""
    try:
        yield
    except InputError:
        raise
    except (AssertionError, ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{filename} with these options cannot be built: {error!r}") from error


def _resolve_config(request: TrainingRequest, overrides: dict) -> tuple[dict, InputFingerprint | None]:
    """Return the run's config, with every value that depends on the data or the device, and its inputs if known."""
    given_cfg = copy.deepcopy(request.cfg)
    # Before the data is read, which can take long enough for a module to be edited.
    fingerprint = (
        None if request.continues_run else compute_config_fingerprint(given_cfg, overrides, request.is_from_file)
    )
    # A resumed run keeps the number that 'auto' resolved to.
    cfg = plan_run(request, {k: v for k, v in overrides.items() if (k, v) != ("train_dataloader.batch_size", "auto")})
    with _report_invalid_config(request.cfg.filename):
        resolve_batch_size(cfg, scale_lr="optim_wrapper.optimizer.lr" not in overrides)
    if fingerprint is None:
        return cfg.to_dict(), read_run_fingerprint(Path(cfg.work_dir))
    return cfg.to_dict(), InputFingerprint(config=fingerprint, data=fingerprint_data(given_cfg, request.dataset_spec))


def build_runner(
    request: TrainingRequest, overrides: dict, launcher: str = "none", checkpoint_name: str = "last.pth"
) -> InsulatorRunner:
    """Build every component now, so that an invalid option stops the run before step 1.

    Args:
        request: The config, the data and the run directory, which must be set and locked.
        overrides: The options that were applied to ``request.cfg``.
        launcher: ``none``, ``pytorch`` or ``slurm``.
        checkpoint_name: The file in the run directory from which a resume continues.
    """
    resolved_settings, inputs = call_on_rank_0(lambda: _resolve_config(request, overrides))
    cfg = Config(resolved_settings)
    directory = Path(cfg.work_dir)
    # MMEngine shares loggers and visualizers by name, so a second run of this process would write into the first.
    settings = {"experiment_name": uuid4().hex[:8], **cfg.to_dict(), "launcher": launcher, "resume": False}
    (settings.get("visualizer") or {}).pop("name", None)
    if request.continues_run:
        settings.update(resume=True, load_from=str(directory / checkpoint_name))
    with _report_invalid_config(request.cfg.filename):
        # The runner logs its config three times, and formatting it takes longer than building the model.
        runner = InsulatorRunner.from_cfg(Config(settings, format_python_code=False))
        if cfg.get("load_from") and not request.continues_run:
            from ..export.inheritance import read_inheritable_calibration  # imports onnx

            runner.initial_calibration = read_inheritable_calibration(cfg.load_from)
        _ = runner.train_loop, runner.val_loop
        runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
        runner.check_param_schedulers()
        runner.call_hook("check_runner")  # for hooks that depend on the model or on the data
    if is_main_process():  # only now, so that a refused command leaves no run behind
        with record_outputs(directory, ["config.py"]), write_atomically(directory / "config.py") as temp_path:
            cfg.dump(temp_path)
        if inputs:
            write_run_fingerprint(directory, inputs)
        save_data_location(DerivedConfig(**cfg.fitted))
    return runner


@contextmanager
def _handle_shutdown_signals(stop_event: threading.Event) -> Iterator[None]:
    """Set ``stop_event`` on SIGINT or SIGTERM. A second SIGINT raises ``KeyboardInterrupt``.

    A second SIGTERM does not: a scheduler signals the whole process group, and torchrun or ``table`` forwards another.
    Python delivers signals to the main thread only, so on any other thread this has no effect.
    """

    def request_stop(signal_number: int, frame: object) -> None:
        stop_event.set()
        if signal_number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, request_stop))
        yield


def _run_training(runner: InsulatorRunner, stop_event: threading.Event) -> None:
    runner.train_loop.stop_event = stop_event
    # On a full disk, logging would print a traceback for each record.
    raised_exceptions, logging.raiseExceptions = logging.raiseExceptions, False
    try:
        with _handle_shutdown_signals(stop_event):
            runner.train()
    except URLError as error:  # MMEngine downloads a Pretrained checkpoint when training starts
        raise InputError(
            f"The pretrained weights in the model's init_cfg cannot be downloaded ({error}). "
            "Run once with a connection, or train with --from-scratch"
        ) from error
    except Exception:
        # A loader worker's error arrives as the text of its traceback. If the data is gone, raise that error itself.
        for loader in (runner.train_dataloader, runner.val_dataloader):
            for dataset in list_leaf_datasets(loader.dataset):
                for index in range(len(dataset)):
                    os.stat(dataset.get_data_info(index)["img_path"])
        raise
    finally:
        logging.raiseExceptions = raised_exceptions
        for hook in runner.hooks:
            if isinstance(hook, ProgressBarHook):
                hook.after_train(runner)  # an open bar would be drawn again below an error message


def _find_resume_checkpoint(path: Path) -> Path:
    """Return the checkpoint that ``--resume PATH`` names: the file itself, or a run directory's last.pth."""
    checkpoint_path = path / "last.pth" if path.is_dir() else path
    if not is_resumable(read_checkpoint(checkpoint_path)):
        raise InputError(f"--resume {checkpoint_path}: has no optimizer state. Give last.pth, or use it as --weights")
    if not all(checkpoint_path.with_name(name).is_file() for name in ("config.py", "last.pth")):
        raise InputError(f"--resume {checkpoint_path}: must be in its run directory, beside config.py and last.pth")
    return checkpoint_path


def _copy_run(checkpoint_path: Path, directory: Path) -> None:
    """Copy the run of ``checkpoint_path`` into ``directory``, without its logs and scores."""
    source = checkpoint_path.parent
    names = [name for name in {*RUN_FILES, "split", checkpoint_path.name} if (source / name).exists()]
    check_run_files(directory, names)
    with record_outputs(directory, names):
        for path in (source / name for name in names):
            for file in list_files(path, keep_file_links=True) if path.is_dir() else [path]:
                with write_atomically(directory / file.relative_to(source)) as temp_path:
                    shutil.copyfile(file, temp_path)


def _compare_with_initial_model(result: TrainingResult) -> ModelComparison | None:
    from .model_comparison import compare_with_initial_model  # imports onnx

    if not load_config(result.config_path).get("load_from"):
        return None
    try:
        return compare_with_initial_model(result.config_path, result.checkpoint_path)
    except InputError as error:  # the run itself is complete
        logger.warning(f"The model cannot be compared with its starting model: {error}")
        return None


def train_detector(
    config: str | Path | Config,
    data: str | Path | DatasetSpec | None = None,
    *,
    work_dir: str | Path | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    image_size: int | None = None,
    weights: str | Path | None = None,
    from_scratch: bool = False,
    resume: bool | str | Path = False,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
    device: str | None = None,
    stop_event: threading.Event | None = None,
) -> TrainingResult:
    """Train a detector, as ``insulator train`` does. An argument that is None leaves the config's value.

    Args:
        config: A file, the name of a shipped config, or a loaded config.
        data: An annotated directory or zip, ``idd``, ``demo``, or a ``DatasetSpec`` for the other data options.
        work_dir: The run directory. The default is work_dirs/CONFIG, then CONFIG-2 and so on.
        epochs: The length of the schedule in epochs.
        minutes: The length of the schedule in wall-clock time.
        image_size: The long side at which images are tested, in pixels.
        weights: A checkpoint to start from, or the name of a shipped one. Classes are matched by name.
        from_scratch: Whether to load no pretrained weights.
        resume: True to continue the run in ``work_dir``, or a run directory or a checkpoint in one. If ``work_dir``
            is then another directory, the run is copied there.
        cfg_options: Values by dotted key, such as ``{'train_dataloader.batch_size': 16}``.
        launcher: ``pytorch`` under torchrun, or ``slurm`` under srun.
        device: ``cpu``, ``cuda``, ``cuda:N`` or ``mps``. The default is CUDA if there is a GPU, and else the CPU.
        stop_event: Set it to save and return after the current step. On the main thread, so do SIGINT and SIGTERM.

    Returns:
        The run directory, whether the run is finished, and any comparison with the starting model.

    Raises:
        InputError: If the data or an option is invalid, or another process is writing to the run directory.
        OperationFailedError: If the loss becomes non-finite.
    """
    shorthands = {
        "train_cfg.max_epochs": epochs,
        "train_cfg.minutes": minutes,
        "image_size": image_size,
        "load_from": weights and str(weights),
        "from_scratch": from_scratch or None,
    }
    overrides = {**(cfg_options or {}), **{key: value for key, value in shorthands.items() if value is not None}}
    cfg = load_config(config, overrides)
    dataset_spec = data if isinstance(data, DatasetSpec) else DatasetSpec(None if data is None else str(data))
    requested_directory = Path(work_dir) if work_dir else None
    checkpoint_path, copied_checkpoint = Path("last.pth"), None
    if isinstance(resume, str | Path):
        checkpoint_path = _find_resume_checkpoint(Path(resume))
        requested_directory = requested_directory or checkpoint_path.parent
        if requested_directory.resolve() != checkpoint_path.parent.resolve():
            copied_checkpoint = checkpoint_path
    is_resumed = bool(resume or cfg.get("resume"))

    with use_device(device), ExitStack() as stack:
        init_distributed(launcher, cfg.get("env_cfg", {}).get("dist_cfg", {}))
        reservation = reserve_run_directory(cfg, requested_directory, is_resumed and not copied_checkpoint)
        directory = call_on_rank_0(lambda: stack.enter_context(reservation))
        if copied_checkpoint:
            call_on_rank_0(lambda: _copy_run(copied_checkpoint, directory))
        request = TrainingRequest(cfg, dataset_spec, directory, is_resumed, not isinstance(config, Config))
        runner = build_runner(request, overrides, launcher, checkpoint_path.name)
        runner.log_info(f"Run directory: {directory}")
        if is_main_process():
            stack.enter_context(record_outputs(directory, TRAINING_FILES))
        _run_training(runner, stop_event or threading.Event())
        result = TrainingResult(directory, runner.train_loop.is_finished)
        if result.is_finished and is_main_process() and has_report(DerivedConfig(**runner.cfg.fitted).datasets):
            result = result._replace(comparison=_compare_with_initial_model(result))
    return result

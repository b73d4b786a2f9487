"""Choosing and locking a run directory, and deciding which of its files belong to the run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, takewhile
from pathlib import Path

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError, OutputLockedError
from insulator_inspect.utils.files import lock_output_directory
from insulator_inspect.utils.manifest import check_outputs, find_foreign_file

from ..visualization.chart_files import is_print_file, list_chart_files
from .stored_run import read_stored_run

TRAINING_FILES = ("last.pth", "best.pth", "history.json", *list_chart_files("curves"), "batch.jpg")
FINGERPRINT_FILE = "fingerprint.json"
RUN_FILES = ("config.py", FINGERPRINT_FILE, "data_notes.txt", *TRAINING_FILES)


def has_checkpoint(directory: Path) -> bool:
    """Return whether ``directory`` has a last.pth or a best.pth."""
    return (directory / "last.pth").exists() or (directory / "best.pth").exists()


def check_run_files(directory: Path, names: Sequence[str]) -> None:
    """Raise ``InputError`` if a run that starts in ``directory`` would overwrite a file that is not a run's."""
    run = read_stored_run(directory / "config.py")

    def is_legacy_run_file(path: Path) -> bool:
        """Return whether ``path`` is from a run of 0.1.0, which has no manifest, stopped before its first save."""
        if run is None or run.work_dir != run.directory:  # a copy of a run's config.py is the user's
            return False
        return (path.name in RUN_FILES and not is_print_file(path)) or str(path.resolve()) == run.derived_config[
            "data_root"
        ] != run.derived_config["source"]

    check_outputs(directory, names, is_legacy_run_file)


def check_resumed_run_files(directory: Path) -> None:
    """Raise ``InputError`` if a run of an earlier release has a file of the user's where a resume now writes one."""
    if not (directory / FINGERPRINT_FILE).exists():
        check_outputs(directory, [name for name in TRAINING_FILES if is_print_file(Path(name))])


def _iterate_default_directories(cfg: Config) -> Iterator[Path]:
    name = Path(cfg.filename).stem
    yield Path("work_dirs", name)
    yield from (Path("work_dirs", f"{name}-{number}") for number in count(2))


def _find_requested_directory(cfg: Config, work_dir: Path | None, resume: bool) -> Path | None:
    """Return the directory that the options determine, or None if any unused default directory will do."""
    if work_dir:
        return work_dir
    if resume and "fitted" in cfg and has_checkpoint(Path(cfg.filename).parent):
        return Path(cfg.filename).parent  # not its work_dir, which is out of date in a moved or copied run
    if cfg.get("work_dir"):
        return Path(cfg.work_dir)
    if resume:
        existing = takewhile(Path.exists, _iterate_default_directories(cfg))
        runs = [directory for directory in existing if has_checkpoint(directory) or (directory / "config.py").exists()]
        return runs[-1] if runs else next(_iterate_default_directories(cfg))
    return None


def _is_unused(directory: Path) -> bool:
    if has_checkpoint(directory) or (directory / "config.py").exists() or directory.is_file():
        return False
    return find_foreign_file(directory, (*RUN_FILES, "split")) is None


@contextmanager
def reserve_run_directory(cfg: Config, work_dir: Path | None, resume: bool) -> Iterator[Path]:
    """Yield the run directory, locked. The default is work_dirs/NAME, then NAME-2 and so on."""
    if directory := _find_requested_directory(cfg, work_dir, resume):
        with lock_output_directory(directory):
            if has_checkpoint(directory) and not resume:
                raise InputError(
                    f"{directory}: already holds a run; continue it with --resume, or give another --work-dir"
                )
            yield directory
        return
    for directory in filter(_is_unused, _iterate_default_directories(cfg)):
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_output_directory(directory))
            except OutputLockedError:
                continue
            if _is_unused(directory):  # another run may have finished before the lock was taken
                yield directory
                return

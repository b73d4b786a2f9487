"""Training in a child process, so that a run that exhausts memory does not terminate the others."""

import multiprocessing
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from threading import Thread

from insulator_inspect.utils.errors import InputError, OperationFailedError

from ..apis.resume import RunFinishedError
from ..apis.train import train_detector
from ..console import log_to_console
from ..datasets.spec import DatasetSpec


def _stop_when_parent_exits(connection: Connection) -> None:
    wait([connection])  # the parent never sends, so this returns when its end of the pipe closes
    signal.raise_signal(signal.SIGTERM)


@log_to_console()
def _train(
    connection: Connection, config_name: str, dataset_spec: DatasetSpec, directory: Path, overrides: dict, device: str
) -> None:
    Thread(target=_stop_when_parent_exits, args=(connection,), daemon=True).start()
    try:
        result = train_detector(
            config_name, dataset_spec, work_dir=directory, resume=True, cfg_options=overrides, device=device
        )
    except RunFinishedError:
        return
    except KeyboardInterrupt:  # the parent received it too, and reports it
        sys.exit(1)
    except (InputError, OperationFailedError, OSError) as error:
        # A subclass with a constructor of its own cannot be unpickled.
        with suppress(BrokenPipeError):
            connection.send(error if isinstance(error, OSError) else OperationFailedError(str(error)))
        sys.exit(1)
    sys.exit(0 if result.is_finished else 1)


def train_in_subprocess(
    config_name: str, dataset_spec: DatasetSpec, directory: Path, overrides: dict, device: str
) -> None:
    """Start or resume the run in ``directory``, and wait until it finishes.

    If this process is interrupted or killed, the child saves its last.pth and exits.

    Raises:
        OSError: The child could not read or write a file.
        OperationFailedError: The run did not finish for any other reason.
    """
    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    process = context.Process(
        target=_train, args=(child_connection, config_name, dataset_spec, directory, overrides, device)
    )
    with connection, child_connection:
        try:
            process.start()
            wait([connection, process.sentinel])
            error = connection.recv() if connection.poll() else None
            process.join()
        finally:
            if process.is_alive():
                connection.close()  # on Windows, terminate() would kill the child before it saves
                process.join()
    if process.exitcode:
        raise error or OperationFailedError(f"{directory}: training ended early, with exit status {process.exitcode}")

"""Error types, and their conversion to a one-line message and an exit status."""

import argparse
import codecs
import errno
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

NO_SPACE_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_DEVICE_ERRNOS = {errno.EIO, errno.ENODEV, errno.ENXIO, errno.ESTALE}
_READ_ONLY_ERRNOS = {errno.EACCES, errno.EPERM, errno.EROFS}


class InputError(ValueError):
    """Unusable input or options. The message is one line that names the file and the reason; commands exit with 2."""


class OutputLockedError(InputError):
    """Another command is writing to the output directory."""


class OperationFailedError(RuntimeError):
    """The input was valid, but the operation failed. Commands exit with 1."""


@contextmanager
def attribute_write_errors(path: Path) -> Iterator[None]:
    """Name ``path`` in storage errors that have no file name, as those of ``write`` and ``fsync``, or a hidden one."""
    try:
        yield
    except OSError as error:
        is_storage_error = error.errno in NO_SPACE_ERRNOS | _DEVICE_ERRNOS | _READ_ONLY_ERRNOS
        if is_storage_error and (error.filename is None or Path(str(error.filename)).name.startswith(".")):
            error.filename = str(path)
        raise


def describe_error(error: BaseException) -> str:
    """Format an error as one line. For an ``OSError``, the line has the path, the reason and the next step."""
    message = str(error)
    if isinstance(error, OSError) and error.filename is not None and error.strerror:
        if error.errno in NO_SPACE_ERRNOS:
            next_step = "free space on that drive"
        elif error.errno == errno.EACCES and sys.platform == "win32":  # also the error for a file that is in use
            next_step = "close any program that has the file open, or correct the permissions"
        elif error.errno in _READ_ONLY_ERRNOS:
            next_step = "correct the permissions or choose another path"
        elif error.errno in _DEVICE_ERRNOS or error.errno == errno.ENOENT:
            next_step = "reconnect the drive or restore the path"
        else:
            next_step = "correct the path"
        message = f"{error.filename}: {error.strerror}; {next_step}, then repeat the command"
    return " ".join(message.splitlines())


def print_error(message: str) -> None:
    """Print ``message`` to stderr, on a line that no progress bar overwrites."""
    tqdm.write(f"error: {message}", sys.stderr)


def _escape_character(
    error: UnicodeEncodeError | UnicodeDecodeError | UnicodeTranslateError,
) -> tuple[str | bytes, int]:
    """Restore the original bytes of an undecodable path, so that it can be copied, and escape other characters."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


def escape_unencodable_output() -> None:
    """Make stdout escape the characters that the locale cannot encode, as stderr does, instead of raising."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("insulator-escape", _escape_character)
        sys.stdout.reconfigure(errors="insulator-escape")


def run_command(run: Callable[[argparse.Namespace], int | None], args: argparse.Namespace) -> int:
    """Call ``run(args)`` and return the exit status: 0 success, 1 failure, 2 invalid usage or input."""
    escape_unencodable_output()
    try:
        return run(args) or 0
    except (InputError, OperationFailedError, OSError) as error:
        print_error(describe_error(error))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        return 1

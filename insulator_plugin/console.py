"""Console output of the package's log records, for commands and their child processes."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from insulator_inspect.utils.errors import print_error


class _ConsoleHandler(logging.Handler):
    """Prints errors to stderr and other records to stdout, on lines that no progress bar overwrites."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            print_error(record.getMessage())
        else:
            tqdm.write(record.getMessage())
            sys.stdout.flush()


@contextmanager
def log_to_console() -> Iterator[None]:
    """Print the package's log records from level INFO during the block."""
    logger, handler = logging.getLogger("insulator_plugin"), _ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

"""Review a report's detections in the browser, and write its repair list."""

import argparse
import gc
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import uvicorn

from ..io.source_locator import SourceLocator
from ..report.previous_flight import read_previous_flight
from ..report.reading import read_summary
from ..report.wording import format_review_lines
from ..structures.roles import normalize_class_name
from ..utils.errors import InputError, run_command
from ..utils.files import lock_output_directory
from .server import ReviewServer
from .session import ReviewSession
from .updating import refresh_report, upgrade_report

HOST = "127.0.0.1"
DEFAULT_PORT = 8642
SOURCE_SCAN_DELAY_S = 1.5  # the scan of every source file would slow the first screen of a large report


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="insulator-review",
        description=__doc__,
        epilog="Exit status: 0 done, 1 failed, 2 wrong usage or unusable input.",
    )
    add = parser.add_argument
    add("report_directory", type=Path, metavar="REPORT", help="the --out directory of insulator-inspect")
    add(
        "--photos",
        dest="source_directories",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="where the source images and videos are, if they have moved; may be repeated",
    )
    add("--previous", type=Path, metavar="REPORT", help="compare with this report of an earlier flight")
    add(
        "--add-class",
        dest="added_classes",
        type=normalize_class_name,
        action="append",
        default=[],
        metavar="NAME",
        help="offer a defect class that the model lacks; may be repeated",
    )
    add("--port", type=int, metavar="N", help=f"default: {DEFAULT_PORT} if it is free; 0 takes any free port")
    add("--no-browser", action="store_true", help="only print the address")
    add("--export", action="store_true", help="update the report's files from the saved decisions, and exit")
    return parser


def _open_socket(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is not None:
            raise InputError(f"--port {port}: {error.strerror}; choose another port") from error
        listener = socket.create_server((HOST, 0))
    # asyncio sets this only on sockets that it created. Without it, each response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _load_session(directory: Path, added_classes: Sequence[str]) -> ReviewSession:
    """Load without garbage collection, whose passes over a large report would slow both the start and requests."""
    gc.disable()
    try:
        return ReviewSession(directory, added_classes)
    finally:
        gc.freeze()
        gc.enable()


def _print_missing_files(names: Sequence[str]) -> None:
    if names:
        print(
            f"Source files not found: {len(names)}, such as {names[0]}. They are shown as small previews, and cannot "
            "be trained on. Give their directory with --photos DIR.",
            file=sys.stderr,
        )


def _serve_report(server: ReviewServer, port: int | None, opens_browser: bool) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP."""
    config = uvicorn.Config(
        server.create_app(), ws="none", lifespan="off", log_level="warning", timeout_graceful_shutdown=5
    )
    # uvicorn raises the signal again after its shutdown, and the default action would skip the final export.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with _open_socket(port) as listener, suppress(KeyboardInterrupt):
        url = f"http://{HOST}:{listener.getsockname()[1]}/"
        print(f"Reviewing at {url} (Ctrl-C stops, and updates the report)", flush=True)
        if opens_browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        threading.Timer(SOURCE_SCAN_DELAY_S, lambda: _print_missing_files(server.missing_files)).start()
        uvicorn.Server(config).run([listener])


def _review_report(args: argparse.Namespace) -> None:
    if args.port is not None and not 0 <= args.port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, got {args.port}")
    if "" in args.added_classes:
        raise InputError("--add-class must not be empty")
    directory = args.report_directory
    locator = SourceLocator(directory, read_summary(directory)["flight"], args.source_directories)
    previous_flight = read_previous_flight(args.previous, directory) if args.previous else None
    with lock_output_directory(directory):
        upgrade_report(directory, locator)
        if previous_flight or args.export:
            refresh_report(directory, locator, previous_flight)
        server = ReviewServer(_load_session(directory, args.added_classes), locator)
        if args.export:
            _print_missing_files(server.missing_files)
        else:
            _serve_report(server, args.port, not args.no_browser)
        summary = server.export_report()
    print(*format_review_lines(summary), sep="\n")
    print(f"Repair list: {directory / 'repairs.csv'}\nWork orders: {directory / 'work_orders.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``insulator-review``, and return its exit status."""
    return run_command(_review_report, _build_parser().parse_args(argv))

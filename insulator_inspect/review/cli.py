"""Review a report's detections in the browser, and write its repair list."""

import argparse
import asyncio
import gc
import logging
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import uvicorn

from ..io.repair_records import read_repair_records
from ..io.source_locator import SourceLocator
from ..pipeline.identification import identify_located_results
from ..pipeline.importing import check_earlier_flight, import_report, revoke_import
from ..pipeline.tracking import update_tracks
from ..report.formatting import format_progress_lines, format_review_lines
from ..report.summary import summarize_review
from ..report.writing import write_report
from ..store.closures import record_repairs
from ..store.database import Store
from ..store.events import get_default_author
from ..store.opening import open_store, read_store
from ..structures.roles import normalize_class_name
from ..utils.errors import InputError, run_command
from .security import Credentials, create_redirect_file, load_renewal_key
from .server import ReviewServer
from .session import ReviewSession

HOST = "127.0.0.1"
DEFAULT_PORT = 8642
SOURCE_SCAN_DELAY_S = 1.5  # the scan of every source file would slow the first screen of a large report
SHUTDOWN_TIMEOUT_S = 5


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="insulator-review",
        description=__doc__,
        epilog="Exit status: 0 done, 1 failed, 2 wrong usage or unusable input.",
    )
    add = parser.add_argument
    repeated: dict[str, Any] = dict(action="append", default=[])
    add("report_directory", type=Path, metavar="REPORT", help="the --out directory of insulator-inspect")
    add(
        "--photos",
        dest="source_directories",
        type=Path,
        metavar="DIR",
        help="where the source images and videos are, if they have moved; may be repeated",
        **repeated,
    )
    add("--author", default=get_default_author(), metavar="NAME", help="recorded with each decision (your login name)")
    add(
        "--add-class",
        dest="added_classes",
        type=normalize_class_name,
        metavar="NAME",
        help="offer a defect class that the model lacks; may be repeated",
        **repeated,
    )
    add("--port", type=int, metavar="N", help=f"default: {DEFAULT_PORT} if it is free; 0 takes any free port")
    add("--no-browser", action="store_true", help="only print the address")
    add("--export", action="store_true", help="update the report's files from the saved decisions, and exit")
    add = parser.add_argument_group("changes made before the review starts").add_argument
    add("--previous", type=Path, metavar="REPORT", help="carry forward the defects of this earlier report", **repeated)
    add(
        "--import",
        dest="imported_reports",
        type=Path,
        metavar="REPORT",
        help="add the decisions and repairs of another report or copy",
        **repeated,
    )
    add("--revoke", metavar="REPORT", help="cancel a --previous or an --import", **repeated)
    add("--repairs", type=Path, metavar="CSV", help="record the repairs in a file of defect IDs and dates", **repeated)
    add(
        "--recover",
        action="store_true",
        help="restore the decisions that a lost or older store lacks from events.jsonl",
    )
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


def _load_session(store: Store, author: str, added_classes: Sequence[str]) -> ReviewSession:
    """Load without garbage collection, whose passes over a large report would slow both the start and requests."""
    gc.disable()
    try:
        return ReviewSession(store, author, added_classes)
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


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """Filter out the traceback of a request that is still running after ``SHUTDOWN_TIMEOUT_S``."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


def _serve_report(server: ReviewServer, listener: socket.socket) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP."""
    config = uvicorn.Config(
        server.create_app(),
        ws="none",
        lifespan="off",
        log_config=None,  # uvicorn's own configuration closes every logging handler of the process
        log_level="warning",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
    with suppress(KeyboardInterrupt):
        threading.Timer(SOURCE_SCAN_DELAY_S, lambda: _print_missing_files(server.missing_files)).start()
        uvicorn.Server(config).run([listener])


def _run_application(store: Store, locator: SourceLocator, args: argparse.Namespace) -> list[str]:
    """Serve the report, update its exports at the end, and return the lines that state the progress."""
    # uvicorn raises the signal again after its shutdown, and the default action would skip the final export.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with _open_socket(args.port) as listener, ExitStack() as stack:
        credentials = Credentials(load_renewal_key(store.directory), listener.getsockname()[1])
        url = f"http://{HOST}:{credentials.port}/{credentials.token}/"
        print(f"Reviewing at {url} (Ctrl-C stops, and updates the report)", flush=True)
        if not args.no_browser:  # it starts while the report loads, and its request waits in the socket's backlog
            redirect_uri = stack.enter_context(create_redirect_file(url))
            threading.Thread(target=webbrowser.open, args=[redirect_uri], daemon=True).start()
        session = _load_session(store, args.author, args.added_classes)
        server = ReviewServer(session, locator, credentials)
        _serve_report(server, listener)
    summary = server.export_report()
    return format_review_lines(summary) if summary else format_progress_lines(summarize_review(session.register))


def prepare_store(store: Store, source_directories: Sequence[Path]) -> SourceLocator:
    """Finish the steps that a migration or a stopped inspection left, and return the locator of the source files."""
    flight = store.read_flight()
    locator = SourceLocator(store.directory, flight.name, source_directories)
    identify_located_results(store, locator)
    if flight.exported_event_count is None:
        update_tracks(store)
    return locator


def _apply_options(store: Store, args: argparse.Namespace) -> list[str]:
    """Make all the changes that the options ask for or, if one is invalid, none. Return a line about each."""
    lines, previous_stores = [], []
    with ExitStack() as stack, store.open_transaction():
        for name in args.revoke:
            revoke_import(store, name, args.author)
            lines.append(f"Revoked the import of {name}.")
        for index, directory in enumerate([*args.previous, *args.imported_reports]):
            is_previous = index < len(args.previous)
            if directory.resolve() == store.directory.resolve():
                raise InputError(f"{directory}: is this report; give another report or a copy")
            source = stack.enter_context(read_store(directory))
            if is_previous:
                previous_stores.append(source)
                check_earlier_flight(source, store.directory, filter(None, store.read_time_range()))
            lines.append(f"New decisions from {directory}: {import_report(store, source, is_previous, args.author)}.")
        if previous_stores and store.has_pose_tags():
            from ..pipeline.locating import locate_defects  # SciPy takes half a second to import

            locator = SourceLocator(store.directory, store.read_flight().name, args.source_directories)
            locate_defects(store, locator, previous_stores)
        for path in args.repairs:
            records, undated_count = read_repair_records(path)
            recorded_count, known_count = record_repairs(store, records, args.author)
            lines.append(
                f"Repairs in {path}: {recorded_count} recorded, {known_count} known already. "
                f"Rows without a date: {undated_count}."
            )
    return lines


def _review_report(args: argparse.Namespace) -> None:
    if args.port is not None and not 0 <= args.port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, got {args.port}")
    if "" in args.added_classes:
        raise InputError("--add-class must not be empty")
    directory = args.report_directory
    with open_store(directory, recovers_events=args.recover) as store:
        locator = prepare_store(store, args.source_directories)
        for line in _apply_options(store, args):
            print(line)
        if args.export:
            lines = format_review_lines(write_report(store, locator))
            _print_missing_files(locator.list_missing_files(store.iterate_images()))
        else:
            lines = _run_application(store, locator, args)
    print(*lines, sep="\n")
    print(f"Repair list: {directory / 'repairs.csv'}\nWork orders: {directory / 'work_orders.html'}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``insulator-review``, and return its exit status."""
    return run_command(_review_report, _build_parser().parse_args(argv))

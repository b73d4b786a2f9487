"""Find insulators and their defects in a flight's images and videos, and write a report."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2

from .inference.backends import BACKEND_NAMES
from .inference.model_info import BUNDLED_MODEL
from .inspector import Inspector
from .io.discovery import FlightFiles, discover_inputs
from .io.grading_rules import read_grading_rule
from .io.source_locator import SourceLocator
from .io.tower_lists import read_towers
from .pipeline.flight import DEFAULT_FRAME_STRIDE, FlightInspection, TowerOptions, describe_run, iterate_capture_times
from .pipeline.importing import check_earlier_flight, import_report
from .pipeline.output_files import check_absent
from .pipeline.reconciliation import ReconciliationOptions
from .report.formatting import format_coverage_lines, format_review_lines
from .report.writing import REPORT_FILES, write_report
from .store.events import get_default_author
from .store.opening import has_stored_results, open_store, read_store
from .structures.grading import GradingRule
from .structures.results import THUMBNAIL_DIRECTORY
from .utils.errors import InputError, run_command
from .utils.parallel import get_cpu_count

EXIT_UNREADABLE_FILES = 3
MAX_TOWER_RADIUS_M = 10_000


class _VersionAction(argparse.Action):
    """Reads the package metadata only if the version is requested."""

    def __call__(self, parser: argparse.ArgumentParser, *args: object, **kwargs: object) -> None:
        print(f"{parser.prog} {version('insulator-plugin')}")
        parser.exit()


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="insulator-inspect",
        description=__doc__,
        epilog="Exit status: 0 success, 1 failure, 2 invalid usage or input, 3 finished with unreadable files.",
    )
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="images, videos or directories")
    add("--out", type=Path, required=True, metavar="DIR", help="the report directory; a stopped run resumes there")
    add("--model", type=Path, default=BUNDLED_MODEL, metavar="MODEL.onnx", help="default: the bundled model")
    add("--towers", type=Path, metavar="FILE", help="the towers' names and positions: CSV, KML, KMZ or GeoJSON")
    add("--tower-name", metavar="FIELD", help="the field of --towers that names each tower (default: recognized)")
    add("--tower-radius", type=float, metavar="M", help="the greatest distance to a tower (75 m with a wide lens)")
    add("--grading", type=Path, metavar="CSV", help="your table of priorities by failed and sound discs")
    add(
        "--previous",
        type=Path,
        action="append",
        default=[],
        metavar="REPORT",
        help="carry forward the defects of this earlier report, and compare with it; may be repeated",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--min-score", type=float, metavar="S", help="one score threshold for every class, from 0 to 1")
    add("--recall", type=float, metavar="R", help="lower the defect thresholds to reach this recall on val")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--fast", dest="mode", action="store_const", const="fast", help="one full-frame pass, without refinement")
    add("--tiles", dest="mode", action="store_const", const="tiles", help="also search tiles at full resolution")
    add = parser.add_argument
    add("--frame-stride", type=int, default=DEFAULT_FRAME_STRIDE, metavar="N", help="inspect every Nth frame (15)")
    add("--thermal", action="store_true", help="also inspect thermal images, with a model that was trained on them")
    add("--replace", action="store_true", help="discard the results of files whose contents have changed")
    add("--prune", action="store_true", help="discard the results of files that are not among the inputs")
    add("--append", action="store_true", help="add other images, such as another day's, to the report")
    add("--engine", choices=BACKEND_NAMES, default="auto", help="the inference runtime (auto)")
    add("--version", action=_VersionAction, nargs=0, help="print the version and exit")
    return parser


def _print_summary(summary: dict[str, Any]) -> None:
    counts = summary["statuses"]
    reused_text = f" ({summary['reused']} reused)" if summary["reused"] else ""
    print(f"Images and frames: {sum(counts.values())}{reused_text}")
    for status, count in counts.items():
        if count or status not in ("insulators_too_small", "not_inspected"):
            print(f"{count:7} {status.replace('_', ' ')}")
    notes = {
        "Other files, skipped and listed in the report": len(summary["other_files"]),
        "Duplicate files, counted once": len(summary["duplicate_files"]),
        "Files of earlier runs that are not among the inputs (--prune removes them)": summary["absent_file_count"],
        "Files damaged since their inspection, whose results are kept": len(summary["damaged_files"]),
        "Images and frames inspected earlier with another model or other options": summary["other_settings_count"],
    }
    for text, count in notes.items():
        if count:
            print(f"{text}: {count}")
    print(*format_coverage_lines(summary), *format_review_lines(summary), sep="\n")


def _write_report(
    args: argparse.Namespace,
    inspector: Inspector,
    inputs: FlightFiles,
    tower_options: TowerOptions,
    grading_rule: GradingRule | None,
) -> dict[str, Any]:
    run, options = (
        describe_run(inspector, args.frame_stride),
        ReconciliationOptions(args.replace, args.prune, args.append),
    )
    with ExitStack() as stack:
        sources = [stack.enter_context(read_store(directory)) for directory in args.previous]
        for source in sources:
            check_earlier_flight(source, args.out, iterate_capture_times(inputs.sources))
        if not has_stored_results(args.out):
            check_absent(args.out, [*REPORT_FILES, THUMBNAIL_DIRECTORY])
        store = stack.enter_context(open_store(args.out, run))
        check_absent(args.out, (name for name in REPORT_FILES if not store.is_output(name)))
        inspection = FlightInspection(store, inspector, run, inputs, options, tower_options)
        if grading_rule:
            store.write_grading_rule(grading_rule)
        for source in sources:
            import_report(store, source, is_previous=True, author=get_default_author())
        inspection.inspect_files()
        locator = SourceLocator(args.out, store.read_flight().name)
        inspection.locate_defects(locator, sources)
        return write_report(store, locator)


def _run(args: argparse.Namespace) -> int:
    if args.frame_stride < 1:
        raise InputError(f"--frame-stride must be 1 or more, got {args.frame_stride}")
    if args.append and (args.prune or args.replace):
        raise InputError("--append keeps every result, so it cannot be combined with --prune or --replace")
    if args.tower_name is not None and not args.towers:
        raise InputError(f"--tower-name is '{args.tower_name}', but --towers is missing; give the tower list too")
    if args.tower_radius is not None and not 1 <= args.tower_radius <= MAX_TOWER_RADIUS_M:
        raise InputError(f"--tower-radius must be from 1 to {MAX_TOWER_RADIUS_M} m, got {args.tower_radius:g}")
    towers = read_towers(args.towers, args.tower_name) if args.towers else None
    grading_rule = read_grading_rule(args.grading) if args.grading else None
    flight = discover_inputs(args.inputs)
    has_video = any(source.is_video for source in flight.sources)
    worker_count = get_cpu_count() if has_video else min(get_cpu_count(), len(flight.sources))
    cv2.setNumThreads(1)  # each worker has a core to itself
    inspector = Inspector(
        args.model, args.mode or "closer", args.min_score, args.recall, args.engine, worker_count, args.thermal
    )
    if args.recall and (limits := inspector.info.find_recall_limits(inspector.mode, args.recall)):
        limits_text = ", ".join(f"{name} {percent}%" for name, percent in limits.items())
        print(f"At their lowest thresholds, these classes stay below --recall {args.recall:g} on val: {limits_text}")
    summary = _write_report(args, inspector, flight, TowerOptions(towers, args.tower_radius), grading_rule)
    _print_summary(summary)
    print(f"Report: {args.out / 'report.html'}")
    if summary["review"]["unreviewed"] or summary["review"]["question_count"]:
        print(f'To make a repair list: insulator-review "{args.out}"')
    if summary["statuses"]["unreadable"] or summary["damaged_files"]:
        print("Not every file could be inspected; the report gives the reasons.", file=sys.stderr)
        return EXIT_UNREADABLE_FILES
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``insulator-inspect`` and return its exit status."""
    return run_command(_run, _build_parser().parse_args(argv))

"""Fine-tune the bundled model on reviewed reports, compare it with that model, and export it for insulator-inspect."""

import argparse
from pathlib import Path

from ..datasets.spec import DatasetSpec
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``insulator learn``."""
    parser.add_argument("reports", nargs="+", metavar="REPORT", help="towers are held out from the first")
    parser.add_argument("--out", dest="output_path", type=Path, required=True, metavar="MODEL.onnx")
    parser.add_argument("--minutes", type=float, metavar="M", help="the training time (default: up to 10)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the random augmentation (0)")
    parser.add_argument("--work-dir", type=Path, metavar="DIR", help="the run directory (default: in work_dirs/)")
    parser.add_argument("--resume", action="store_true", help="continue a run that was stopped")
    options.add_photos_option(parser)
    options.add_device_option(parser)


def run(args: argparse.Namespace) -> int:
    """Train and export, and return 1 if the run was interrupted."""
    from ..apis.export_summary import describe_export
    from ..apis.learn import learn_from_reports

    first, *others = args.reports
    training, export = learn_from_reports(
        DatasetSpec(first, extra_sources=others, source_directories=args.source_directories),
        args.output_path,
        minutes=args.minutes,
        seed=args.seed,
        work_dir=args.work_dir,
        resume=args.resume,
        device=args.device,
    )
    if export is None:
        print(f"Stopped and saved in {training.directory}. Repeat the command with --resume to continue.")
        return 1
    print(*describe_export(export, args.output_path), sep="\n")
    return 0

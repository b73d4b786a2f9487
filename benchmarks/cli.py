"""Measure the speed of every command, or of one component, beside other libraries (the peers)."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from mmengine.config import DictAction

from insulator_inspect.inference.model_info import BUNDLED_MODEL
from insulator_inspect.utils.errors import InputError, run_command
from insulator_inspect.utils.files import write_json
from insulator_plugin.commands import options
from insulator_plugin.console import log_to_console

from .suite import BENCHMARKS, BenchmarkSettings, run_benchmark


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/benchmark.py", description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    options.add_data_options(parser)
    # Here --photos is a count, and replaces the data option of that name.
    add = parser.add_argument_group("benchmark", conflict_handler="resolve").add_argument
    add("--steps", type=int, metavar="N", help="train, loader: batches to time (10; 150 on a GPU)")
    add("--batch-size", type=int, metavar="N", help="train, loader: 8, or 64 on a GPU")
    add("--configs", nargs="+", metavar="CONFIG", help="train: by default, the peer's network")
    add("--cfg-options", nargs="+", action=DictAction, metavar="K=V", help="train: our settings")
    add("--split", default="train", metavar="NAME", help="the images to use, except in training")
    add("--photos", dest="image_count", type=int, default=1600, metavar="N", help="how many images or frames")
    add("--side", dest="long_side", type=int, default=640, metavar="PX", help="commands, dataset: their long side")
    add("--model", type=Path, default=BUNDLED_MODEL, metavar="ONNX", help="default: the bundled model")
    add("--peers", dest="peer_python", type=Path, metavar="PYTHON", help="the interpreter that has the peers")
    add("--peer-model", default="yolo11n.yaml", metavar="NAME", help="ultralytics: .yaml, or .pt for COCO weights")
    add("--minutes", type=float, default=60, metavar="M", help="learn, ultralytics: the training time")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N", help="learn: one run for each")
    add("--test-data", nargs="+", default=[], metavar="PATH", help="learn: other datasets, whose test split is scored")
    add("--work-dir", dest="work_directory", type=Path, metavar="DIR", help="learn: keeps the runs, for a resume")
    add("--out", type=Path, metavar="JSON", help="a file to save the results in")
    return parser


def _run(args: argparse.Namespace) -> None:
    values = {"--steps": args.steps, "--batch-size": args.batch_size, "--photos": args.image_count}
    for flag, value in {**values, "--minutes": args.minutes}.items():
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"{flag} must be greater than 0, got {value}")
    if not 64 <= args.long_side <= 10_000:
        raise InputError(f"--side must be from 64 to 10000 pixels, got {args.long_side}")
    args.dataset_spec = options.build_dataset_spec(args)
    settings = BenchmarkSettings(**{field.name: getattr(args, field.name) for field in fields(BenchmarkSettings)})
    result = run_benchmark(args.name, settings)
    if args.out:
        write_json(args.out, result)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one benchmark, and return the exit status."""
    with log_to_console():
        return run_command(_run, _build_parser().parse_args(argv))

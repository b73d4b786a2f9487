"""One module for each command, with ``add_arguments`` and ``run``.

Only the module of the requested command is imported. It imports ``apis``, and with it torch, inside ``run``, so that
help and usage errors are immediate.
"""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from functools import cache

from insulator_inspect.utils.errors import run_command

from ..console import log_to_console

COMMANDS = {
    "train": "train a detector",
    "learn": "fine-tune the bundled model on reviewed reports, and export it",
    "test": "evaluate a checkpoint or an exported model, or compare runs",
    "predict": "draw and save the detections in images",
    "table": "train and evaluate each row of a comparison table",
    "dataset": "check, split or convert a labelled dataset",
    "heatmap": "draw score maps, Grad-CAM and attention maps",
    "export": "export a checkpoint to ONNX",
}
TORCH_FREE_COMMANDS = {"dataset", "predict"}  # predict imports torch itself, if it loads a checkpoint


@cache
def _import_toolboxes() -> None:
    importlib.import_module("insulator_plugin.registration")
    gc.freeze()  # torch and the toolboxes live until exit, so no collection needs to traverse their objects
    atexit.register(gc.unfreeze)  # otherwise Triton, which torch imports, reports them as leaked


def _build_parser(requested_command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="insulator", description="Detect insulators and their defects in images.")
    parser.add_argument("--version", action="store_true", help="print the version and exit")  # see insulator_cli
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary)
        if name == requested_command:
            module = importlib.import_module(f"{__name__}.{name}")
            subparser.description = module.__doc__
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run, check_usage=getattr(module, "check_usage", None))
    return parser


def _run(args: argparse.Namespace) -> int | None:
    if args.check_usage:  # before the toolboxes, which take seconds to import
        args.check_usage(args)
    if args.command not in TORCH_FREE_COMMANDS:
        _import_toolboxes()
    return args.run(args)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that ``argv`` names, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    requested_command = next((argument for argument in argv if not argument.startswith("-")), None)
    args = _build_parser(requested_command).parse_args(argv)
    with log_to_console():
        return run_command(_run, args)

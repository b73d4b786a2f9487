"""Train a detector on annotated images."""

import argparse
import os
from pathlib import Path

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.portability import format_command

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments. They include those of MMDetection's tools/train.py."""
    parser.add_argument("config", help="a config file, or the name of a shipped one such as ac_yolo_s")
    options.add_data_options(parser)
    options.add_training_options(parser)
    parser.add_argument("--work-dir", type=Path, metavar="DIR", help="the run directory (default: work_dirs/CONFIG)")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="PATH",
        help="continue the run from its last.pth, or from this checkpoint or run directory",
    )
    parser.add_argument("--amp", action="store_true", help="use mixed precision, even where the hardware emulates it")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate with the total batch size"
    )
    options.add_config_options(parser)
    options.add_device_option(parser)
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm"), default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, metavar="N", help="set by torch.distributed.launch")


def run(args: argparse.Namespace) -> int:
    """Train, and return 1 if the run was interrupted."""
    import torch
    from mmengine.dist import is_main_process

    from ..apis.next_command import choose_next_command
    from ..apis.train import train_detector
    from ..evaluation.verdict import describe_comparison

    if args.local_rank is not None:
        os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    overrides = options.build_config_overrides(args)
    if args.amp:
        overrides.setdefault("precision", "amp")
        if overrides["precision"] == "fp32":
            raise InputError("--amp cannot be used with precision=fp32")
    if args.auto_scale_lr:
        overrides["auto_scale_lr.enable"] = True
    result = train_detector(
        args.config,
        options.build_dataset_spec(args),
        work_dir=args.work_dir,
        resume=args.resume == "auto" or args.resume or False,
        cfg_options=overrides,
        launcher=args.launcher,
        device=args.device,
    )
    if is_main_process() and result.is_finished:
        if result.comparison:
            print(describe_comparison(result.comparison))
        print("Done. Next:", format_command("insulator", *choose_next_command(result)))
    elif is_main_process():
        print(f"Stopped and saved in {result.directory}. Repeat the command with --resume to continue.")
    if args.launcher != "none":
        torch.distributed.destroy_process_group()
    return 0 if result.is_finished else 1

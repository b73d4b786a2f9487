"""Draw the score map, Grad-CAM and AWDMSM's attention maps over images."""

import argparse
from pathlib import Path

from insulator_inspect.utils.errors import InputError

from .. import apis
from ..model_zoo import MODEL_ZOO, parse_second_model, split_model_arguments
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the command's arguments."""
    parser.add_argument("model", metavar="MODEL", help=f"CONFIG CHECKPOINT.pth, or one of: {', '.join(MODEL_ZOO)}")
    parser.add_argument("inputs", nargs="+", metavar="IMAGE", help="image files")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    parser.add_argument("--class", dest="class_name", metavar="NAME", help="default: a row for each class")
    parser.add_argument("--layer", default="neck", metavar="NAME", help="the layer for Grad-CAM (default: neck)")
    parser.add_argument("--beside", nargs="+", metavar="MODEL", help="a second model to compare with")
    options.add_device_option(parser)


def run(args: argparse.Namespace) -> None:
    """Write the heatmaps and print their paths."""
    config, checkpoint, images = split_model_arguments([args.model, *args.inputs])
    if not images:
        raise InputError(f"Expected image files after {checkpoint}")
    detectors = [apis.TrainedDetector.load(config, checkpoint, device=args.device)]
    if args.beside:
        detectors.append(apis.TrainedDetector.load(*parse_second_model(args.beside), device=args.device))
    print(*apis.save_heatmaps(detectors, images, args.out, args.class_name, args.layer), sep="\n")

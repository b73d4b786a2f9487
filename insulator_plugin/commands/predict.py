"""Detect objects in images, draw the boxes, and save them as COCO, YOLO or LabelMe annotations."""

import argparse
from collections import Counter
from pathlib import Path

from insulator_inspect.utils.errors import InputError, print_error

from ..apis.predict import DEFAULT_DRAW_SIZE_PX, DRAWING_DIRECTORY, FORMATS, predict_images
from ..apis.predictor_loading import load_predictor
from ..model_zoo import MODEL_ZOO, parse_second_model, split_model_arguments
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the command's arguments."""
    model_help = f"CONFIG CHECKPOINT.pth, or MODEL.onnx, or one of: {', '.join(MODEL_ZOO)}"
    parser.add_argument("model", metavar="MODEL", help=model_help)
    parser.add_argument("inputs", nargs="+", metavar="IMAGES", help="image files, or directories of them")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    parser.add_argument("--format", nargs="+", choices=FORMATS, default=["coco"], help="default: coco")
    parser.add_argument("--annotations", metavar="COCO.json", help="keep its IDs (default: a file near the images)")
    parser.add_argument("--size-mismatch", choices=("rescale", "keep"), help="keep: its image sizes are wrong")
    parser.add_argument("--copy-images", action="store_true", help="make DIR/FORMAT a complete dataset for --data")
    parser.add_argument("--min-score", type=float, metavar="S", help="default: each class's threshold from val")
    parser.add_argument("--beside", nargs="+", metavar="MODEL", help="a second model, drawn beside the first")
    parser.add_argument(
        "--draw-size",
        type=int,
        default=DEFAULT_DRAW_SIZE_PX,
        metavar="PX",
        help="the maximum long side of a drawing; 0 draws nothing (default: %(default)s)",
    )
    parser.add_argument("--fast", action="store_true", help="one pass, also for a model trained on magnified defects")
    parser.add_argument("--half", action="store_true", help="run a checkpoint in bf16, or in fp16 on older GPUs")
    options.add_config_options(parser)
    options.add_device_option(parser)


def run(args: argparse.Namespace) -> int:
    """Return 1 if any image is unreadable, and else 0."""
    model, checkpoint, images = split_model_arguments([args.model, *args.inputs])
    if not images:
        raise InputError(f"Expected image files or directories after {checkpoint}")
    if missing_paths := [image for image in images if not Path(image).exists()]:
        raise InputError(f"{missing_paths[0]}: no such file or directory")
    settings = dict(
        min_score=args.min_score,
        fast=args.fast,
        half=args.half,
        cfg_options=options.build_config_overrides(args),
        device=args.device,
    )
    predictor = load_predictor(model, checkpoint, **settings)
    predictions, errors = predict_images(
        predictor,
        images,
        args.out,
        formats=args.format,
        beside=load_predictor(*parse_second_model(args.beside), **settings) if args.beside else None,
        draw_size=args.draw_size,
        copy_images=args.copy_images,
        annotations=args.annotations,
        size_mismatch=args.size_mismatch,
    )
    for path, reason in errors.items():
        print_error(f"{path}: {reason}")
    box_counts = Counter(label for prediction in predictions for label in prediction.detections.labels.tolist())
    summary = ", ".join(f"{box_counts[label]} {name}" for label, name in enumerate(predictor.classes))
    print(f"{predictor.name} on {len(predictions)} images: {summary}")
    directories = [DRAWING_DIRECTORY, *args.format] if args.draw_size else args.format
    print(f"Saved in {args.out}: {', '.join(f'{name}/' for name in directories)}")
    return 1 if errors else 0

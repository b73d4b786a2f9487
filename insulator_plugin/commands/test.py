"""Evaluate CONFIG CHECKPOINT, a shipped model, MODEL.onnx or saved --predictions, or compare runs (RUN_DIR...)."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tabulate import tabulate

from insulator_inspect.utils.errors import InputError

from .. import apis
from ..apis.score_files import SCORE_FILES
from ..evaluation.structures import CheckpointMetrics, ExportedModelMetrics
from ..experiments.columns import parse_columns
from ..model_zoo import MODEL_ZOO, find_exported_model
from . import options

if TYPE_CHECKING:
    from ..apis.split_scoring import EvaluationResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the command's arguments."""
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        metavar="MODEL",
        help=f"CONFIG CHECKPOINT, or MODEL.onnx, or run directories, or one of: {', '.join(MODEL_ZOO)}",
    )
    parser.add_argument(
        "--predictions",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME=]PATH",
        help="another detector's boxes: COCO results, or a directory of YOLO text. {split} stands for a split's name",
    )
    options.add_table_options(parser)
    options.add_data_options(parser)
    parser.add_argument("--split", default="test", metavar="NAME", help="a split of the data, or all (default: test)")
    parser.add_argument("--work-dir", type=Path, metavar="DIR", help="the output directory")
    options.add_config_options(parser)
    options.add_device_option(parser)
    group = parser.add_argument_group("for one checkpoint, as in MMDetection")
    group.add_argument("--show-dir", type=Path, metavar="DIR", help="draw each image here, below the output directory")
    group.add_argument("--out", type=Path, metavar="FILE.pkl", help="dump the predictions")
    group.add_argument("--tta", action="store_true", help="use test-time augmentation")
    group.add_argument("--launcher", choices=("none", "pytorch", "slurm"), default="none", help="the job launcher")
    group.add_argument("--local-rank", "--local_rank", type=int, default=0, help="set by torch.distributed.launch")


def _format_class_table(metrics: CheckpointMetrics) -> str:
    rows = [[name, *row.values()] for name, row in metrics["classes"].items()]
    for name, summary in (("mean", metrics), ("mean without leaked images", metrics["without_leaks"])):
        if summary:
            box_count = sum(row["boxes"] for row in summary["classes"].values())
            means = (
                summary["mAP50"],
                summary["mAP75"],
                summary["mAP50-95"],
                summary["precision"],
                summary["recall"],
                summary["F1"],
            )
            rows.append([name, box_count, *means, None])
    headers = ["class", *next(iter(metrics["classes"].values()))]
    return tabulate(rows, headers, floatfmt=[".1f"] * 8 + [".3f"], missingval="-", disable_numparse=[0])


def _describe_leaks(metrics: CheckpointMetrics | ExportedModelMetrics) -> str:
    return (
        f"Leakage: {metrics['leaked_photos']} of the {metrics['photos']} images are in a group that is also in train "
        "or val, or that this model, its initial weights or its teacher was trained on."
    )


def _describe_source(metrics: CheckpointMetrics) -> list[str]:
    """Return the lines on a checkpoint's cost, or on how predictions were read."""
    if not (notes := metrics.get("predictions")):
        size = metrics["image_size"]
        return [
            "Thresholds were chosen on val, or kept from the starting model where val has too few boxes.",
            f"{metrics['parameters']:,} parameters, {metrics['size_mb']:.1f} MB in fp32, {metrics['gflops']:.1f} "
            f"GFLOPs at {size} x {size}, {metrics['fps']:.1f} FPS ({metrics['hardware']})",
        ]
    from ..evaluation.prediction_files import describe_score_cutoff

    class_ids = ", ".join(f"{class_id}={name}" for class_id, name in notes["classes_by_id"].items())
    return [
        "Thresholds were chosen on val."
        if notes["has_val_thresholds"]
        else "Thresholds are the default. To choose them on val, predict it too, and put {split} in the path.",
        f"The detector's class IDs were read as {class_ids}. It has no box in {notes['images_without_boxes']} of the "
        f"images. {describe_score_cutoff(notes['min_score'])}".strip(),
    ]


def _format_checkpoint_metrics(metrics: CheckpointMetrics) -> str:
    low, high = metrics["mAP50_interval"]
    by_size = dict(small=metrics["mAP_small"], medium=metrics["mAP_medium"], large=metrics["mAP_large"])
    sizes = ", ".join(f"{size} {value:.1f}" for size, value in by_size.items() if value is not None)
    image_kind = "synthetic scenes" if metrics["synthetic"] else "images"
    lines = [
        f"{metrics['name']} on {metrics['data']} {metrics['split']}: {metrics['photos']} {image_kind}",
        *(f"  {note}" for note in metrics["data_notes"]),
        _format_class_table(metrics),
        f"mAP50 {metrics['mAP50']:.1f} (95% interval {low:.1f} to {high:.1f}), mAP50-95 {metrics['mAP50-95']:.1f}.",
        f"mAP50-95 by box size: {sizes}.",
        *_describe_source(metrics),
    ]
    if "test_evaluator" in metrics:
        values = (f"{key} {value}" for key, value in metrics["test_evaluator"].items())
        lines.append(f"test_evaluator: {', '.join(values) or 'no metrics'}")
    if metrics["xi"]:
        lines.append("AWDMSM's xi: " + ", ".join(f"{xi:.3f}" for xi in metrics["xi"]))
    if metrics["leaked_photos"]:
        lines.append(_describe_leaks(metrics))
    unleaked_rows = (metrics["without_leaks"] or metrics)["classes"]
    if names := [name for name, row in metrics["classes"].items() if row["boxes"] and not unleaked_rows[name]["boxes"]]:
        lines.append(f"Every box of {', '.join(names)} leaks, so the mean without leaks is over the other classes.")
    return "\n".join(lines)


def _format_exported_model_metrics(metrics: ExportedModelMetrics) -> str:
    def format_value(value: float | list[float] | None) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(*value) if isinstance(value, list) else f"{value:.1f}"

    fast, default = metrics["modes"]["fast"], metrics["modes"]["closer"]
    rows = [(key, format_value(default[key]), format_value(fast[key])) for key in fast if fast[key] is not None]
    title = "{name} on {data} {split}: {photos} images, {healthy_photos} of them without defects".format(**metrics)
    if unleaked := metrics["without_leaks"]:
        rows.append(
            ("mAP50 without leaks", format_value(unleaked["closer"]["mAP50"]), format_value(unleaked["fast"]["mAP50"]))
        )
    notes = [f"  {note}" for note in metrics["data_notes"]]
    lines = [title, *notes, tabulate(rows, ("", "default", "--fast"), disable_numparse=True)]
    return "\n".join([*lines, _describe_leaks(metrics)] if metrics["leaked_photos"] else lines)


def _reject_checkpoint_options(args: argparse.Namespace) -> None:
    values = {"--show-dir": args.show_dir, "--out": args.out, "--tta": args.tta, "--launcher": args.launcher != "none"}
    if flags := [flag for flag, value in values.items() if value]:
        raise InputError(f"{flags[0]} applies to one checkpoint, not to an ONNX model, predictions or run directories")


def _test_exported_model(args: argparse.Namespace) -> int:
    _reject_checkpoint_options(args)
    if options.build_config_overrides(args) or args.device:
        raise InputError("An exported model takes no --device, --image-size or --cfg-options")
    dataset_spec = options.build_dataset_spec(args)
    metrics = apis.evaluate_onnx_model(args.paths[0], dataset_spec, args.split, work_dir=args.work_dir)
    print(_format_exported_model_metrics(metrics))
    return 0


def _print_result(result: EvaluationResult) -> None:
    print(_format_checkpoint_metrics(result.metrics))
    print(f"Saved in {result.output_directory}: {', '.join(SCORE_FILES)}")


def _test_predictions(args: argparse.Namespace) -> int:
    from ..apis.prediction_scoring import parse_prediction_source

    _reject_checkpoint_options(args)
    name, path, class_names = parse_prediction_source(args.predictions[0], dict(args.prediction_classes))
    dataset_spec = options.build_dataset_spec(args)
    _print_result(
        apis.evaluate_predictions(
            path, dataset_spec, args.split, name=name, class_names=class_names, work_dir=args.work_dir
        )
    )
    return 0


def _compare_runs(args: argparse.Namespace) -> int:
    from ..apis.prediction_scoring import parse_prediction_source
    from ..compat.device import use_device
    from ..experiments.comparison import compare_runs

    _reject_checkpoint_options(args)
    output_directory = args.work_dir or Path("work_dirs", f"table-{args.split}")
    dataset_spec, overrides = options.build_dataset_spec(args), options.build_config_overrides(args)
    sources = [parse_prediction_source(argument, dict(args.prediction_classes)) for argument in args.predictions]
    columns = parse_columns(args.columns)
    with use_device(args.device):
        failed_names = compare_runs(args.paths, dataset_spec, args.split, overrides, output_directory, sources, columns)
    return 1 if failed_names else 0


def _test_checkpoint(args: argparse.Namespace) -> int:
    import torch
    from mmengine.dist import is_main_process

    if len(args.paths) > 2:
        raise InputError(f"{args.paths[0]}: is not a run directory; give CONFIG CHECKPOINT, or run directories")
    if args.launcher != "none":
        os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    result = apis.evaluate_checkpoint(
        *args.paths,
        data=options.build_dataset_spec(args),
        split=args.split,
        work_dir=args.work_dir,
        cfg_options=options.build_config_overrides(args),
        show_dir=args.show_dir,
        pickle_path=args.out,
        tta=args.tta,
        launcher=args.launcher,
        device=args.device,
    )
    if is_main_process():
        _print_result(result)
        if args.show_dir:
            print(f"Saved the drawn images in {result.output_directory / args.show_dir}")
        if args.out:
            print(f"Saved the predictions in {args.out}")
    if args.launcher != "none":
        torch.distributed.destroy_process_group()
    return 0


def check_usage(args: argparse.Namespace) -> None:
    """Raise ``InputError`` if there is nothing to test, which argparse cannot express."""
    if not args.paths and not args.predictions:
        raise InputError("Give a model, run directories or --predictions")


def run(args: argparse.Namespace) -> int:
    """Return 1 if a run of a comparison could not be evaluated, and else 0."""
    is_onnx_model = len(args.paths) == 1 and find_exported_model(args.paths[0])
    has_runs = bool(args.paths) and args.paths[0].is_dir() and not is_onnx_model
    if args.predictions and args.paths and not has_runs:
        raise InputError(f"{args.paths[0]}: is not a run directory, and only those can be compared with --predictions")
    if args.prediction_classes and not args.predictions:
        raise InputError("--prediction-classes applies only to --predictions")
    if not args.paths and (options.build_config_overrides(args) or args.device):
        raise InputError("--predictions takes no --device, --image-size or --cfg-options")
    if has_runs or len(args.predictions) > 1:
        return _compare_runs(args)
    if args.columns:
        raise InputError("--columns applies to a table: give run directories, or several --predictions")
    if args.predictions:
        return _test_predictions(args)
    return _test_exported_model(args) if is_onnx_model else _test_checkpoint(args)

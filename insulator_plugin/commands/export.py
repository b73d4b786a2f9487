"""Write a checkpoint as one ONNX file, for insulator-inspect, insulator predict or your own program."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``insulator export``."""
    parser.add_argument("config", help="a config file, or the name of a shipped config or model")
    parser.add_argument("checkpoint", nargs="?", help="not needed for the name of a shipped model")
    parser.add_argument("--out", dest="output_path", type=Path, required=True, metavar="MODEL.onnx")
    parser.add_argument("--int8", action="store_true", help="8-bit convolutions, calibrated on the training images")
    parser.add_argument("--nms", action="store_true", help="put non-maximum suppression in the graph")
    parser.add_argument("--share", dest="share_path", metavar="MODEL.pth", help="also write the checkpoint in 16 bits")
    parser.add_argument("--limits", metavar="TEXT", help="what the model can and cannot find, for reports")
    add = parser.add_argument_group("thresholds").add_argument
    add("--negatives", nargs="+", action="extend", default=[], metavar="PATH", help="unlabeled images with no defect")
    add("--calibration-data", nargs="+", action="extend", default=[], metavar="PATH", help="more datasets with a val")
    add("--false-alarm-rate", type=float, metavar="R", help="the fraction of healthy images that may be flagged (0.05)")
    options.add_data_options(parser)
    options.add_config_options(parser)
    options.add_device_option(parser)


def run(args: argparse.Namespace) -> None:
    """Export, and print what was verified and what the thresholds rest on."""
    from ..apis import TrainedDetector, export_onnx
    from ..apis.export_summary import describe_export
    from ..export.calibration import DEFAULT_FALSE_ALARM_RATE

    result = export_onnx(
        TrainedDetector.load(args.config, args.checkpoint, options.build_config_overrides(args), args.device),
        args.output_path,
        options.build_dataset_spec(args),
        int8=args.int8,
        nms=args.nms,
        share_path=args.share_path,
        calibration_data=args.calibration_data,
        negatives=args.negatives,
        false_alarm_rate=DEFAULT_FALSE_ALARM_RATE if args.false_alarm_rate is None else args.false_alarm_rate,
        limits=args.limits,
    )
    print(*describe_export(result, args.output_path), sep="\n")

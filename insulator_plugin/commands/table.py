"""Train and evaluate each row of a paper's table or a list of configs. Repeat the command to continue it."""

import argparse
import signal
from pathlib import Path

from insulator_inspect.utils.errors import OperationFailedError

from ..experiments.columns import parse_columns
from ..experiments.paper_tables import PAPER_TABLES
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Define the command's arguments."""
    table_help = (
        f"the rows, of which the first is the baseline: configs, one of {', '.join(PAPER_TABLES)}, "
        "and another detector's COCO results or YOLO text as [NAME=]PATH"
    )
    parser.add_argument("table", nargs="+", metavar="TABLE|CONFIG|PREDICTIONS", help=table_help)
    parser.add_argument("--work-dir", type=Path, required=True, metavar="DIR", help="tables that share it share rows")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="train each row with the seeds 0 to N - 1")
    parser.add_argument("--split", nargs="+", default=["test"], metavar="NAME", help="a table for each (default: test)")
    parser.add_argument("--results", type=Path, metavar="DIR", help="keep each run's metrics here, and reuse any there")
    parser.add_argument("--rows", nargs="+", metavar="CONFIG", help="train only these rows now (default: all)")
    parser.add_argument("--name", help="the name of the table's files (default: TABLE, or custom)")
    options.add_table_options(parser)
    options.add_data_options(parser)
    options.add_training_options(parser)
    options.add_config_options(parser)
    options.add_device_option(parser)


def run(args: argparse.Namespace) -> int:
    """Return 1 if any run failed, and else 0."""
    from ..compat.device import use_device
    from ..experiments.table_runner import TableRunner, define_table

    table, columns = define_table(args.table, args.name, dict(args.prediction_classes)), parse_columns(args.columns)
    dataset_spec, overrides = options.build_dataset_spec(args), options.build_config_overrides(args)
    runner = TableRunner(table, dataset_spec, args.work_dir, args.split, overrides, args.seeds, args.results, columns)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C
    try:
        with use_device(args.device):
            return 1 if runner.run(args.rows) else 0
    except KeyboardInterrupt:
        raise OperationFailedError(
            f"{args.work_dir}: stopped by a signal; repeat the command to continue the table"
        ) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)

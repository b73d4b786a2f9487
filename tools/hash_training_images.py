#!/usr/bin/env python
"""Write the hashes by which the leak check recognizes the shipped models' training images. See docs/data.md."""

import argparse
from pathlib import Path

from insulator_cli import defer_registration
from insulator_inspect.utils.errors import run_command

defer_registration()

from insulator_plugin.datasets.spec import DatasetSpec  # noqa: E402
from insulator_plugin.datasets.splits.seen_images import HASH_TABLE, write_hash_table  # noqa: E402
from insulator_plugin.model_zoo import ALL_TRAINING_DATASETS  # noqa: E402


def write_hashes(args: argparse.Namespace) -> None:
    """Hash the train split of each dataset."""
    annotations = {name: DatasetSpec(getattr(args, name)).read_annotations() for name in ALL_TRAINING_DATASETS}
    print(f"Wrote {write_hash_table(annotations, args.out)} hashes to {args.out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for dataset_name in ALL_TRAINING_DATASETS:
        parser.add_argument(dataset_name, metavar=dataset_name.upper(), help="as --data takes it")
    parser.add_argument("--out", type=Path, default=HASH_TABLE, metavar="FILE.csv", help="default: the package's list")
    raise SystemExit(run_command(write_hashes, parser.parse_args()))

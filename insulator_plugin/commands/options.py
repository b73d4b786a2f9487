"""Options that several commands share."""

import argparse
from pathlib import Path
from typing import Any

from ..datasets.annotations.structures import ReadPolicy
from ..datasets.spec import DatasetSpec
from ..experiments.columns import HEADINGS_BY_COLUMN


class _DataAction(argparse.Action):
    """Store the first ``--data`` in ``data``, and the others in ``extra_data``."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if namespace.data is None:
            namespace.data = values
        else:
            namespace.extra_data = [*getattr(namespace, "extra_data", ()), values]


class _ConfigOptionsAction(argparse.Action):
    """MMEngine's ``DictAction``, imported only when the option is given."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        from mmengine.config import DictAction

        DictAction(self.option_strings, self.dest)(parser, namespace, values, option_string)


def _parse_rename(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old.strip() or not new.strip():
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, got '{text}'")
    return old, new


def _parse_class_id(text: str) -> tuple[str, str]:
    class_id, _, name = text.partition("=")
    if not class_id.strip() or not name.strip():
        raise argparse.ArgumentTypeError(f"expected ID=NAME, such as 0=insulator, got '{text}'")
    return class_id.strip(), name


def _parse_names(text: str) -> list[str]:
    return [name for name in text.split(",") if name.strip()]


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for classes, ambiguous annotations and reports."""
    repeatable: dict[str, Any] = dict(nargs="+", action="extend", default=[])
    group = parser.add_argument_group("classes")
    group.add_argument("--classes", type=_parse_names, metavar="NAME", help="names of YOLO's class ids", **repeatable)
    group.add_argument("--rename", type=_parse_rename, metavar="OLD=NEW", help="rename or merge classes", **repeatable)
    group.add_argument("--insulator-class", metavar="NAME", help="classes that are insulators", **repeatable)
    group.add_argument("--defect-class", metavar="NAME", help="classes that are defects", **repeatable)
    group = parser.add_argument_group("ambiguous annotations")
    group.add_argument(
        "--unlabeled",
        choices=("negative", "skip"),
        help="whether images without a label file show no objects, or are not annotated yet",
    )
    group.add_argument(
        "--size-mismatch",
        choices=("rescale", "keep"),
        help="for a label file that declares another image size, if its boxes do not show which size they refer to",
    )
    add_photos_option(parser)


def add_photos_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--photos``."""
    parser.add_argument(
        "--photos",
        dest="source_directories",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="for a report: where its source images are, if they have moved",
    )


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--data`` and the options for reading it."""
    parser.add_argument(
        "--data",
        action=_DataAction,
        metavar="PATH|idd|demo",
        help="a labeled directory or zip, or a reviewed report; can be repeated (default: data/insulator)",
    )
    parser.add_argument(
        "--all-labeled",
        action="store_true",
        help="with several --data: a class that a dataset does not declare is absent from it, instead of ignored",
    )
    add_reading_options(parser)


def build_dataset_spec(args: argparse.Namespace) -> DatasetSpec:
    """Collect the data options that the command has."""
    names = [name for given in args.classes for name in given]
    policy = ReadPolicy()
    if unlabeled := getattr(args, "unlabeled", None):
        policy["unlabeled"] = unlabeled
    if size_mismatch := getattr(args, "size_mismatch", None):
        policy["size_mismatch"] = size_mismatch
    return DatasetSpec(
        args.data,
        names,
        dict(args.rename),
        args.insulator_class,
        args.defect_class,
        policy,
        extra_sources=getattr(args, "extra_data", ()),
        weights=getattr(args, "data_weights", None),
        all_labeled=getattr(args, "all_labeled", False),
        source_directories=getattr(args, "source_directories", ()),
    )


def add_config_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--image-size`` and ``--cfg-options``."""
    parser.add_argument("--image-size", type=int, metavar="PX", help="the long side to which images are scaled")
    parser.add_argument(
        "--cfg-options", nargs="+", action=_ConfigOptionsAction, metavar="K=V", help="settings to override"
    )


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--columns`` and ``--prediction-classes``."""
    repeatable: dict[str, Any] = dict(nargs="+", action="extend", default=[])
    columns_help = f"the table's columns, in order: {', '.join(HEADINGS_BY_COLUMN)}"
    parser.add_argument("--columns", metavar="NAME", help=columns_help, **repeatable)
    classes_help = "the class of each ID in saved predictions (default: as the data numbers them)"
    parser.add_argument(
        "--prediction-classes", type=_parse_class_id, metavar="ID=NAME", help=classes_help, **repeatable
    )


def add_device_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--device``."""
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: cuda if there is a GPU, else cpu)")


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for sampling, initial weights and the length of the schedule."""
    parser.add_argument(
        "--data-weights",
        type=float,
        nargs="+",
        metavar="W",
        help="relative number of samples from each --data (default: its image count)",
    )
    initial_weights = parser.add_mutually_exclusive_group()
    initial_weights.add_argument(
        "--weights", metavar="CHECKPOINT", help="start from these, or 'bundled'; classes may differ"
    )
    initial_weights.add_argument("--from-scratch", action="store_true", default=None, help="use no ImageNet weights")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=int, metavar="N", help="number of training epochs")
    length.add_argument("--minutes", type=float, metavar="M", help="fit the whole schedule into this time")


def build_config_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Return ``--cfg-options``, with the options that are shorthands for one."""
    keys = dict(
        image_size="image_size", epochs="train_cfg.max_epochs", minutes="train_cfg.minutes", weights="load_from"
    )
    keys["from_scratch"] = "from_scratch"
    overrides = {key: getattr(args, name) for name, key in keys.items() if getattr(args, name, None) is not None}
    if "train_cfg.max_epochs" in overrides:
        overrides["train_cfg.minutes"] = None
    return {**(args.cfg_options or {}), **overrides}

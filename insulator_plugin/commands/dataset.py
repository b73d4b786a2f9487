"""Check a labeled dataset, split it without leakage, convert its annotations, or render scenes on its backgrounds."""

import argparse
import math
from pathlib import Path

from tabulate import tabulate

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import lock_output_directory

from ..datasets import statistics
from ..datasets.annotations.split_file import check_output_directory
from ..datasets.annotations.structures import AnnotationSet
from ..datasets.annotations.writers import WRITERS, write_annotations
from ..datasets.mixing import read_datasets
from ..datasets.rendering.writer import write_rendered_dataset
from ..datasets.spec import DatasetSpec
from ..datasets.splits.assignment import DEFAULT_SPLIT_RATIOS, assign_splits, find_split_errors, save_splits
from ..datasets.splits.grouping import GPS_CLUSTER_RADIUS_M, ImageGroups, find_groups
from ..datasets.splits.grouping.near_duplicates import read_thumbnail
from ..datasets.splits.leakage import describe_clean_splits, describe_leaks, describe_seen_images, describe_small_splits
from ..datasets.splits.user_groups import apply_user_groups
from ..visualization import dataset_report
from . import options

DEFAULT_IMAGE_SIZE = 640
IMPORT_INSTRUCTIONS = {
    "cvat": 'Zip the contents of {0}, and in a CVAT project choose "Import dataset" with the format "CVAT 1.1".',
    "label-studio": (
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={0}. Create a project with label_config.xml, "
        "add {0}/images as its local source storage without syncing it, and import tasks.json."
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add one subcommand for each action."""
    subparsers = parser.add_subparsers(required=True)
    check, split, convert, render = actions = [
        subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        for name, function in ACTIONS.items()
    ]
    for action, function in zip(actions, ACTIONS.values(), strict=True):
        action.add_argument("data", metavar="PATH", help="a labeled directory or zip, a reviewed report, idd or demo")
        options.add_reading_options(action)
        action.set_defaults(action=function)
    for action in (split, convert, render):
        action.add_argument("--out", type=Path, required=True, metavar="DIR")
    for action in (split, render):
        action.add_argument("--seed", type=int, default=0)
    for action in (check, split):
        action.add_argument("--groups", type=Path, metavar="CSV", help="images to keep together: columns path, group")
        action.add_argument(
            "--spot-radius",
            dest="gps_radius_m",
            type=float,
            default=GPS_CLUSTER_RADIUS_M,
            metavar="M",
            help="keep together images taken within this many meters; 0 ignores GPS (default: %(default)g)",
        )
    check.add_argument("--out", type=Path, metavar="PAGE|DIR", help="default: work_dirs/check/NAME.html")
    check.add_argument(
        "--image-size", type=int, default=DEFAULT_IMAGE_SIZE, metavar="PX", help="for box sizes (default: %(default)s)"
    )
    split.add_argument(
        "--shares",
        dest="split_ratios",
        type=float,
        nargs=3,
        default=list(DEFAULT_SPLIT_RATIOS.values()),
        metavar=("TRAIN", "VAL", "TEST"),
    )
    convert.add_argument("--to", dest="label_format", choices=WRITERS, required=True)
    render.add_argument("extra_data", nargs="*", metavar="PATH", help="further datasets")
    render.add_argument("--count", type=int, default=1000, metavar="N", help="number of scenes (default: %(default)s)")


def _find_groups(args: argparse.Namespace, dataset_spec: DatasetSpec, annotations: AnnotationSet) -> ImageGroups:
    if not 0 <= args.gps_radius_m < 10**6:
        raise InputError(f"--spot-radius must be from 0 to 1000000 meters, got {args.gps_radius_m}.")
    if args.groups:
        apply_user_groups(annotations, args.groups)
    return find_groups(annotations, dataset_spec.get_roles(annotations.classes, annotations.roles), args.gps_radius_m)


def _print_summary(annotations: AnnotationSet, groups: ImageGroups, image_size: int) -> None:
    rows, headers = statistics.summarize_boxes(annotations, image_size), statistics.get_statistics_headers(image_size)
    lines = [
        f"{annotations.root}: {len(annotations.records)} images in {groups.count} groups, {annotations.format} labels",
        tabulate(rows, headers, disable_numparse=True),
        *annotations.summarize_issues(),
        *describe_clean_splits(annotations, groups),
        *describe_leaks(annotations, groups),
        *describe_seen_images(annotations),
        *describe_small_splits(annotations, groups),
    ]
    print("\n".join(lines))


def _check_outside(output_directory: Path, root: Path) -> None:
    if output_directory.resolve().is_relative_to(root):
        raise InputError(f"{output_directory}: is inside {root}, and would be read as part of it; give another --out")


def _check_dataset(args: argparse.Namespace, dataset_spec: DatasetSpec, annotations: AnnotationSet) -> None:
    """Summarize the data and its issues, and write an HTML page."""
    if args.image_size <= 0:
        raise InputError(f"--image-size must be greater than 0, got {args.image_size}.")
    page_path = args.out or Path("work_dirs", "check")
    if page_path.suffix.lower() not in (".html", ".htm"):
        page_path /= f"{annotations.root.name}.html"
    issues_path = page_path.with_suffix(".notes.txt")
    dataset_report.check_output_paths(page_path, issues_path)
    annotations.drop_unreadable_images(read_thumbnail)
    groups = _find_groups(args, dataset_spec, annotations)
    annotations.issues += find_split_errors(annotations, groups)
    annotations.issues += statistics.find_small_boxes(annotations, args.image_size)
    dataset_report.write_dataset_report(annotations, groups, args.image_size, page_path, issues_path)
    _print_summary(annotations, groups, args.image_size)
    print(f"Wrote {page_path}, and every issue to {issues_path}")
    annotations.check_valid()


def _split_dataset(args: argparse.Namespace, dataset_spec: DatasetSpec, annotations: AnnotationSet) -> None:
    """Write a split that keeps each group of related images whole."""
    annotations.check_valid()
    if not (all(0 <= ratio < math.inf for ratio in args.split_ratios) and args.split_ratios[0]):
        raise InputError(f"--shares must not be negative, and TRAIN must be greater than 0, got {args.split_ratios}.")
    if args.seed < 0:
        raise InputError(f"--seed must not be negative, got {args.seed}.")
    split_ratios = {name: ratio for name, ratio in zip(DEFAULT_SPLIT_RATIOS, args.split_ratios, strict=True) if ratio}
    with lock_output_directory(args.out):
        check_output_directory(args.out)
        groups = _find_groups(args, dataset_spec, annotations)
        assign_splits(annotations, annotations.records, groups, split_ratios, args.seed)
        save_splits(annotations, groups, dataset_spec.get_annotation_source(), args.out)
    _print_summary(annotations, groups, DEFAULT_IMAGE_SIZE)
    print(f"Wrote {args.out / 'splits.csv'}. Train on it with --data {args.out}")


def _convert_dataset(args: argparse.Namespace, dataset_spec: DatasetSpec, annotations: AnnotationSet) -> None:
    """Write the images and annotations in another format."""
    annotations.check_valid()
    _check_outside(args.out, annotations.root)
    write_annotations(annotations, args.label_format, args.out)
    for line in annotations.summarize_issues():
        print(line)
    if args.label_format != "coco" and (count := sum(bool(record.crowds) for record in annotations.records)):
        print(
            f"{count} images have crowd or unchecked regions, which only COCO can store. "
            "Label the objects in them before training on this copy."
        )
    box_count = sum(len(record.boxes) for record in annotations.records)
    print(f"Wrote {len(annotations.records)} images and {box_count} boxes to {args.out}")
    if instructions := IMPORT_INSTRUCTIONS.get(args.label_format):
        print(instructions.format(args.out.resolve()))


def _render_dataset(args: argparse.Namespace, dataset_spec: DatasetSpec, annotations: AnnotationSet) -> None:
    """Render strings with missing discs on the backgrounds of training images."""
    annotations.check_valid()
    for dataset in dataset_spec.resolve_datasets():
        _check_outside(args.out, read_datasets([dataset]).root)
    backgrounds = [record for record in annotations.get_split("train") if not record.is_partly_checked]
    write_rendered_dataset(backgrounds, args.out, args.count, args.seed)
    print(f"Wrote {args.count} scenes to {args.out}. Add them to a training run with a further --data {args.out}")


ACTIONS = dict(check=_check_dataset, split=_split_dataset, convert=_convert_dataset, render=_render_dataset)


def run(args: argparse.Namespace) -> None:
    """Read the annotations, and pass them to the requested action."""
    dataset_spec = options.build_dataset_spec(args)
    args.action(args, dataset_spec, dataset_spec.read_annotations())

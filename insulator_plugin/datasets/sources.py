"""Turns what the user gave as ``--data`` into a folder."""

import hashlib
import os
from pathlib import Path

from insulator_inspect.io.tables import read_table
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import get_cache_directory, write_atomically

from .annotations.file_index import FileIndex
from .annotations.layout import find_data_yaml, read_class_names
from .annotations.split_file import AnnotationSource, write_splits
from .archive import download_zip, unpack_if_zip
from .synthetic import SYNTHETIC_MARKER, write_scenes

DEFAULT_DATA = "data/insulator"
IDD_URL = "https://ndownloader.figshare.com/files/37587370"  # figshare.com answers programs with an empty HTTP 202
IDD_CLASSES = ("pollution-flashover", "broken", "insulator")
IDD_SPLIT_TABLE = Path(__file__).with_name("idd_photos.csv")


def _list_idd_rows(file_index: FileIndex) -> list[tuple[str, str, str]]:
    """Return (path, scene, split) for the images of ``folder`` that the scene list names."""
    paths = {image.stem: image.relative_to(file_index.root).as_posix() for image in file_index.images}
    listed = [cells for _, cells in read_table(IDD_SPLIT_TABLE, ["stem"], ["scene"], ["split"])]
    return [(paths[stem], scene, split) for stem, scene, split in listed if stem in paths]


def _is_published_idd(archive: Path) -> bool:
    """The published zip has YOLO labels without class names, and the scene list names most of its images."""
    file_index = FileIndex(unpack_if_zip(archive))
    if 2 * len(_list_idd_rows(file_index)) <= len(file_index.images) or file_index.filter_by_suffix(".xml", ".json"):
        return False
    return read_class_names(file_index, find_data_yaml(file_index)) is None


def _write_idd_split(archive: Path, split_directory: Path) -> Path:
    """Apply the scene split of our figures. Images that the list does not name are left out."""
    if not (rows := _list_idd_rows(FileIndex(unpack_if_zip(archive)))):
        raise InputError(f"{archive}: holds none of idd's photos; delete it to download it again")
    write_splits(split_directory, AnnotationSource(archive, IDD_CLASSES, {}, {}), rows)
    return split_directory


def _idd() -> Path:
    if not (archive := get_cache_directory() / "idd.zip").is_file():
        download_zip(IDD_URL, archive)
    return _write_idd_split(archive, get_cache_directory() / "idd-scenes")


def is_synthetic(directory: Path) -> bool:
    return (directory / SYNTHETIC_MARKER).is_file()


def locate_dataset(data: str, detect_idd: bool = True) -> Path:
    """A folder, a data.yaml or a zip; or ``idd`` or ``demo``, which are made in the cache on first use.

    With ``detect_idd``, a manually downloaded idd zip gets the class names and the split that ``idd`` has.
    """
    if data == "idd":
        return _idd()
    if data == "demo":
        if not (directory := get_cache_directory() / "demo-scenes").is_dir():
            with write_atomically(directory) as temp_path:
                write_scenes(temp_path)
        return directory
    if not (path := Path(data).expanduser()).exists():
        raise InputError(
            f"{data}: not found. Give --data PATH (your YOLO, VOC, COCO or LabelMe folder or zip), "
            "--data idd (downloads the public set) or --data demo (synthetic scenes)"
        )
    path = path.resolve()
    if detect_idd and path.suffix.lower() == ".zip" and _is_published_idd(path):
        path_digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        return _write_idd_split(path, get_cache_directory() / f"idd-scenes-{path_digest}")
    return path

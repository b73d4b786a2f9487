"""Discovery of a flight's input files, and their names in the report."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..structures.results import is_thumbnail_name
from ..utils.errors import InputError, OperationFailedError
from ..utils.files import get_file_state, list_files, make_unique_stems
from .content_id import hash_values
from .images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".mts", ".m2ts", ".ts", ".webm", ".mpg", ".mpeg", ".wmv"}
_TELEMETRY_VERSION = 3  # raise it when the same subtitles give other positions, so that a repeat reads them again
_RAW_SUFFIXES = {".dng", ".arw", ".cr2", ".cr3", ".nef", ".orf", ".raf", ".rw2", ".iiq", ".3fr"}
_UNSUPPORTED_IMAGE_SUFFIXES = _RAW_SUFFIXES | {".heic", ".heif", ".avif", ".jxl", ".jp2", ".gif"}


class InputSource(NamedTuple):
    """An image or a video to inspect, or a path that is reported as unreadable."""

    path: Path
    name: str  # in the report
    error_reason: str = ""  # why it cannot be inspected, if that is known without opening it
    state: tuple[int, int, int] | None = None  # get_file_state when it was listed; None unless it is a regular file
    srt_path: Path | None = None

    @property
    def is_video(self) -> bool:
        """Whether the suffix is that of a video."""
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    @property
    def size(self) -> int | None:
        """The size in bytes, or None if the path is not a regular file."""
        return self.state[0] if self.state else None

    @property
    def fingerprint(self) -> str | None:
        """A hash of the path and state. While it is unchanged, the content ID need not be computed again."""
        return hash_values(str(self.path), self.state) if self.state else None

    @property
    def metadata_version(self) -> str:
        """A hash that changes with a video's telemetry, or an empty string if there is none."""
        if self.srt_path:
            return hash_values(_TELEMETRY_VERSION, get_file_state(self.srt_path))
        if not self.is_video or self.state is None:
            return ""
        from .subtitles import has_subtitle_track  # PyAV is imported only for a flight with videos

        return hash_values(_TELEMETRY_VERSION) if has_subtitle_track(self.path) else ""

    def check_unchanged(self) -> None:
        """Raise if the file has vanished or changed since it was listed, as when its card is removed or swapped."""
        if self.state and get_file_state(self.path)[:2] != self.state[:2]:
            raise OperationFailedError(
                f"{self.path}: changed during the run; when it is no longer written to, repeat the command"
            )


class FlightFiles(NamedTuple):
    """The inputs of a run. ``other_files`` are the names of those that are neither images nor videos."""

    name: str
    sources: list[InputSource]
    other_files: list[str]


def _create_source(path: Path, name: str, srt_path: Path | None) -> InputSource:
    try:
        is_regular_file = stat.S_ISREG(path.stat().st_mode)
    except OSError:
        is_regular_file = False
    if not is_regular_file:
        return InputSource(path, name, "a broken link, or not a readable regular file")
    error_reason = ""
    if path.suffix.lower() in _UNSUPPORTED_IMAGE_SUFFIXES:
        error_reason = f"{path.suffix} files cannot be read; convert it to JPEG"
    return InputSource(path, name, error_reason, get_file_state(path), srt_path)


def _find_srt(video_path: Path) -> Path | None:
    return next((path for suffix in (".SRT", ".srt") if os.path.isfile(path := video_path.with_suffix(suffix))), None)


def _find_roots(directories: Sequence[Path]) -> dict[Path, str]:
    """Return the directories that names are relative to, each with the prefix of its names.

    This is the common ancestor, unless that is the file system's root, from which names would spell absolute paths.
    """
    groups: dict[tuple[str, ...], list[Path]] = {}
    for directory in sorted(directories):
        groups.setdefault(directory.parts[:2], []).append(directory)
    roots = [Path(os.path.commonpath(group)) for group in groups.values()]
    if len(roots) == 1:
        return {roots[0]: ""}
    labels = make_unique_stems([Path(f"{root.name or 'drive'}.suffix") for root in roots])
    return {root: f"{label}/" for root, label in zip(roots, labels, strict=True)}


def _escape_name(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _list_input_files(paths: Sequence[Path]) -> tuple[set[Path], dict[Path, str]]:
    """Return the distinct files at or below ``paths``, and the reason for each directory that cannot be listed."""
    errors: list[OSError] = []
    files = [file for path in paths for file in (list_files(path, errors.append) if path.is_dir() else [path])]
    if len(paths) > 1:  # keep the first path to each file
        files = list({os.path.realpath(file): file for file in reversed(files)}.values())
    reasons = {Path(error.filename): f"a directory that cannot be opened ({error.strerror})" for error in errors}
    return set(files), reasons


def discover_inputs(inputs: Sequence[Path]) -> FlightFiles:
    """List the images, videos and other files. Names are relative to the directory that contains all inputs.

    A raw file counts as another file if its JPEG is beside it, and else as an image that cannot be read.
    """
    if missing := [path for path in inputs if not path.exists()]:
        raise InputError(f"{missing[0]}: no such file or directory; correct the path or reconnect the drive")
    input_paths = [Path(os.path.abspath(path)) for path in inputs]
    roots = _find_roots([path if path.is_dir() else path.parent for path in input_paths])
    files, directory_errors = _list_input_files(input_paths)
    image_stems = {file.with_suffix("") for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    srt_paths = {file: _find_srt(file) for file in files if file.suffix.lower() in VIDEO_SUFFIXES}
    sole_input = input_paths[0] if len(set(input_paths)) == 1 else None  # it is decoded whatever its suffix
    sources, other_files = [], []
    for path in sorted(files.union(directory_errors) - set(srt_paths.values())):
        if is_thumbnail_name(f"{path.parent.name}/{path.name}"):
            continue
        root = next(root for root in roots if path.is_relative_to(root))
        name = _escape_name(roots[root] + path.relative_to(root).as_posix())
        suffix = path.suffix.lower()
        is_unpaired_raw = suffix in _UNSUPPORTED_IMAGE_SUFFIXES and path.with_suffix("") not in image_stems
        if path in directory_errors:
            sources.append(InputSource(path, name, directory_errors[path]))
        elif suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES or is_unpaired_raw or path == sole_input:
            sources.append(_create_source(path, name, srt_paths.get(path)))
        else:
            other_files.append(name)
    if not sources:
        raise InputError(f"{', '.join(map(str, inputs[:3]))}: no images or videos found")
    return FlightFiles(_escape_name(", ".join(root.name for root in roots)), sources, other_files)

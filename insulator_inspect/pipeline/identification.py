"""Gives the results of a migrated version 1 report their content IDs, once their source files are found."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from ..io.content_id import compute_content_id
from ..io.discovery import InputSource, discover_inputs
from ..io.images import UnreadableImageError, decode_image
from ..io.source_locator import SourceLocator, cache_source_paths
from ..store.database import Store
from ..store.migrations.results import read_version_1_paths
from ..store.schema import PROVISIONAL_ID_PREFIX, FileRecord
from ..structures.defects import get_image_key
from ..structures.results import InspectionResult, is_thumbnail_name
from .thumbnails import PREVIEW_PX

_COMPARISON_SIZE = (64, 64)
_MAX_GRAY_DIFFERENCE = 24  # allows for the preview's compression, and for another video color matrix


def _decode_frame(source: InputSource, number: int) -> np.ndarray | None:
    if not source.is_video:
        return decode_image(source.path, PREVIEW_PX)[0]
    from ..io.video import Frame, read_frames

    return next((item.image for item in read_frames(source.path, 1, number) if isinstance(item, Frame)), None)


def _matches_preview(source: InputSource, preview_path: Path, frame_number: int) -> bool:
    try:
        images = [_decode_frame(source, frame_number), decode_image(preview_path)[0]]
    except UnreadableImageError:
        return False
    thumbnails = [
        cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), _COMPARISON_SIZE, interpolation=cv2.INTER_AREA)
        for image in images
        if image is not None
    ]
    return len(thumbnails) == 2 and int(cv2.absdiff(thumbnails[0], thumbnails[1]).max()) <= _MAX_GRAY_DIFFERENCE


def _is_same_file(source: InputSource, size: int | None, image: InspectionResult, directory: Path) -> bool:
    preview_path = directory / image["preview"]
    if is_thumbnail_name(image["preview"]) and preview_path.is_file() and size in (None, source.size):
        return _matches_preview(source, preview_path, image.get("frame", 0))
    return size == source.size


def _list_unidentified_files(store: Store) -> dict[str, FileRecord]:
    files = store.read_files().items()
    return {name: record for name, record in files if (record.content_id or "").startswith(PROVISIONAL_ID_PREFIX)}


def identify_results(store: Store, sources: Sequence[InputSource]) -> None:
    """Give a version 1 result the content ID of the input that has its base name, its size and its pixels."""
    if not (files := _list_unidentified_files(store)):
        return
    results, sources_by_base_name = store.read_results(), defaultdict(list)
    for source in (source for source in sources if not source.error_reason):
        sources_by_base_name[PurePosixPath(source.name).name].append(source)
    with store.open_transaction():
        for name, record in files.items():
            result = results[record.content_id or ""]
            images = [image for image in store.read_images(result) if "preview" in image]
            candidates = sorted(sources_by_base_name[PurePosixPath(name).name], key=lambda source: source.name != name)
            if match := next(
                (source for source in candidates if _is_same_file(source, record.size, images[0], store.directory)),
                None,
            ):
                content_id = compute_content_id(match.path)
                store.set_content_id(result, content_id)
                store.add_files({name: FileRecord(content_id, match.size, match.fingerprint)})
                store.add_aliases(
                    {get_image_key(image): get_image_key(image | {"content_id": content_id}) for image in images}
                )
                store.mark_exported(None)


def cache_sources(store: Store, sources: Sequence[InputSource]) -> None:
    """Record in the user's cache where those of ``sources`` are that the report has."""
    records = store.read_files().values()
    cache_source_paths(
        sources, {item.fingerprint: item.content_id for item in records if item.fingerprint and item.content_id}
    )


def identify_located_results(store: Store, locator: SourceLocator) -> None:
    """Apply ``identify_results`` to the files that ``locator`` or a version 1 journal leads to."""
    if not (files := _list_unidentified_files(store)):
        return
    recorded_paths, paths = read_version_1_paths(store.directory), list[Path]()
    for result in {result["path"]: result for result in store.iterate_images() if result["path"] in files}.values():
        paths += locator.iterate_candidates(result, filter(None, [recorded_paths.get(result["path"])]))
    if paths:
        sources = discover_inputs(paths).sources
        identify_results(store, sources)
        cache_sources(store, sources)

"""The crops of reviewed boxes, and the thumbnails that the register keeps for its defects."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from ..io.content_id import hash_values
from ..io.images import UnreadableImageError
from ..io.lazy_image import LazyImage
from ..io.source_locator import SourceLocator, read_source_image
from ..store.database import Store
from ..store.placements import get_insulator_xyxy
from ..store.register import Register
from ..structures.defects import Observation
from ..structures.results import THUMBNAIL_DIRECTORY, InspectionResult, get_image_size, is_thumbnail_name
from ..utils.parallel import get_cpu_count, map_in_order
from .output_files import has_file, write_thumbnails
from .thumbnails import compute_crop_window, cut_crop, encode_jpeg

MIN_CONFIRMED_WINDOW_PX = 320  # shows the neighboring discs, by which a crew finds the defect
MAX_CONFIRMED_CROP_PX = 720
CONFIRMED_JPEG_QUALITY = 90
STRING_MARGIN_RATIO = 0.15  # shows the fittings, which tell the tower end
THUMBNAILS_PER_COMMIT = 200
_MAX_CROP_WORKERS = 8  # each holds a full-size image


class Crop(NamedTuple):
    """BGR pixels, and the window that they show in pixels of the full-size image."""

    image: np.ndarray
    xyxy: list[float]


def _locate_review_crop(observation: Observation, is_from_source: bool) -> tuple[str, list[float]]:
    """Return the name and the window of the wider crop that a confirmed or drawn box has."""
    image_key, image, box, _ = observation
    window = compute_crop_window(box["xyxy"], get_image_size(image), MIN_CONFIRMED_WINDOW_PX).tolist()
    stem = hash_values(image_key, window, is_from_source or image["preview"])
    return f"{THUMBNAIL_DIRECTORY}/{stem}-0-0.jpg", window


def locate_string_crop(observation: Observation) -> tuple[str, list[float]]:
    """Return the name and the window of the crop that shows a defect's whole insulator, or else its surroundings."""
    if not (xyxy := get_insulator_xyxy(observation)):
        return _locate_review_crop(observation, is_from_source=True)
    corners = np.reshape([xyxy, observation.box["xyxy"]], (4, 2))
    margin = STRING_MARGIN_RATIO * np.ptp(corners, axis=0).max()
    ends = np.clip([corners.min(0) - margin, corners.max(0) + margin], 0, get_image_size(observation.image))
    window = ends.round().ravel().tolist()
    return f"{THUMBNAIL_DIRECTORY}/{hash_values(observation.image_key, window, True)}-0-0.jpg", window


def decode_jpeg(data: bytes | None) -> np.ndarray | None:
    """Return the BGR pixels of a thumbnail, or None if it is missing or damaged."""
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) if data else None


def _open_source(image: InspectionResult, locator: SourceLocator) -> LazyImage | None:
    with suppress(UnreadableImageError):
        if path := locator.find_source(image):
            return LazyImage(read_source_image(path, image.get("time_s")))
    return None


def open_preview(store: Store, image: InspectionResult) -> LazyImage | None:
    """Return an image's preview, addressed in pixels of the full-size image."""
    preview = decode_jpeg(store.read_thumbnail(image["preview"])) if "preview" in image else None
    return None if preview is None else LazyImage(preview, get_image_size(image))


def _cut_review_crop(lazy_image: LazyImage, window: list[float]) -> np.ndarray:
    return cut_crop(lazy_image, np.array(window), MAX_CONFIRMED_CROP_PX)[0]


def load_crop(store: Store, observation: Observation, locator: SourceLocator, is_wide: bool = False) -> Crop | None:
    """Return an observation's stored crop, or else one cut from its source file or its preview, or else None.

    Unless ``is_wide`` is set, the narrow crop of the inspection is preferred, which needs no source file.
    """
    _, image, box, _ = observation
    if "preview" not in image:
        return None
    name, window = _locate_review_crop(observation, is_from_source=True)
    stored_crops = [(box["crop"], box["crop_xyxy"])] if "crop" in box and not is_wide else []
    for stored_name, stored_window in [*stored_crops, (name, window)]:
        if (pixels := decode_jpeg(store.read_thumbnail(stored_name))) is not None:
            return Crop(pixels, stored_window)
    lazy_image = _open_source(image, locator) or open_preview(store, image)
    return Crop(_cut_review_crop(lazy_image, window), window) if lazy_image else None


def _iterate_observations(register: Register) -> Iterator[tuple[Observation, bool]]:
    """Yield each observation that needs a crop, and whether the register keeps its thumbnails."""
    for defect in register.defects.values():
        for index, item in enumerate(defect.observations):
            is_kept = item.box["state"] == "confirmed" and (
                not item.box["is_propagated"] or index == 0 or "frame" not in item.image
            )
            lacks_crop = item.is_current and item.box["state"] != "dismissed" and "crop" not in item.box
            if (is_kept or lacks_crop) and "preview" in item.image:
                yield item, is_kept


def list_kept_thumbnails(register: Register) -> dict[str, str]:
    """Return the image key of each thumbnail that can show a confirmed defect, by its name. Not all of them exist."""
    return {
        name: item.image_key
        for item, is_kept in _iterate_observations(register)
        for name in (item.image["preview"], item.box.get("crop"), _locate_review_crop(item, is_from_source=True)[0])
        if is_kept and name
    }


def _cut_missing_crops(
    store: Store,
    requests: Sequence[tuple[Observation, tuple[str, list[float]]]],
    locator: SourceLocator,
    stored_names: set[str],
) -> None:
    """Write each (observation, (name, window)) that ``stored_names`` lacks from its source file, and add the name."""
    pending: dict[str, tuple[InspectionResult, dict[str, list[float]]]] = {}
    for item, (name, window) in requests:
        if name not in stored_names:
            pending.setdefault(item.image_key, (item.image, {}))[1][name] = window

    def cut_crops(request: tuple[InspectionResult, dict[str, list[float]]]) -> dict[str, bytes]:
        image, windows = request
        if not (lazy_image := _open_source(image, locator)):
            return {}
        return {
            name: encode_jpeg(_cut_review_crop(lazy_image, window), CONFIRMED_JPEG_QUALITY)
            for name, window in windows.items()
        }

    crops = map_in_order(cut_crops, pending.values(), min(get_cpu_count(), _MAX_CROP_WORKERS))
    for files in tqdm(
        crops, "Cropping confirmed defects", len(pending), unit="image", delay=2, disable=None, leave=False
    ):
        write_thumbnails(store, files)  # each commits, so that a reviewer's decision never waits for a decode
        stored_names.update(files)


def _attach_fallback_crop(store: Store, item: Observation, stored_names: set[str]) -> None:
    """Without the source file, a box keeps its crop from the inspection, or else gets one from the preview."""
    if item.box.get("crop") in stored_names:
        return
    item.box.pop("crop", None)
    name, window = _locate_review_crop(item, is_from_source=False)
    if name not in stored_names and (lazy_image := open_preview(store, item.image)):
        write_thumbnails(store, {name: encode_jpeg(_cut_review_crop(lazy_image, window), CONFIRMED_JPEG_QUALITY)})
        stored_names.add(name)
    if name in stored_names:
        item.box["crop"], item.box["crop_xyxy"] = name, window


def update_crops(store: Store, register: Register, locator: SourceLocator, string_views: Sequence[Observation]) -> None:
    """Set ``crop`` and ``crop_xyxy`` of the register's reviewed boxes, and keep the confirmed ones' in the store.

    The store also keeps the crop of the whole insulator in each of ``string_views``.
    """
    observations, kept_keys = list(_iterate_observations(register)), store.read_thumbnail_keys()
    crops = [_locate_review_crop(item, is_from_source=True) for item, _ in observations]
    names = {name for name, _ in crops} | {item.box["crop"] for item, _ in observations if "crop" in item.box}
    string_crops = [(item, locate_string_crop(item)) for item in string_views if "preview" in item.image]
    names.update(name for _, (name, _) in string_crops)
    stored_names = {
        name for name in names - kept_keys.keys() if has_file(store.directory, name) and store.is_output(name)
    }
    stored_names.update(kept_keys)
    requests = [(item, crop) for (item, _), crop in zip(observations, crops, strict=True)]
    _cut_missing_crops(store, requests + string_crops, locator, stored_names)

    expected_keys = {name: item.image_key for item, (name, _) in string_crops if name in stored_names}
    for (item, is_kept), (name, window) in zip(observations, crops, strict=True):
        if name in stored_names:
            item.box["crop"], item.box["crop_xyxy"] = name, window
        else:
            _attach_fallback_crop(store, item, stored_names)
        if is_kept:
            expected_keys |= dict.fromkeys(filter(None, (item.image["preview"], item.box.get("crop"))), item.image_key)
    for batch in batched(expected_keys.keys() - kept_keys.keys(), THUMBNAILS_PER_COMMIT, strict=False):
        store.add_thumbnails(
            [(name, expected_keys[name], data) for name in batch if (data := store.read_thumbnail(name))]
        )
    # Those of an image that is still in the report can be made again.
    store.remove_thumbnails(
        [name for name, key in kept_keys.items() if name not in expected_keys and key in register.boxes.images]
    )


def restore_thumbnails(store: Store, names: set[str]) -> None:
    """Write the files of those of ``names`` that only the register has."""
    kept_names = store.read_thumbnail_keys().keys() & names
    missing_names = [name for name in kept_names if is_thumbnail_name(name) and not has_file(store.directory, name)]
    for batch in batched(missing_names, THUMBNAILS_PER_COMMIT, strict=False):
        write_thumbnails(store, {name: store.read_thumbnail(name) or b"" for name in batch})

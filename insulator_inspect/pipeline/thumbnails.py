"""A preview of each image, and a crop of each defect. The pages draw the boxes over them."""

from collections.abc import Sequence

import numpy as np
import simplejpeg

from ..io.lazy_image import MAX_ENLARGEMENT, LazyImage
from ..io.partial_jpeg import decode_top_rows
from ..structures.box_ops import compute_box_sizes
from ..structures.results import THUMBNAIL_DIRECTORY, InspectionResult
from ..utils.letterbox import compute_scaled_size

CONTEXT = 2.5  # the side of a crop's window, in multiples of the box's longer side
PREVIEW_PX = 640
MAX_CROP_PX = 256
MIN_WINDOW_PX = 96


def encode_jpeg(image: np.ndarray, quality: int = 80, subsampling: str = "420") -> bytes:
    """Encode (H, W, 3) BGR pixels."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, "BGR", subsampling, fastdct=quality < 90)


def compute_crop_window(xyxy: Sequence[float], image_wh: tuple[int, int], min_side: int) -> np.ndarray:
    """Return the xyxy window around a box, in whole pixels. It is square unless the image is too small for that."""
    corners = np.array(xyxy)
    size = np.minimum(round(max(CONTEXT * compute_box_sizes(corners).max(), min_side)), image_wh)
    top_left = np.clip((corners[:2] + corners[2:] - size) / 2, 0, image_wh - size).round()
    return np.concatenate([top_left, top_left + size])


def _compute_crop_scale(window: np.ndarray, max_side: int) -> float:
    return min(max_side / compute_box_sizes(window).max(), 1)


def cut_crop(lazy_image: LazyImage, window: np.ndarray, max_side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a window's decoded pixels, reduced to at most ``max_side``, and the window as it was cut."""
    window_wh, scale = compute_box_sizes(window), _compute_crop_scale(window, max_side)
    long_side = max(round(window_wh.max() * min(scale, lazy_image.decoded_scale)), 1)
    return lazy_image.crop(window, compute_scaled_size(tuple(window_wh), long_side))


def _decode_for_crops(lazy_image: LazyImage, windows: list[np.ndarray]) -> LazyImage:
    """Return the image, or its top, at the resolution that ``windows`` need. The file is decoded at most once more."""
    scales = np.array([_compute_crop_scale(window, MAX_CROP_PX) for window in windows])
    min_scales = scales / MAX_ENLARGEMENT
    bottoms = [window[3] for window, scale in zip(windows, min_scales, strict=True) if scale > lazy_image.decoded_scale]
    if bottoms and lazy_image.path:
        if decoded := decode_top_rows(lazy_image.path, int(max(bottoms)), min_scales.max()):
            return LazyImage(*decoded)
        lazy_image.ensure_resolution(scales.max())
    return lazy_image


def encode_thumbnails(
    lazy_image: LazyImage, result: InspectionResult, stem: str
) -> tuple[InspectionResult, dict[str, bytes]]:
    """Return the result with its thumbnails' paths in the report directory, and the JPEG data for each path."""
    preview_name = f"{THUMBNAIL_DIRECTORY}/{stem}.jpg"
    thumbnails, boxes = {preview_name: encode_jpeg(lazy_image.get_resized(PREVIEW_PX))}, list(result["boxes"])
    windows = {
        index: compute_crop_window(box["xyxy"], lazy_image.size_wh, MIN_WINDOW_PX)
        for index, box in enumerate(boxes)
        if box["role"] == "defect"
    }
    detailed_image = _decode_for_crops(lazy_image, list(windows.values()))
    for index, window in windows.items():
        is_covered = window[3] <= detailed_image.size_wh[1]
        crop, window = cut_crop(detailed_image if is_covered else lazy_image, window, MAX_CROP_PX)
        name = f"{THUMBNAIL_DIRECTORY}/{stem}-{index}.jpg"
        boxes[index] = {**boxes[index], "crop": name, "crop_xyxy": window.round(1).tolist()}
        thumbnails[name] = encode_jpeg(crop)
    return {**result, "boxes": boxes, "preview": preview_name}, thumbnails

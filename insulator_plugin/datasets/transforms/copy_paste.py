"""Copy-paste augmentation: blend one image's defect into another image's string, at the same part of a disc."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from mmengine.registry import TRANSFORMS

from insulator_inspect.structures.box_ops import compute_box_sizes, compute_iof, compute_iou

from ..dataset import InsulatorDataset
from ..pyramid import BlockImage
from ..tile import SLENDER_ASPECT_RATIO, Tile
from .tiles import TileTransform

MATCH_WIDTH_PX = 20  # of a string, while discs are aligned
SEAM_PX = 5  # around a defect: seamlessClone itself takes 3
CONTEXT_RADIUS_PX = 640  # of source pixels that are kept around a defect pasted into a large image
OUTWARD = np.array([-1, -1, 1, 1])
# Poisson blending adds an offset to the levels. On this curve that recolors the glaze and keeps a fracture white.
_CURVE = np.log(300 / (300 - np.arange(256))) / np.log(300 / 45) * 255
_TO_CURVE = _CURVE.round().astype(np.uint8)
_FROM_CURVE = np.interp(np.arange(256), _CURVE, np.arange(256)).round().astype(np.uint8)


def _find_axis_aligned_strings(tile: Tile, insulator_labels: Sequence[int]) -> np.ndarray:
    """Return the indices of the insulator boxes whose short side is the width of the string."""
    width, length = np.sort(compute_box_sizes(tile.xyxy)).T
    is_insulator = np.isin(tile.labels, insulator_labels) & ~tile.ignored
    return np.flatnonzero(is_insulator & (length > SLENDER_ASPECT_RATIO * width) & (width >= MATCH_WIDTH_PX))


def _crop_to_box(tile: Tile, xyxy: np.ndarray) -> tuple[Tile, np.ndarray]:
    """Return the part of ``tile`` inside a box, and the (2,) position of that part's corner."""
    corners = xyxy.reshape(2, 2).round().clip(0, tile.size_wh.round()).astype(int)
    return tile.crop(corners[0], corners[1] - corners[0]), corners[0]


def _extract_patches(source: Tile, insulator_labels: Sequence[int], target_wh: np.ndarray) -> list[Tile]:
    """Return the string around the source's center box in both directions, at the width and axis of ``target_wh``."""
    strings = _find_axis_aligned_strings(source, insulator_labels)
    defect = source.xyxy[source.center_box]
    containing = strings[compute_iof(defect[None], source.xyxy[strings])[0] > 0.8]
    if not len(containing):
        return []
    string = source.xyxy[containing[0]]
    width, short_axis = compute_box_sizes(string).min(), int(compute_box_sizes(string).argmin())
    context = defect + 0.4 * width * OUTWARD
    context[short_axis::2] = (string + 0.1 * width * OUTWARD)[short_axis::2]
    patch, _ = _crop_to_box(source, context)
    if short_axis != target_wh.argmin():
        patch, short_axis = patch.transpose(), 1 - short_axis
    factor = target_wh.min() / width * np.random.uniform(0.92, 1.08)
    patch = patch.scale(factor, factor)
    if np.random.random() < 0.5:
        patch = patch.flip(short_axis)
    return [patch, patch.flip(1 - short_axis)]


def _compute_edges(tile: Tile, scale: float) -> np.ndarray:
    """Return (H, W, 2) gradient magnitudes, which do not depend on the color of the glaze."""
    image = tile.scale(scale, scale).render().astype(np.float32)
    return np.dstack([np.sqrt(np.abs(cv2.Sobel(image, -1, dx, 1 - dx)).sum(2)) for dx in (0, 1)])


def _blend_patch(target: Tile, patch: Tile, corner_xy: np.ndarray) -> Tile | None:
    """Blend at the resolution of the target's source pixels, which later transforms may zoom into."""
    scale = 1 / target.source_scale
    target, patch = target.scale(scale, scale), patch.scale(scale, scale)
    corner_xy = (corner_xy * scale).round().astype(int)
    if isinstance(target.pyramid[0], BlockImage):  # too large to decode for one sample
        context_xyxy = np.hstack([corner_xy, corner_xy + patch.size_wh]) + CONTEXT_RADIUS_PX * OUTWARD
        target, origin_xy = _crop_to_box(target, context_xyxy)
        target, corner_xy = target.clip_boxes(), corner_xy - origin_xy
    defect_xyxy = patch.xyxy[patch.center_box]
    defect, offset_xy = _crop_to_box(patch, defect_xyxy + SEAM_PX * OUTWARD)
    (left, top), (width, height), image = corner_xy + offset_xy, defect.size_wh.tolist(), target.render()
    region = image[top : top + height, left : left + width]
    if region.shape[:2] != (height, width) or min(height, width) <= 2 * SEAM_PX:
        return None
    mask, center = np.full((height, width), 255, np.uint8), (width // 2, height // 2)
    blended = cv2.seamlessClone(_TO_CURVE[defect.render()], _TO_CURVE[region], mask, center, cv2.NORMAL_CLONE)
    region[:] = cv2.LUT(blended, _FROM_CURVE)
    pasted = replace(
        target.with_pixels(image),
        xyxy=np.vstack([target.xyxy, defect_xyxy + np.tile(corner_xy, 2)]),
        labels=np.append(target.labels, patch.labels[patch.center_box]),
        ignored=np.append(target.ignored, False),
        center_box=len(target.labels),
    )
    return pasted.scale(1 / scale, 1 / scale)


def copy_paste_defect(target: Tile, sources: Iterable[Tile], insulator_labels: Sequence[int]) -> Tile | None:
    """Paste the source defect whose edges best match a free position on a string of ``target``.

    Args:
        target: The tile to paste into.
        sources: Tiles whose center box is a defect.
        insulator_labels: Class indices of strings.

    Returns:
        The target with the pasted defect as its center box, or None if no defect fits.
    """
    strings = _find_axis_aligned_strings(target, insulator_labels)
    if not len(strings):
        return None
    string_index = np.random.choice(strings)
    string_wh = compute_box_sizes(target.xyxy[string_index])
    region, origin_xy = _crop_to_box(target, target.xyxy[string_index] + 0.3 * string_wh.min() * OUTWARD)
    scale, other_boxes = MATCH_WIDTH_PX / string_wh.min(), np.delete(region.xyxy, string_index, 0)
    edges, candidates = _compute_edges(region, scale), []
    for patch in (patch for source in sources for patch in _extract_patches(source, insulator_labels, string_wh)):
        template = _compute_edges(patch, scale)
        if np.greater(template.shape, edges.shape).any():
            continue
        correlation = cv2.matchTemplate(edges, template, cv2.TM_CCOEFF_NORMED)
        corners = (np.indices(correlation.shape)[::-1].reshape(2, -1).T / scale).round().astype(int)
        boxes = patch.xyxy[patch.center_box] + np.tile(corners, 2)
        is_on_string = compute_iof(boxes, region.xyxy[[string_index]])[:, 0] > 0.8
        is_free = is_on_string & (compute_iou(boxes, other_boxes) < 0.01).all(1)
        if len(scores := correlation.ravel()[is_free]):
            candidates.append((scores.max(), patch, origin_xy + corners[is_free][scores.argmax()]))
    if not candidates:
        return None
    _, patch, corner_xy = max(candidates, key=lambda candidate: candidate[0])
    return _blend_patch(target, patch, corner_xy)


@TRANSFORMS.register_module()
class CopyPasteDefect(TileTransform):
    """Paste a defect from another image of the same dataset, and center the crop on it.

    Args:
        prob: Probability of an attempt. It succeeds only on a string that runs along an image axis.
        num_candidates: Number of defects from which the best match is chosen.
        exclude: Classes that are never pasted. A missing disc's box covers only the middle of the disc to be removed.
    """

    def __init__(self, prob: float, num_candidates: int = 7, exclude: Sequence[str] = ("missing-disc",)) -> None:
        self.prob, self.num_candidates, self.exclude = prob, num_candidates, exclude

    def transform_tile(self, tile: Tile, dataset: InsulatorDataset) -> Tile:
        """Return the tile with one more defect, or unchanged."""
        if np.random.random() >= self.prob:
            return tile
        labels = [
            label for label in dataset.get_labels_with_role("defect") if dataset.classes[label] not in self.exclude
        ]
        defects = [boxes for label, boxes in dataset.boxes_by_class.items() if label in labels]
        if not defects:
            return tile
        boxes = defects[np.random.randint(len(defects))]
        sources = (dataset.load_tile(*boxes[i]) for i in np.random.randint(len(boxes), size=self.num_candidates))
        return copy_paste_defect(tile, sources, dataset.get_labels_with_role("insulator")) or tile

"""Multi-scale detection: the full frame, ROI refinement of each insulator, and tiles. The network is a callback."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np

from ..io.lazy_image import LazyImage
from ..structures.box_ops import apply_nms, compute_box_sizes, compute_diagonals, compute_iof, select_top_class_indices
from ..structures.detections import Detections, concatenate_detections
from ..structures.discs import Discs, InsulatorString, is_inside_box
from ..structures.flagging import compute_insulator_support
from ..utils.letterbox import pad_image
from .fusion import SAME_OBJECT_IOU, RegionDetections, fuse_detections
from .model_info import ModelInfo
from .postprocessing import rescore_defects
from .slicing import MAX_ROI_SCALE, Region, build_roi, round_up_input_side, slice_image
from .string_evidence import MISSING_DISC_CLASS, rescore_missing_discs, select_strings

MODES = ("fast", "closer", "tiles")
MIN_ROI_SCORE = 0.15  # for an insulator to be refined, whatever the output thresholds
MIN_UNASSIGNED_SCORE = 0.3  # for a defect with no insulator around it to be refined
MAX_ROIS = 100
ROI_SIZE_RATIO = 1.5  # an ROI shows its object at this multiple of the class's size in training
UNASSIGNED_CONTEXT = 3.0  # the margin around such a defect, in box diagonals
MIN_ROI_ZOOM = 1.2  # relative to the frame at the model's image size
WIDE_SHOT_SIZE_RATIO = 0.5  # in a wide shot, no insulator has this fraction of its class's size in training
DISTANT_SIZE_RATIO = 0.3  # an insulator this small suggests others that the first pass missed
MIN_DISTANT_SCORE = 0.3
TILE_SCALE_STEP = 2.0
MIN_ROI_PITCH_PX = 22  # a long string's ROI is enlarged until its discs are this far apart
MAX_ROI_DIAGONAL_PX = 1280  # for that enlargement
MIN_PITCH_SAMPLES = 5

type BatchDetectFunction = Callable[[Sequence[np.ndarray]], Iterable[Detections]]


class ImageDetections(NamedTuple):
    """All that a model finds in one image, in full-size pixels."""

    detections: Detections  # every box, however low its score, in descending score order
    strings: list[InsulatorString] | None  # None if the model does not locate discs


def choose_mode(detail_scale: float, fast: bool = False) -> str:
    """Return the mode in which a model is validated, tested and used for prediction: as it was trained to see."""
    return "closer" if detail_scale > 1 and not fast else "fast"


def _crop_region(image: LazyImage, region: Region) -> tuple[np.ndarray, Region]:
    """Return the pixels of ``region``, and the region that they cover exactly."""
    pixels, xyxy = image.crop(region.xyxy, region.size_wh)
    return pixels, Region(xyxy, region.scale)


def _prepare_roi_input(image: np.ndarray) -> np.ndarray:
    return pad_image(cv2.flip(image, 1), (round_up_input_side(image.shape[1]), round_up_input_side(image.shape[0])))


def _map_discs_to_image(discs: Discs, size_wh: tuple[int, ...], region: Region, is_mirrored: bool) -> Discs:
    discs = discs[is_inside_box(discs.points, np.array([0, 0, *size_wh]))]
    points, steps = (
        (size_wh[0] - discs.points.conj(), -discs.steps.conj()) if is_mirrored else (discs.points, discs.steps)
    )
    x_scale, y_scale = compute_box_sizes(region.xyxy) / size_wh
    points, steps = (x_scale * values.real + 1j * y_scale * values.imag for values in (points, steps))
    return replace(discs, points=points + complex(*region.xyxy[:2]), steps=steps)


def _estimate_pitch(xyxy: np.ndarray, views: Sequence[RegionDetections]) -> float:
    """Return the median distance between the discs in a (4,) box, or infinity if it has too few."""
    pitches = [
        view_detections.discs.pitches[is_inside_box(view_detections.discs.points, xyxy)]
        for _, view_detections in views
        if view_detections.discs
    ]
    samples = np.concatenate([[], *pitches])
    return float(np.median(samples)) if len(samples) >= MIN_PITCH_SAMPLES else np.inf


def _map_to_image(detections: Detections, size_wh: tuple[int, ...], region: Region, is_mirrored: bool) -> Detections:
    """Convert detections from a view of ``size_wh`` to pixels of the full-size image."""
    xyxy = detections.xyxy.astype(float).clip(0, np.tile(size_wh, 2))
    if is_mirrored:
        xyxy[:, [0, 2]] = size_wh[0] - xyxy[:, [2, 0]]
    xyxy = xyxy * np.tile(compute_box_sizes(region.xyxy) / size_wh, 2) + np.tile(region.xyxy[:2], 2)
    discs = detections.discs and _map_discs_to_image(detections.discs, size_wh, region, is_mirrored)
    return replace(detections, xyxy=xyxy, discs=discs)[compute_box_sizes(xyxy).min(1) > 0]


class MultiScaleDetector:
    """Runs ``detect_batch`` on the regions that ``mode`` calls for, and fuses the results.

    Args:
        detect_batch: Maps (H, W, 3) BGR uint8 images of any sizes to the detections in each, in its pixels.
        info: The model's classes, roles and scales.
        mode: One of ``MODES``.
        batch_size: The maximum number of regions in one call. A batch never spans images.
    """

    def __init__(self, detect_batch: BatchDetectFunction, info: ModelInfo, mode: str, batch_size: int = 1) -> None:
        self.detect_batch, self.info, self.mode, self.batch_size = detect_batch, info, mode, batch_size
        # A defect class that boxes a whole string is searched for and localized as an insulator is.
        self.insulator_labels = info.get_string_labels()
        self.defect_labels = [i for i in info.get_labels_with_role("defect") if i not in self.insulator_labels]
        self.frame_box_sizes = np.array([info.box_sizes[name] for name in info.classes], float)
        self.box_sizes = self.frame_box_sizes.copy()  # as the network saw each class in training
        self.box_sizes[self.defect_labels if self.insulator_labels else slice(None)] *= info.detail_scale

    @property
    def initial_decode_size_px(self) -> float:
        """A long side that also serves most images' ROIs, so that they are decoded once."""
        return self.info.image_size * (1 if self.mode == "fast" else max(ROI_SIZE_RATIO, self.info.detail_scale))

    def _detect_in_crops(
        self, crops: Sequence[tuple[np.ndarray, Region]], is_roi: bool = False
    ) -> list[RegionDetections]:
        """An ROI is mirrored, so that its errors are less correlated with those of the full frame."""
        outputs = self.detect_batch([_prepare_roi_input(pixels) if is_roi else pixels for pixels, _ in crops])
        outputs = (output[select_top_class_indices(output, self.info.multi_labels)] for output in outputs)
        return [
            RegionDetections(region, _map_to_image(detections, pixels.shape[1::-1], region, is_roi))
            for (pixels, region), detections in zip(crops, outputs, strict=True)
        ]

    def _detect_in_regions(
        self, image: LazyImage, regions: Sequence[Region], is_roi: bool = False
    ) -> list[RegionDetections]:
        image.ensure_resolution(max((region.scale for region in regions), default=0))
        crops = (_crop_region(image, region) for region in regions)
        batches = batched(crops, self.batch_size, strict=False)
        return [view for batch in batches for view in self._detect_in_crops(batch, is_roi)]

    def _detect_in_tiles(self, image: LazyImage, scales: Sequence[float]) -> list[RegionDetections]:
        tiles = [tile for scale in scales for tile in slice_image(image.size_wh, scale, self.info.image_size)]
        return self._detect_in_regions(image, tiles)

    def _select_insulators(self, detections: Detections, min_score: float = 0.0) -> Detections:
        return detections.select_labels(self.insulator_labels, min_score)

    @staticmethod
    def _list_tile_scales(frame_scale: float) -> list[float]:
        """Double the scale up to the image's own, so that what one level's tiles cut is whole in the level before."""
        scales = [frame_scale]
        while scales[-1] * TILE_SCALE_STEP**0.5 <= 1:
            scales.append(min(scales[-1] * TILE_SCALE_STEP, 1))
        return scales[1:]

    def _detect_in_frame(self, image: LazyImage, long_side: int) -> RegionDetections:
        frame = Region(np.array([0, 0, *image.size_wh], float), long_side / max(image.size_wh))
        return self._detect_in_crops([(image.get_resized(long_side), frame)])[0]

    def _choose_search_scales(self, detections: Detections, frame_scale: float) -> list[float]:
        """Return the scales at which the default mode searches the whole image again."""
        detail_scale = self.info.detail_scale
        if not self.insulator_labels:
            return [min(frame_scale * detail_scale, 1)] if detail_scale > 1 and frame_scale < 1 else []
        insulators = self._select_insulators(detections, MIN_ROI_SCORE)
        size_ratios = compute_diagonals(insulators.xyxy) * frame_scale / self.frame_box_sizes[insulators.labels]
        is_wide_shot = not (size_ratios >= WIDE_SHOT_SIZE_RATIO).any()
        has_distant_insulator = (size_ratios[insulators.scores >= MIN_DISTANT_SCORE] < DISTANT_SIZE_RATIO).any()
        return self._list_tile_scales(frame_scale)[:1] if is_wide_shot or has_distant_insulator else []

    def _list_roi_targets(
        self, detections: Detections, views: Sequence[RegionDetections]
    ) -> list[tuple[np.ndarray, float]]:
        """Return the box and the scale of each insulator, then of each defect that has no insulator around it."""
        insulators = self._select_insulators(detections, MIN_ROI_SCORE)
        size_ratio = max(ROI_SIZE_RATIO, self.info.detail_scale)
        diagonals = compute_diagonals(insulators.xyxy)
        pitch_scales = MIN_ROI_PITCH_PX / np.array([_estimate_pitch(xyxy, views) for xyxy in insulators.xyxy])
        scales = np.maximum(
            size_ratio * self.frame_box_sizes[insulators.labels] / diagonals,
            np.minimum(pitch_scales, MAX_ROI_DIAGONAL_PX / diagonals),
        )
        targets = list(zip(insulators.xyxy, scales, strict=True))
        if self.insulator_labels:
            defects = detections.select_labels(self.defect_labels, MIN_UNASSIGNED_SCORE)
            unassigned_defects = defects[compute_insulator_support(defects, insulators) == 0]
            for xyxy, label, diagonal in zip(
                unassigned_defects.xyxy,
                unassigned_defects.labels,
                compute_diagonals(unassigned_defects.xyxy),
                strict=True,
            ):
                context = xyxy + UNASSIGNED_CONTEXT * diagonal * np.array([-1, -1, 1, 1])
                targets.append((context, ROI_SIZE_RATIO * self.box_sizes[label] / diagonal))
        return targets[:MAX_ROIS]

    def _choose_rois(
        self, targets: Sequence[tuple[np.ndarray, float]], existing_rois: Sequence[Region], image_wh: tuple[int, int]
    ) -> list[Region]:
        rois, min_scale = list(existing_rois), MIN_ROI_ZOOM * self.info.image_size / max(image_wh)
        for xyxy, requested_scale in targets:
            xyxy, scale = xyxy.clip(0, np.tile(image_wh, 2)), max(min(requested_scale, MAX_ROI_SCALE), min_scale)
            covering = np.array([roi.xyxy for roi in rois if roi.scale >= 0.7 * scale]).reshape(-1, 4)
            if not (compute_iof(xyxy[None], covering) > 0.95).any():
                rois.append(build_roi(xyxy, scale, image_wh))
        return rois[len(existing_rois) :]

    def _refine(
        self, image: LazyImage, search_views: Sequence[RegionDetections], roi_views: list[RegionDetections]
    ) -> Detections:
        """Extend ``roi_views`` to cover what ``search_views`` found, and fuse all the views."""
        coarse = fuse_detections(search_views, image.size_wh, self.box_sizes)
        targets = self._list_roi_targets(coarse, search_views)
        rois = self._choose_rois(targets, [view.region for view in roi_views], image.size_wh)
        roi_views += self._detect_in_regions(image, rois, is_roi=True)
        refined = fuse_detections([*search_views, *roi_views], image.size_wh, self.box_sizes)
        # Use insulator boxes from before ROI refinement: an ROI has too little context to localize the ends.
        insulators = self._select_insulators(coarse)
        if roi_views:
            in_rois = concatenate_detections([view.detections for view in roi_views])
            new = self._select_insulators(in_rois, MIN_ROI_SCORE)
            known = self._select_insulators(coarse, MIN_ROI_SCORE)
            new = new[~(compute_iof(new.xyxy, known.xyxy) > 0.3).any(1)]
            insulators = apply_nms(concatenate_detections([insulators, new]), SAME_OBJECT_IOU)
        return concatenate_detections([insulators, refined[~np.isin(refined.labels, self.insulator_labels)]])

    def _add_string_evidence(self, detections: Detections, views: Sequence[RegionDetections]) -> ImageDetections:
        if views[0].detections.discs is None:
            return ImageDetections(detections, None)
        strings = select_strings(views)
        if MISSING_DISC_CLASS in self.info.classes:
            detections = rescore_missing_discs(detections, strings, self.info.classes.index(MISSING_DISC_CLASS))
        return ImageDetections(detections.sort_by_score(), strings)

    def _detect_with_rois(
        self, image: LazyImage, search_views: Sequence[RegionDetections], roi_views: list[RegionDetections]
    ) -> ImageDetections:
        refined = self._refine(image, search_views, roi_views)
        detections, strings = self._add_string_evidence(refined, [search_views[0], *roi_views])
        return ImageDetections(rescore_defects(detections, self.info), strings)

    def __call__(self, image: LazyImage) -> Detections:
        """Return the ``detections`` of ``detect``."""
        return self.detect(image).detections

    def detect(self, image: LazyImage) -> ImageDetections:
        """Inspect an image."""
        if self.mode == "fast":
            frame = self._detect_in_frame(image, self.info.image_size)
            return self._add_string_evidence(frame.detections, [frame])
        views = [self._detect_in_frame(image, round(self.info.image_size * self.info.first_pass_scale))]
        frame_scale = self.info.image_size / max(image.size_wh)
        search_scales = self._choose_search_scales(views[0].detections, frame_scale)
        views += self._detect_in_tiles(image, search_scales)
        roi_views: list[RegionDetections] = []
        result = self._detect_with_rois(image, views, roi_views)
        if self.mode == "closer":
            return result
        views += self._detect_in_tiles(
            image, [s for s in self._list_tile_scales(frame_scale) if s not in search_scales]
        )
        tiled = self._detect_with_rois(image, views, roi_views)
        # The union, so that no vote of a tile can lower a score of the default mode.
        union = concatenate_detections([result.detections, tiled.detections])
        return ImageDetections(apply_nms(union, SAME_OBJECT_IOU), tiled.strings)

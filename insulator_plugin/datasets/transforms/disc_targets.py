"""Disc labels as a dense training target."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from insulator_inspect.structures.discs import DISC_MAP_STRIDE, OFFSET_UNIT, REFERENCE_PITCH_PX, DiscChannel

from ..annotations.disc_labels import DiscLabels

SIGMA_PER_PITCH = 0.16
SIGMA_RANGE_PX = (1.5, 16)
MIN_HEAT = 0.05  # below this, a cell is background and its other channels are not trained


def _find_nearest_positions(centers: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the (H, W) index of the position whose cell is nearest to each cell."""
    columns, rows = (centers // DISC_MAP_STRIDE).astype(int).clip(0, (shape[1] - 1, shape[0] - 1)).T
    is_empty = np.ones(shape, np.uint8)
    is_empty[rows, columns] = 0
    labels = cv2.distanceTransformWithLabels(is_empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1].astype(int)
    indices_by_label = np.zeros(len(centers) + 1, int)
    indices_by_label[labels[rows, columns]] = np.arange(len(centers))
    return indices_by_label[labels]


def encode_disc_targets(discs: DiscLabels, image_hw: tuple[int, int]) -> np.ndarray:
    """Return a (C + 1, H / 4, W / 4) disc map, with probabilities for logits. The last channel marks labeled cells."""
    targets = np.zeros((len(DiscChannel) + 1, *(side // DISC_MAP_STRIDE for side in image_hw)), np.float32)
    for region in discs.regions:
        cv2.fillConvexPoly(targets[-1], (region / DISC_MAP_STRIDE - 0.5).round().astype(np.int32), 1)
    if not len(discs.centers):
        return targets
    nearest = _find_nearest_positions(discs.centers, targets.shape[1:])
    pitches = np.hypot(*discs.steps.T).clip(min=1)
    offsets = discs.centers.T[:, nearest] - (np.indices(nearest.shape)[::-1] + 0.5) * DISC_MAP_STRIDE
    # The plateau gives every position a cell with a target close to 1, wherever in the cell it lies.
    distances = (np.hypot(*offsets) - DISC_MAP_STRIDE / 2).clip(min=0)
    heat = np.exp(-0.5 * (distances / (SIGMA_PER_PITCH * pitches).clip(*SIGMA_RANGE_PX)[nearest]) ** 2)
    is_near = heat >= MIN_HEAT
    indices, double_angles = nearest[is_near], 2 * np.arctan2(*discs.steps.T[::-1])
    targets[:-1, is_near] = [
        heat[is_near],
        discs.is_missing[indices],
        discs.is_end[indices],
        *offsets[:, is_near] / (OFFSET_UNIT * pitches[indices]),
        np.log(pitches / REFERENCE_PITCH_PX)[indices],
        np.cos(double_angles)[indices],
        np.sin(double_angles)[indices],
    ]
    return targets


@TRANSFORMS.register_module()
class EncodeDiscTargets(BaseTransform):
    """Convert the ``gt_discs`` of ``RandomTileCrop`` to ``disc_targets``. No geometric transform may come between."""

    def transform(self, results: dict) -> dict:
        """Add ``disc_targets``, which ``PackDetInputs`` must have in its ``meta_keys``."""
        return {**results, "disc_targets": encode_disc_targets(results["gt_discs"], results["img_shape"])}

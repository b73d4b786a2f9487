"""The test pipeline's transforms."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from insulator_inspect.utils.letterbox import compute_padded_size, compute_scaled_size, pad_image, resize_image

from ..cache import IMAGE_CACHE


@TRANSFORMS.register_module()
class LoadBoxes(BaseTransform):
    """Load the boxes, in pixels of the full-size image. ``inference_detector`` replaces this step for an array."""

    def transform(self, results: dict) -> dict:
        """Add the ``gt_*`` keys, with crowd regions flagged as ignored."""
        if "xyxy" in results:
            labels = np.concatenate([results["labels"], results["crowd_labels"]])
            results.update(
                gt_bboxes=np.concatenate([results["xyxy"], results["crowd_xyxy"]]),
                gt_bboxes_labels=labels,
                gt_ignore_flags=np.arange(len(labels)) >= len(results["labels"]),  # packed as ignored_instances
            )
        return results


@TRANSFORMS.register_module()
class LoadLetterboxed(BaseTransform):
    """Load the upright image at a long side of ``image_size``, padded to a multiple of 32 or to a ``square``."""

    def __init__(self, image_size: int, square: bool = False) -> None:
        self.image_size, self.square = image_size, square

    def transform(self, results: dict) -> dict:
        """Add or replace ``img``, and set ``img_shape`` and ``scale_factor``."""
        if "img" not in results:
            results["img"], full_wh = IMAGE_CACHE.read(results["img_path"], self.image_size)
            results["ori_shape"] = full_wh[::-1]
        height, width = results["ori_shape"]
        size_wh = compute_scaled_size((width, height), self.image_size)
        canvas_wh = (self.image_size, self.image_size) if self.square else compute_padded_size(size_wh)
        results["img"] = pad_image(resize_image(results["img"], size_wh), canvas_wh)
        results.update(img_shape=size_wh[::-1], scale_factor=(size_wh[0] / width, size_wh[1] / height))
        return results

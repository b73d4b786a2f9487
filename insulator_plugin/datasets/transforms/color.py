"""Photometric augmentation."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RandomHueRotation(BaseTransform):
    """Rotate the hue and scale the saturation, as one color matrix. Grays do not change.

    Args:
        prob: Probability of any hue and of saturation down to 0, as another glaze would have.
        max_degrees: Otherwise, the maximum rotation of the hue.
        saturation_delta: Otherwise, the maximum relative change of the saturation.
    """

    def __init__(self, prob: float, max_degrees: float = 0.0, saturation_delta: float = 0.0) -> None:
        self.prob, self.max_degrees, self.saturation_delta = prob, max_degrees, saturation_delta

    def transform(self, results: dict) -> dict:
        """Replace ``img``."""
        if np.random.random() < self.prob:
            degrees, saturation = np.random.uniform(-180, 180), np.random.uniform(0, 1.2)
        else:
            degrees = np.random.uniform(-self.max_degrees, self.max_degrees)
            saturation = 1 + np.random.uniform(-self.saturation_delta, self.saturation_delta)
        rotation = cv2.Rodrigues(np.full(3, np.radians(degrees) / 3**0.5))[0]
        to_gray = np.tile(np.random.dirichlet([1, 1, 1]), (3, 1))
        matrix = to_gray + saturation * (rotation - to_gray @ rotation)
        return {**results, "img": cv2.transform(results["img"], matrix)}


@TRANSFORMS.register_module()
class RandomPhotometricDistortion(BaseTransform):
    """Apply a random gamma and white balance, and sometimes haze, blur or sharpening.

    Only the gamma brightens: a gain above 1 would saturate a white disc and erase the marks that its boxes label.
    """

    def transform(self, results: dict) -> dict:
        """Replace ``img``."""
        gains = np.random.uniform(0.87, 1, 3)
        gains *= min(np.random.uniform(0.68, 1.2), 1) / gains.max()
        curve = np.linspace(0, 1, 256)[:, None] ** np.exp(np.random.normal(-0.05, 0.25)) * gains
        if np.random.random() < 0.25:
            curve += np.random.uniform(0, 0.35) * (0.8 - curve)
        image = cv2.LUT(results["img"], (255 * curve.clip(0, 1)).round().astype(np.uint8)[:, None])
        if np.random.random() < 0.35:
            blurred = cv2.GaussianBlur(image, (5, 5), np.random.uniform(0.6, 1.4))
            blur_weight = np.random.uniform(-1.2, 1)  # negative weights sharpen
            image = cv2.addWeighted(blurred, blur_weight, image, 1 - blur_weight, 0)
        return {**results, "img": image}

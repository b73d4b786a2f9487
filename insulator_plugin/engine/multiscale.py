"""Runs a torch detector as ``insulator-inspect`` will, for models whose defects are too small for one pass."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from insulator_inspect.inference.model_info import ModelInfo
from insulator_inspect.inference.multiscale import MultiScaleDetector
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.letterbox import compute_padded_size, pad_image

from ..datasets.enclosure import is_standalone
from .derived_config import DerivedConfig

FULL_SUPPORT_SCORE = 0.5
MIN_FIRST_PASS_SCALE = 0.8
FIRST_PASS_INSULATOR_PX = 256  # a median diagonal that is still ample for finding insulators


def _choose_first_pass_scale(box_sizes: dict[str, float], roles: dict[str, str]) -> float:
    """Large insulators are found as well at a lower resolution, and their ROIs then show the defects."""
    sizes = [size for name, size in box_sizes.items() if roles.get(name) == "insulator"]
    return round(float(np.clip(FIRST_PASS_INSULATOR_PX / min(sizes, default=1), MIN_FIRST_PASS_SCALE, 1)), 2)


def build_model_info(derived_config: DerivedConfig) -> ModelInfo:
    """Return the metadata for inspection, with no thresholds. A class of unknown role counts as a defect."""
    roles = {name: derived_config.roles.get(name) or "defect" for name in derived_config.classes}
    info = ModelInfo(
        name=derived_config.name,
        classes=derived_config.classes,
        roles=roles,
        image_size=derived_config.image_size,
        box_sizes=derived_config.box_sizes,
        nms_iou=0.5,
        weights="fp32",
        detail_scale=derived_config.detail_scale,
        seen_datasets=derived_config.seen_datasets or [],
        multi_label_classes=derived_config.multi_label_classes,
        categories=derived_config.categories,
        full_support_score=FULL_SUPPORT_SCORE if "insulator" in roles.values() else 0.0,
        first_pass_scale=_choose_first_pass_scale(derived_config.box_sizes, roles),
    )
    insulator_classes = [name for name, role in roles.items() if role == "insulator"]
    for name, fractions in derived_config.enclosed_fractions.items():
        if roles.get(name) == "defect" and is_standalone(fractions, insulator_classes, info.is_string_sized(name)):
            info.standalone_defects.append(name)
    return info


class MultiScalePredictor:
    """Replaces a sample's full-frame predictions by those of inspection's default mode."""

    def __init__(self, model: Any, derived_config: DerivedConfig) -> None:
        self.model = model
        self.detector = MultiScaleDetector(partial(map, self._detect), build_model_info(derived_config), "closer")

    @torch.no_grad()
    def _detect(self, image: np.ndarray) -> Detections:
        canvas = pad_image(image, compute_padded_size((image.shape[1], image.shape[0])))
        sample = DetDataSample(metainfo=dict(ori_shape=image.shape[:2], img_shape=image.shape[:2], scale_factor=(1, 1)))
        batch = dict(inputs=[torch.from_numpy(canvas).permute(2, 0, 1)], data_samples=[sample])
        instances = self.model.test_step(batch)[0].pred_instances.numpy()
        return Detections(instances.bboxes, instances.scores, instances.labels)

    def __call__(self, sample: DetDataSample) -> DetDataSample:
        """Set ``sample.pred_instances``, in pixels of the full-size image at ``sample.img_path``."""
        found = self.detector(LazyImage.open(Path(sample.img_path), self.detector.initial_decode_size_px))
        columns = dict(
            bboxes=found.xyxy.astype(np.float32), scores=found.scores.astype(np.float32), labels=found.labels
        )
        sample.pred_instances = InstanceData(**{name: torch.from_numpy(column) for name, column in columns.items()})
        return sample


def build_multiscale_predictor(model: Any, fitted: dict[str, Any] | None) -> MultiScalePredictor | None:
    """Return a predictor if ``fitted``, the fields of a ``DerivedConfig``, has a detail scale above 1."""
    if not fitted or fitted.get("detail_scale", 1) == 1:
        return None
    return MultiScalePredictor(model, DerivedConfig(**fitted))

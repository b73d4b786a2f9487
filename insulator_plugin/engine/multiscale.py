"""Runs a torch detector as ``insulator-inspect`` will, for models that need more than a plain pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from insulator_inspect.inference.disc_decoding import decode_disc_map
from insulator_inspect.inference.model_info import ModelInfo
from insulator_inspect.inference.multiscale import BatchDetectFunction, MultiScaleDetector, choose_mode
from insulator_inspect.inference.string_evidence import MISSING_DISC_CLASS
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


@torch.no_grad()
def _detect_in_pixels(model: Any, image: np.ndarray) -> Detections:
    """Run one pass on (H, W, 3) BGR uint8 pixels, as ``OnnxDetector`` runs the model's export."""
    canvas = pad_image(image, compute_padded_size((image.shape[1], image.shape[0])))
    sample = DetDataSample(metainfo=dict(ori_shape=image.shape[:2], img_shape=image.shape[:2], scale_factor=(1, 1)))
    batch = dict(inputs=[torch.from_numpy(canvas).permute(2, 0, 1)], data_samples=[sample])
    disc_branch = getattr(getattr(model, "bbox_head", None), "disc_branch", None)
    if disc_branch is None:
        return convert_instances(model.test_step(batch)[0].pred_instances)
    data = model.data_preprocessor(batch, False)
    features = model.extract_feat(data["inputs"])
    detections = convert_instances(model.bbox_head.predict(features, data["data_samples"], rescale=True)[0])
    return replace(detections, discs=decode_disc_map(disc_branch(features[0])[0].float().cpu().numpy()))


def build_batch_detector(model: Any) -> BatchDetectFunction:
    """Return the callback of ``MultiScaleDetector`` for an MMDetection detector in eval mode."""
    return partial(map, partial(_detect_in_pixels, model))


def convert_instances(instances: InstanceData) -> Detections:
    """Convert MMDetection's predictions for one image, from any device and precision."""
    instances = instances.cpu()
    return Detections(instances.bboxes.float().numpy(), instances.scores.float().numpy(), instances.labels.numpy())


def build_multiscale_detector(
    model: Any, derived_config: DerivedConfig, fast: bool = False
) -> MultiScaleDetector | None:
    """Return the detector that validation, ``test`` and ``predict`` all use, or None where a plain pass is all of it.

    Args:
        model: An MMDetection detector in eval mode.
        derived_config: Its settings. A detail scale adds passes, and a disc branch rescores the missing discs.
        fast: Use one pass even if the model has a detail scale.
    """
    mode = choose_mode(derived_config.max_detail_scale, fast)
    if mode == "fast" and not (derived_config.has_discs and MISSING_DISC_CLASS in derived_config.classes):
        return None
    return MultiScaleDetector(build_batch_detector(model), build_model_info(derived_config), mode)


def _replace_predictions(detector: MultiScaleDetector, sample: DetDataSample) -> DetDataSample:
    detections = detector(LazyImage.open(Path(sample.img_path), detector.initial_decode_size_px))
    columns = dict(
        bboxes=detections.xyxy.astype(np.float32), scores=detections.scores.astype(np.float32), labels=detections.labels
    )
    sample.pred_instances = InstanceData(**{name: torch.from_numpy(column) for name, column in columns.items()})
    return sample


def build_multiscale_predictor(
    model: Any, fitted: dict[str, Any] | None, fast: bool = False
) -> Callable[[DetDataSample], DetDataSample] | None:
    """Return ``build_multiscale_detector``'s result as a function that sets a sample's ``pred_instances``.

    ``fitted`` has the fields of a ``DerivedConfig``. The function reads the image at ``sample.img_path``.
    """
    detector = build_multiscale_detector(model, DerivedConfig(**fitted), fast) if fitted else None
    return partial(_replace_predictions, detector) if detector else None

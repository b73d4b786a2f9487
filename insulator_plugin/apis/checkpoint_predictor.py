"""A checkpoint, optimized for inference on single images."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.structures.box_ops import select_top_class_indices
from insulator_inspect.structures.detections import Detections

from .inference import TrainedDetector  # isort: skip  (first: it makes the toolboxes importable)
from ..compat.device import use_device
from ..engine.multiscale import build_multiscale_detector, convert_instances
from ..engine.precision import choose_precision
from ..evaluation.matching import DEFAULT_THRESHOLD
from .predictor import Predictor

logger = logging.getLogger(__name__)

_DTYPES = dict(fp32=torch.float32, bf16=torch.bfloat16, fp16=torch.float16)


def _fold_batch_norms(model: nn.Module) -> None:
    """Fold each ``ConvModule``'s batch norm into its convolution.

    mmcv's ``fuse_conv_bn`` pairs layers by their order of definition, which need not be their order of execution.
    """
    from mmcv.cnn import ConvModule

    for module in model.modules():
        if not isinstance(module, ConvModule) or module.order[:2] != ("conv", "norm"):
            continue
        if isinstance(module.conv, nn.Conv2d) and isinstance(module.norm, nn.modules.batchnorm._BatchNorm):
            module.conv = fuse_conv_bn_eval(module.conv, module.norm)
            setattr(module, str(module.norm_name), nn.Identity())


def _optimize_model(detector: TrainedDetector, half: bool) -> torch.dtype:
    """Change the model in place for single images, and return the type that its convolutions then have."""
    with use_device(detector.device):
        dtype = _DTYPES[choose_precision("auto") if half else "fp32"]
    if half and dtype == torch.float32:
        logger.warning("--half needs CUDA or a CPU with bf16 instructions, so the model runs in fp32.")
    _fold_batch_norms(detector.model)
    detector.model.to(memory_format=torch.channels_last)
    for module in detector.model.modules():
        if isinstance(module, nn.Conv2d):
            module.to(dtype)  # or autocast would convert the weights for each image
    return dtype


def _build_single_pass(detector: TrainedDetector, min_score: float) -> Callable[[LazyImage], Detections]:
    """Return one pass through the config's test pipeline, which may omit boxes below ``min_score``."""
    pipeline = Compose(detector.cfg.test_dataloader.dataset.pipeline)
    for module in detector.model.modules():
        if "score_thr" in (getattr(module, "test_cfg", None) or {}):  # NMS then has few candidates
            module.test_cfg["score_thr"] = float(np.nextafter(np.float32(min_score), np.float32(0)))

    def detect_objects(image: LazyImage) -> Detections:
        sample = pipeline(dict(img=image.image, ori_shape=image.image.shape[:2], img_id=0, img_path=None))
        found = convert_instances(detector.model.test_step(pseudo_collate([sample]))[0].pred_instances)
        found = found[select_top_class_indices(found, detector.derived_config.multi_labels)]
        return replace(found, xyxy=found.xyxy * np.tile(np.divide(image.size_wh, image.image.shape[1::-1]), 2))

    return detect_objects


def build_checkpoint_predictor(detector: TrainedDetector, min_score: float | None, fast: bool, half: bool) -> Predictor:
    """Return a predictor that owns ``detector``'s model. See ``load_predictor`` for the other arguments."""
    derived_config, class_count = detector.derived_config, len(detector.derived_config.classes)
    thresholds = detector.get_stored_thresholds() if min_score is None else [min_score] * class_count
    if thresholds is None:
        logger.warning(f"{detector.checkpoint_path} has no thresholds, so --min-score is {DEFAULT_THRESHOLD}.")
        thresholds = [DEFAULT_THRESHOLD] * class_count
    dtype = _optimize_model(detector, half)
    multiscale_detector = build_multiscale_detector(detector.model, derived_config, fast)
    detect = multiscale_detector or _build_single_pass(detector, min(thresholds))

    def detect_objects(image: LazyImage) -> Detections:
        with torch.inference_mode(), torch.autocast(detector.device.type, dtype, enabled=dtype != torch.float32):
            return detect(image)

    return Predictor(
        name=derived_config.name,
        classes=derived_config.classes,
        image_size=derived_config.image_size,
        thresholds=thresholds,
        detect=detect_objects,
        decode_size_px=multiscale_detector.initial_decode_size_px if multiscale_detector else derived_config.image_size,
        categories=derived_config.categories,
        rename=derived_config.rename,
    )

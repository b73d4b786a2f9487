"""A checkpoint, optimized for inference on single images."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from insulator_inspect.structures.box_ops import select_top_class_indices
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.letterbox import STRIDE

from .inference import TrainedDetector  # isort: skip  (first: it makes the toolboxes importable)
from ..compat.device import use_device
from ..engine.precision import choose_precision
from ..evaluation.matching import DEFAULT_THRESHOLD
from .predictors import Predictor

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


class CheckpointPredictor(Predictor):
    """A torch model with folded batch norms. See ``load_predictor`` for the arguments."""

    def __init__(
        self,
        config: str | Path,
        checkpoint: str | Path | None,
        min_score: float | None,
        half: bool,
        cfg_options: dict[str, Any] | None,
        device: str | None = None,
    ) -> None:
        detector = TrainedDetector.load(config, checkpoint, cfg_options, device)
        derived_config = detector.derived_config
        self.name, self.classes = derived_config.name, derived_config.classes
        self.image_size = derived_config.image_size
        self._multi_labels = derived_config.multi_labels
        self._set_categories(derived_config.categories, derived_config.rename)
        if derived_config.detail_scale > 1 and "image_size" not in (cfg_options or {}):
            detail_size = round(self.image_size * derived_config.detail_scale / STRIDE) * STRIDE
            logger.warning(
                f"{self.name} was trained on magnified defects; for small ones, give --image-size {detail_size}."
            )
        thresholds = detector.get_stored_thresholds() if min_score is None else [min_score] * len(self.classes)
        if thresholds is None:
            logger.warning(f"{detector.checkpoint_path} has no thresholds, so --min-score is {DEFAULT_THRESHOLD}.")
        self._thresholds = np.array(thresholds or [DEFAULT_THRESHOLD] * len(self.classes))
        self._pipeline = Compose(detector.cfg.test_dataloader.dataset.pipeline)
        self._device_type = detector.device.type
        with use_device(detector.device):
            self._dtype = _DTYPES[choose_precision("auto") if half else "fp32"]
        if half and self._dtype == torch.float32:
            logger.warning("--half needs CUDA or a CPU with bf16 instructions, so the model runs in fp32.")

        self._model = detector.model
        _fold_batch_norms(self._model)
        self._model.to(memory_format=torch.channels_last)
        for module in self._model.modules():
            if isinstance(module, nn.Conv2d):
                module.to(self._dtype)  # or autocast would convert the weights for each image
            if "score_thr" in (getattr(module, "test_cfg", None) or {}):  # NMS then has few candidates
                module.test_cfg["score_thr"] = float(np.nextafter(np.float32(self._thresholds.min()), np.float32(0)))

    @torch.inference_mode()
    def _detect_boxes(self, image: np.ndarray) -> Detections:
        batch = pseudo_collate([self._pipeline(dict(img=image, ori_shape=image.shape[:2], img_id=0, img_path=None))])
        with torch.autocast(self._device_type, self._dtype, enabled=self._dtype != torch.float32):
            instances = self._model.test_step(batch)[0].pred_instances.cpu()
        xyxy, scores = instances.bboxes.float().numpy(), instances.scores.float().numpy()
        detections = Detections(xyxy, scores, instances.labels.numpy())
        detections = detections[select_top_class_indices(detections, self._multi_labels)]
        return detections[detections.scores >= self._thresholds[detections.labels]]

"""Test-time augmentation (TTA), with MMDetection's default: the image and its horizontal flip, merged by NMS."""

import ast
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS
from torch import nn

_DEFAULT_TTA_MODEL = dict(
    type="mmdet.DetTTAModel", tta_cfg=ConfigDict(nms=dict(type="nms", iou_threshold=0.5), max_per_img=300)
)


class TTASetup(NamedTuple):
    """A detector in its TTA wrapper, and the config's ``tta_pipeline``, or None to use ``add_flipped_view``."""

    model: Any
    pipeline: list[dict] | None


def build_tta(config_path: Path, model: nn.Module) -> TTASetup:
    """Wrap ``model``, with the ``tta_model`` and ``tta_pipeline`` that the config file itself assigns.

    Inherited values are not used: those of MMYOLO's bases have fixed scales, whatever ``image_size`` is.
    """
    nodes = ast.walk(ast.parse(config_path.read_bytes()))
    assigned_names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    cfg = Config.fromfile(config_path) if assigned_names & {"tta_model", "tta_pipeline"} else Config()
    tta_model = cfg.tta_model if "tta_model" in assigned_names else _DEFAULT_TTA_MODEL
    pipeline = cfg.tta_pipeline if "tta_pipeline" in assigned_names else None
    return TTASetup(MODELS.build({**tta_model, "module": model}), pipeline)


def add_flipped_view(sample: dict) -> dict:
    """Convert a packed test sample to the two views that ``TestTimeAug`` would give. The padding is not flipped."""
    inputs, data_sample = sample["inputs"], sample["data_samples"]
    width = data_sample.img_shape[1]
    flipped_inputs = inputs.clone()
    flipped_inputs[..., :width] = inputs[..., :width].flip(-1)
    views = [data_sample, data_sample.clone()]
    views[0].set_metainfo(dict(flip=False, flip_direction=None))
    views[1].set_metainfo(dict(flip=True, flip_direction="horizontal"))
    return dict(inputs=[inputs, flipped_inputs], data_samples=views)

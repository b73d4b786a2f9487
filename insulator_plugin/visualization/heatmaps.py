"""Score maps, Grad-CAM, and AWDMSM's attention maps."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.models.dense_heads import RetinaHead
from mmyolo.models.dense_heads import YOLOv5Head
from torch import Tensor, nn
from torch.nn.functional import interpolate

from insulator_inspect.utils.errors import InputError

from ..models import AWDMSM
from .drawing import draw_text


def _compute_score_maps(model: Any, inputs: Tensor) -> list[Tensor]:
    """Return (num_classes, H, W) scores for each level: the maximum over the priors of each cell."""
    head = getattr(model, "bbox_head", None)
    if not isinstance(head, YOLOv5Head | RetinaHead):
        raise InputError(
            "Heatmaps need a bbox_head that inherits YOLOv5Head or RetinaHead; SSD, YOLOv3 and Faster R-CNN have none"
        )
    logits, _, *objectness = head(model.extract_feat(inputs))
    maps = [level[0].unflatten(0, (-1, head.num_classes)).sigmoid() for level in logits]
    if objectness:
        maps = [scores * level[0, :, None].sigmoid() for scores, level in zip(maps, objectness[0], strict=True)]
    return [scores.amax(0) for scores in maps]


def _compute_grad_cam(score: Tensor, layer_output: Any) -> list[Tensor]:
    """Return an (H, W) map for each output tensor of a layer: its channels, weighted by their mean gradient."""
    outputs = list(layer_output) if isinstance(layer_output, tuple | list) else [layer_output]
    if not all(isinstance(output, Tensor) and output.dim() == 4 for output in outputs):
        raise InputError("--layer must name a layer that outputs feature maps, such as neck or backbone")
    gradients = torch.autograd.grad(score, outputs, retain_graph=True, allow_unused=True)
    return [
        (output * (0 if gradient is None else gradient.mean((2, 3), keepdim=True))).sum(1)[0].relu()
        for output, gradient in zip(outputs, gradients, strict=True)
    ]


def _compute_attention_map(module: AWDMSM, x: Tensor, peak_yx: tuple[float, float]) -> Tensor:
    """Return the (H, W) attention weights of the query at ``peak_yx`` (fractions), averaged over heads."""
    (height, width), (q, k, _) = x.shape[2:], module.project(x)
    query = q[0, :, int(peak_yx[0] * height) * width + int(peak_yx[1] * width), None]
    return (query @ k[0].transpose(1, 2) / q.shape[-1] ** 0.5).softmax(-1).mean(0).reshape(height, width)


def compute_heatmaps(model: Any, inputs: Tensor, labels: Sequence[int], layer: str) -> list[dict[str, np.ndarray]]:
    """Compute the score map, Grad-CAM and attention maps of each class.

    Args:
        model: A detector in eval mode.
        inputs: (1, 3, H, W) normalized input.
        labels: The class indices to compute maps for.
        layer: The name of the module whose output Grad-CAM uses.

    Returns:
        For each label, (H, W) maps by title. The score map has confidence scores, and the others a maximum of 1.
    """
    modules, activations = dict(model.named_modules()), {}
    if layer not in modules:
        choices = [name for name in modules if name.count(".") < 2 and name.startswith(("backbone", "neck"))]
        raise InputError(f"--layer {layer}: the model has no such layer; its layers include {', '.join(choices)}")
    attention = {name: module for name, module in modules.items() if isinstance(module, AWDMSM)}

    def record_activations(module: nn.Module, arguments: tuple, output: Any) -> None:
        activations[module] = arguments, output

    def upsample_maps(maps: list[Tensor]) -> Tensor:
        return torch.cat([interpolate(heatmap[None, None], inputs.shape[2:], mode="bilinear")[0] for heatmap in maps])

    def compute_class_maps(scores: list[Tensor]) -> dict[str, np.ndarray]:
        flat_scores = torch.cat([level.flatten() for level in scores])
        top_score_sum = flat_scores[flat_scores >= flat_scores.max() / 2].sum()
        cams = _compute_grad_cam(top_score_sum, activations[modules[layer]][1])
        score_map = upsample_maps(scores).amax(0)
        peak_yx = tuple(np.divide(divmod(int(score_map.argmax()), score_map.shape[1]), score_map.shape))
        unnormalized_maps = {f"Grad-CAM at {layer}": upsample_maps(cams).sum(0)}
        for name, module in attention.items():
            attention_map = _compute_attention_map(module, activations[module][0][0], peak_yx)
            unnormalized_maps[f"attention in {name}"] = upsample_maps([attention_map])[0]
        maps = {
            "score": score_map,
            **{title: heatmap / heatmap.max().clamp(min=1e-30) for title, heatmap in unnormalized_maps.items()},
        }
        return {title: heatmap.detach().cpu().numpy() for title, heatmap in maps.items()}

    hooks = [module.register_forward_hook(record_activations) for module in {modules[layer], *attention.values()}]
    try:
        levels = _compute_score_maps(model, inputs.clone().requires_grad_())
    finally:
        for hook in hooks:
            hook.remove()
    if modules[layer] not in activations:
        raise InputError(f"--layer {layer}: is a list of layers, or does not run; name one of its members")
    return [compute_class_maps([level[label] for level in levels]) for label in labels]


def draw_heatmap_panels(image: np.ndarray, title: str, maps: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Return the (H, W, 3) BGR image, and then the image under each map, which is cropped to its size."""
    panels = {title: image.copy()}
    for name, heatmap in maps.items():
        colors = cv2.applyColorMap((heatmap[: len(image), : image.shape[1]] * 255).astype(np.uint8), cv2.COLORMAP_TURBO)
        panels[name] = cv2.addWeighted(image, 0.5, colors, 0.5, 0)
    for name, panel in panels.items():
        draw_text(panel, name, 0, 0)
    return list(panels.values())

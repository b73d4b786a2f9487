"""YOLOv8's loss with static shapes and ignored regions."""

from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size
from mmengine.registry import MODELS
from mmyolo.models.dense_heads import YOLOv8Head
from mmyolo.models.losses import bbox_overlaps
from torch import Tensor

from .targets import Targets, flatten_levels, gather_rows


@MODELS.register_module()
class StaticYOLOv8Head(YOLOv8Head):
    """``YOLOv8Head``'s loss, with masks in place of boolean indexing, so that the host never waits for the device.

    Inside an ignored region, that region's class is not trained as background.
    """

    has_static_loss = True

    @torch.no_grad()
    def _assign(self, xyxy: Tensor, scores: Tensor, targets: Targets, is_inside: Tensor) -> tuple[Tensor, Tensor]:
        """Task-aligned assignment (Feng et al., 2021), with the settings of ``train_cfg.assigner``.

        Args:
            xyxy: (B, A, 4) predicted boxes.
            scores: (B, A, C) predicted probabilities.
            targets: M boxes an image.
            is_inside: (B, M, A) whether a prior's point is inside a box.

        Returns:
            (B, A) index of each prior's box, and (B, A) target score, which is 0 for background.
        """
        assigner = self.assigner
        iou_mode = "ciou" if assigner.use_ciou else "iou"
        overlaps = bbox_overlaps(xyxy[:, None], targets.xyxy[:, :, None], iou_mode, "xyxy").clamp(min=0)
        overlaps *= targets.is_object[..., None]
        alignment = gather_rows(scores.mT, targets.labels).pow(assigner.alpha) * overlaps.pow(assigner.beta)
        is_candidate = is_inside & targets.is_object[..., None]
        top_indices = (alignment * is_candidate).topk(assigner.topk).indices
        is_positive = torch.zeros_like(is_candidate).scatter_(2, top_indices, True) & is_candidate

        match_counts = is_positive.sum(1)
        box_indices = torch.where(match_counts > 1, overlaps.argmax(1), is_positive.byte().argmax(1))
        is_positive = torch.zeros_like(is_positive).scatter_(1, box_indices[:, None], match_counts[:, None] > 0)
        alignment *= is_positive
        scale = (overlaps * is_positive).amax(2, keepdim=True) / (alignment.amax(2, keepdim=True) + assigner.eps)
        return box_indices, (alignment * scale).amax(1)

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        bbox_dist_preds: Sequence[Tensor],
        batch_gt_instances: Tensor | Sequence,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: Sequence | None = None,
    ) -> dict[str, Tensor]:
        """Compute the losses. ``batch_gt_instances`` is MMDetection's list, or the tensor of ``pad_targets``."""
        targets, logits = Targets.unpack(batch_gt_instances, batch_gt_instances_ignore), flatten_levels(cls_scores)
        sizes = [level.shape[2:] for level in cls_scores]
        priors = torch.cat(self.prior_generator.grid_priors(sizes, device=logits.device, with_stride=True))
        points, strides = priors[:, :2], priors[:, 2:3]
        xyxy = self.bbox_coder.decode(points, flatten_levels(bbox_preds), strides[:, 0])

        is_inside = targets.contain_points(points)
        box_indices, weights = self._assign(xyxy.detach(), logits.detach().sigmoid(), targets, is_inside)
        target_scores = gather_rows(targets.encode_labels(self.num_classes), box_indices) * weights[..., None]
        is_trained = (target_scores > 0) | ~targets.mask_ignored(is_inside, self.num_classes)

        target_xyxy, reg_max = gather_rows(targets.xyxy, box_indices) / strides, self.head_module.reg_max
        target_distances = self.bbox_coder.encode(points / strides, target_xyxy, max_dis=reg_max - 1, eps=0.01)
        distance_logits = torch.cat(list(bbox_dist_preds), 1).reshape(-1, reg_max)
        dfl = self.loss_dfl(distance_logits, target_distances.reshape(-1), reduction_override="none")
        losses = dict(
            loss_cls=self.loss_cls(logits, target_scores) * is_trained,
            loss_bbox=self.loss_bbox(xyxy / strides, target_xyxy, reduction_override="none") * weights,
            loss_dfl=dfl.view_as(target_xyxy) * weights[..., None],
        )
        scale = len(logits) * get_world_size() / weights.sum().clamp(min=1)
        return {name: loss.sum() * scale for name, loss in losses.items()}

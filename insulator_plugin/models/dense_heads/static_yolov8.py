"""YOLOv8's loss with static shapes and ignored regions."""

from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size
from mmengine.registry import MODELS
from mmyolo.models.dense_heads import YOLOv8Head
from mmyolo.models.losses import bbox_overlaps
from torch import Tensor

from .static_losses import compute_weighted_loss, is_row_wise
from .targets import Targets, flatten_levels, gather_rows


@MODELS.register_module()
class StaticYOLOv8Head(YOLOv8Head):
    """``YOLOv8Head``'s loss, with masks in place of boolean indexing, so that the host never waits for the device.

    Inside an ignored region, that region's class is not trained as background.

    A loss that is not known to be row-wise gets only the matched rows, as in ``YOLOv8Head``, and the host then waits.
    """

    has_static_loss = True

    @torch.no_grad()
    def _assign(self, xyxy: Tensor, scores: Tensor, targets: Targets, is_inside: Tensor) -> tuple[Tensor, ...]:
        """Task-aligned assignment (Feng et al., 2021), with the settings of ``train_cfg.assigner``.

        Args:
            xyxy: (B, A, 4) predicted boxes.
            scores: (B, A, C) predicted probabilities.
            targets: M boxes an image.
            is_inside: (B, M, A) whether a prior's point is inside a box.

        Returns:
            (B, A) index of each prior's box, (B, A) target score, which is 0 for background, and (B, A) whether
            the prior is matched.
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
        return box_indices, (alignment * scale).amax(1), match_counts > 0

    def _compute_class_loss(self, logits: Tensor, target_scores: Tensor, is_trained: Tensor) -> Tensor:
        """Return the summed loss of the (B, A, C) ``logits`` where ``is_trained``."""
        if is_row_wise(self.loss_cls, "none"):
            return (self.loss_cls(logits, target_scores) * is_trained).sum()
        return compute_weighted_loss(self.loss_cls, logits, target_scores, is_trained.float()).sum()

    def _compute_box_loss(self, xyxy: Tensor, target_xyxy: Tensor, weights: Tensor, is_match: Tensor) -> Tensor:
        """Return the summed loss of the matches among (B, A, 4) boxes, with (B, A) ``weights``."""
        if is_row_wise(self.loss_bbox, "sum"):
            return (self.loss_bbox(xyxy, target_xyxy, reduction_override="none") * weights).sum()
        if not is_match.any():
            return xyxy.sum() * 0
        return self.loss_bbox(xyxy[is_match], target_xyxy[is_match], weight=weights[is_match][:, None]).sum()

    def _compute_distance_loss(self, logits: Tensor, distances: Tensor, weights: Tensor, is_match: Tensor) -> Tensor:
        """Return the weighted mean loss of the matches among (B, A, 4, bins) ``logits`` for (B, A, 4) ``distances``."""
        weight_sum, weights = weights.sum().clamp(min=1), weights[..., None].expand_as(distances)
        if is_row_wise(self.loss_dfl, "mean"):
            losses = self.loss_dfl(logits.flatten(0, 2), distances.flatten(), reduction_override="none")
            return (losses * weights.flatten()).sum() / weight_sum
        if not is_match.any():
            return logits.sum() * 0
        logits, distances, weights = (values[is_match].flatten(0, 1) for values in (logits, distances, weights))
        return self.loss_dfl(logits, distances, weight=weights, avg_factor=weight_sum).sum()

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
        box_indices, weights, is_match = self._assign(xyxy.detach(), logits.detach().sigmoid(), targets, is_inside)
        target_scores = gather_rows(targets.encode_labels(self.num_classes), box_indices) * weights[..., None]
        is_trained = (target_scores > 0) | ~targets.mask_ignored(is_inside, self.num_classes)

        target_xyxy, reg_max = gather_rows(targets.xyxy, box_indices) / strides, self.head_module.reg_max
        target_distances = self.bbox_coder.encode(points / strides, target_xyxy, max_dis=reg_max - 1, eps=0.01)
        distance_logits = torch.cat(list(bbox_dist_preds), 1).view(*target_distances.shape, reg_max)
        weight_sum = weights.sum().clamp(min=1)
        losses = dict(
            loss_cls=self._compute_class_loss(logits, target_scores, is_trained) / weight_sum,
            loss_bbox=self._compute_box_loss(xyxy / strides, target_xyxy, weights, is_match) / weight_sum,
            loss_dfl=self._compute_distance_loss(distance_logits, target_distances, weights, is_match),
        )
        return {name: loss * (len(logits) * get_world_size()) for name, loss in losses.items()}

"""YOLOv5's loss with static shapes and ignored regions."""

from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size
from mmyolo.models.dense_heads import YOLOv5Head
from torch import Tensor

from .static_losses import compute_weighted_loss, is_row_wise
from .targets import Targets, gather_rows


def _average_matches(losses: Tensor, is_match: Tensor) -> Tensor:
    return (losses * (is_match / is_match.sum().clamp(min=1))).sum()


class StaticYOLOv5Head(YOLOv5Head):
    """``YOLOv5Head``'s loss, with masks in place of boolean indexing, so that the host never waits for the device.

    Where two boxes share a prior, its objectness target is the higher IoU. Inside an ignored region, a background
    prior's objectness loss is scaled by the predicted probability that its class is not the ignored one.

    A loss that is not known to be row-wise gets only the matched rows, as in ``YOLOv5Head``, and the host then waits.
    """

    has_static_loss = True

    def _assign(self, level: int, targets: Targets, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """Match each box to anchors of a similar shape, in its own cell and the two nearest.

        Returns:
            For the K = M * anchors * 5 candidates of each image: (B, K) whether it is a match, (B, K) its index in the
            flattened (anchors, height, width) map, and (B, K, 4) its target xywh in cells, relative to its cell.
        """
        corners = (targets.xyxy / self.featmap_strides[level]).unflatten(2, (2, 2))
        centers, sizes = corners.mean(2), (corners[:, :, 1] - corners[:, :, 0]).clamp(min=1e-3)
        ratios = sizes[:, :, None] / self.priors_base_sizes[level]
        fits_anchor = torch.maximum(ratios, 1 / ratios).amax(3) < self.prior_match_thr

        x, y = centers.unbind(2)
        edge_distances = torch.stack([x, y, width - x, height - y], 2)
        is_near_edge = (edge_distances % 1 < self.near_neighbor_thr) & (edge_distances > 1)
        uses_cell = torch.cat([torch.ones_like(is_near_edge[..., :1]), is_near_edge], 2)
        cells = (centers[:, :, None] - self.grid_offset[:, 0] * self.near_neighbor_thr).long()

        is_match = targets.is_object[..., None, None] & fits_anchor[..., None] & uses_cell[:, :, None]
        cell_indices = cells[..., 1].clamp(0, height - 1) * width + cells[..., 0].clamp(0, width - 1)
        anchor_indices = torch.arange(self.num_base_priors, device=cells.device)[:, None]
        indices = anchor_indices * (height * width) + cell_indices[:, :, None]
        xywh = torch.cat([centers[:, :, None] - cells, sizes[:, :, None].expand_as(cells)], 3)
        return is_match.flatten(1), indices.flatten(1), xywh[:, :, None].expand(*is_match.shape, 4).flatten(1, 3)

    @torch.no_grad()
    def _weigh_background(self, level: int, logits: Tensor, targets: Targets, height: int, width: int) -> Tensor:
        """Return (B, anchors * height * width) objectness weights, from class ``logits`` in the same order."""
        rows, columns = (torch.arange(side, device=logits.device) for side in (height, width))
        points = (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2) + 0.5) * self.featmap_strides[level]
        is_ignored = targets.mask_ignored(targets.contain_points(points.flatten(0, 1)), self.num_classes)
        return 1 - (logits.softmax(2) * is_ignored.repeat(1, self.num_base_priors, 1)).sum(2)

    def _compute_box_loss(self, xywh: Tensor, target_xywh: Tensor, is_match: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss of the matches among (N, 4) candidates, and the (N,) IoUs, which are 0 for the others."""
        if is_row_wise(self.loss_bbox, "mean"):
            losses, ious = self.loss_bbox(xywh, target_xywh, reduction_override="none")
            return _average_matches(losses, is_match), ious.detach() * is_match
        ious = xywh.new_zeros(len(xywh))
        if not is_match.any():
            return xywh.sum() * 0, ious
        loss, matched_ious = self.loss_bbox(xywh[is_match], target_xywh[is_match])
        ious[is_match] = matched_ious.detach().flatten().to(ious.dtype)
        return loss.sum(), ious

    def _compute_class_loss(self, logits: Tensor, target_scores: Tensor, is_match: Tensor) -> Tensor:
        """Return the loss of the matches among the (N, C) ``logits`` of the candidates."""
        if self.num_classes > 1:  # with one class, objectness is the whole score
            if is_row_wise(self.loss_cls, "mean"):
                losses = self.loss_cls(logits, target_scores, reduction_override="none")
                return _average_matches(losses.mean(1), is_match)
            if is_match.any():
                return self.loss_cls(logits[is_match], target_scores[is_match]).sum()
        return logits.sum() * 0

    def _compute_objectness_loss(self, logits: Tensor, target_ious: Tensor, weights: Tensor) -> Tensor:
        """Return the loss of a (B, anchors, height, width) map. The other arguments have as many elements."""
        target_ious, weights = target_ious.view(logits.shape), weights.view(logits.shape)
        if is_row_wise(self.loss_obj, "mean"):
            return self.loss_obj(logits, target_ious, weights)
        return compute_weighted_loss(self.loss_obj, logits, target_ious, weights).sum()

    def _compute_level_losses(self, level: int, maps: Sequence[Tensor], targets: Targets) -> Tensor:
        """Return the (3,) class, objectness and box losses of one level's class, box and objectness ``maps``."""
        batch_size, _, height, width = maps[0].shape
        logits, deltas, objectness = (
            one.reshape(batch_size, self.num_base_priors, -1, height * width).mT.flatten(1, 2) for one in maps
        )
        is_match, indices, target_xywh = self._assign(level, targets, height, width)

        anchors = self.priors_base_sizes[level][indices // (height * width)]
        xywh = self._decode_bbox_to_xywh(gather_rows(deltas, indices).flatten(0, 1), anchors.flatten(0, 1))
        loss_bbox, ious = self._compute_box_loss(xywh, target_xywh.flatten(0, 1), is_match.flatten())

        target_ious = ious.view_as(is_match).clamp(min=0)
        target_objectness = torch.zeros_like(objectness[..., 0]).scatter_reduce_(1, indices, target_ious, "amax")
        weights = self._weigh_background(level, logits, targets, height, width).masked_fill(target_objectness > 0, 1)
        loss_obj = self._compute_objectness_loss(maps[2], target_objectness, weights) * self.obj_level_weights[level]

        target_scores = targets.encode_labels(self.num_classes).repeat_interleave(self.num_base_priors * 5, 1)
        candidate_logits = gather_rows(logits, indices).flatten(0, 1)
        loss_cls = self._compute_class_loss(candidate_logits, target_scores.flatten(0, 1), is_match.flatten())
        return torch.stack([loss_cls, loss_obj, loss_bbox])

    def loss_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        objectnesses: Sequence[Tensor],
        batch_gt_instances: Tensor | Sequence,
        batch_img_metas: Sequence[dict],
        batch_gt_instances_ignore: Sequence | None = None,
    ) -> dict[str, Tensor]:
        """Compute the losses. ``batch_gt_instances`` is MMDetection's list, or the tensor of ``pad_targets``."""
        targets = Targets.unpack(batch_gt_instances, batch_gt_instances_ignore)
        levels = enumerate(zip(cls_scores, bbox_preds, objectnesses, strict=True))
        losses = torch.stack([self._compute_level_losses(level, maps, targets) for level, maps in levels]).sum(0)
        losses = losses * (len(cls_scores[0]) * get_world_size())
        return dict(zip(("loss_cls", "loss_obj", "loss_bbox"), losses.unbind(), strict=True))

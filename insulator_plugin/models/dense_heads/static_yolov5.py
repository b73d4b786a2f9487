"""YOLOv5's loss with static shapes and ignored regions."""

from collections.abc import Sequence

import torch
from mmengine.dist import get_world_size
from mmyolo.models.dense_heads import YOLOv5Head
from torch import Tensor

from .targets import Targets, gather_rows


class StaticYOLOv5Head(YOLOv5Head):
    """``YOLOv5Head``'s loss, with masks in place of boolean indexing, so that the host never waits for the device.

    Where two boxes share a prior, its objectness target is the higher IoU. Inside an ignored region, a background
    prior's objectness loss is scaled by the predicted probability that its class is not the ignored one.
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

    def _compute_level_losses(self, level: int, maps: Sequence[Tensor], targets: Targets) -> Tensor:
        """Return the (3,) class, objectness and box losses of one level's class, box and objectness ``maps``."""
        batch_size, _, height, width = maps[0].shape
        logits, deltas, objectness = (
            one.reshape(batch_size, self.num_base_priors, -1, height * width).mT.flatten(1, 2) for one in maps
        )
        is_match, indices, target_xywh = self._assign(level, targets, height, width)
        match_weights = is_match / is_match.sum().clamp(min=1)

        anchors = self.priors_base_sizes[level][indices // (height * width)]
        xywh = self._decode_bbox_to_xywh(gather_rows(deltas, indices).flatten(0, 1), anchors.flatten(0, 1))
        box_losses, ious = self.loss_bbox(xywh, target_xywh.flatten(0, 1), reduction_override="none")

        target_ious = ious.detach().view_as(is_match).clamp(min=0) * is_match
        target_objectness = torch.zeros_like(objectness[..., 0]).scatter_reduce_(1, indices, target_ious, "amax")
        weights = self._weigh_background(level, logits, targets, height, width).masked_fill(target_objectness > 0, 1)
        loss_obj = self.loss_obj(objectness[..., 0], target_objectness, weights) * self.obj_level_weights[level]

        target_scores = targets.encode_labels(self.num_classes).repeat_interleave(self.num_base_priors * 5, 1)
        class_losses = self.loss_cls(gather_rows(logits, indices), target_scores, reduction_override="none").mean(2)
        class_weight = 1.0 if self.num_classes > 1 else 0.0  # with one class, objectness is the whole score
        loss_cls = class_weight * (class_losses * match_weights).sum()
        return torch.stack([loss_cls, loss_obj, (box_losses * match_weights.flatten()).sum()])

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

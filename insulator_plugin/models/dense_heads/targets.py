"""Ground truth as one padded tensor, for losses whose shapes do not depend on the data."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

PADDING, OBJECT, IGNORED_REGION = 0, 1, 2  # the first column of a row


def pad_targets(objects: Sequence[InstanceData], ignored: Sequence[InstanceData | None] | None = None) -> Tensor:
    """Return (B, M, 6) rows of kind, label and xyxy in input pixels. Padding rows are zeros, and M is at least 1."""

    def build_rows(instances: InstanceData, kind: int) -> Tensor:
        rows = torch.cat([instances.labels[:, None], get_box_tensor(instances.bboxes)], 1)
        return functional.pad(rows, (1, 0), value=kind)

    rows_by_image = [build_rows(instances, OBJECT) for instances in objects]
    for index, instances in enumerate(ignored or ()):
        if instances:
            rows_by_image[index] = torch.cat([rows_by_image[index], build_rows(instances, IGNORED_REGION)])
    targets = pad_sequence(rows_by_image, batch_first=True)
    return targets if targets.shape[1] else functional.pad(targets, (0, 0, 0, 1))


class Targets(NamedTuple):
    """The columns of ``pad_targets``."""

    is_object: Tensor  # (B, M)
    is_ignored: Tensor  # (B, M)
    labels: Tensor  # (B, M)
    xyxy: Tensor  # (B, M, 4) input pixels

    @classmethod
    def unpack(cls, objects: Tensor | Sequence[InstanceData], ignored: Sequence | None = None) -> Targets:
        """Take a padded tensor, or the lists of instances that MMDetection passes to ``loss_by_feat``."""
        if isinstance(objects, Tensor) and objects.dim() != 3:
            raise ValueError("This head does not take batches from yolov5_collate; remove train_dataloader.collate_fn")
        rows = objects if isinstance(objects, Tensor) else pad_targets(objects, ignored)
        return cls(rows[..., 0] == OBJECT, rows[..., 0] == IGNORED_REGION, rows[..., 1].long(), rows[..., 2:])

    def contain_points(self, points_xy: Tensor) -> Tensor:
        """Return (B, M, A): whether each of the (A, 2) points is strictly inside each box."""
        (left, top, right, bottom), (x, y) = self.xyxy[..., None].unbind(2), points_xy.unbind(1)
        return (x > left) & (x < right) & (y > top) & (y < bottom)

    def encode_labels(self, num_classes: int) -> Tensor:
        """Return (B, M, C) one-hot labels. Unlike ``functional.one_hot``, this never reads a value on the host."""
        return (self.labels[..., None] == torch.arange(num_classes, device=self.labels.device)).float()

    def mask_ignored(self, is_inside: Tensor, num_classes: int) -> Tensor:
        """Return (B, A, C): whether a point lies in an ignored region of a class, from ``contain_points``."""
        return (is_inside & self.is_ignored[..., None]).float().mT @ self.encode_labels(num_classes) > 0


def flatten_cells(feature_map: Tensor) -> Tensor:
    """Return a (B, C, H, W) map as (B * H * W, C) rows."""
    return feature_map.movedim(1, -1).flatten(0, 2)


def flatten_levels(feature_maps: Sequence[Tensor]) -> Tensor:
    """Concatenate (B, C, H, W) maps into (B, sum of H * W, C)."""
    return torch.cat([level.flatten(2).mT for level in feature_maps], 1)


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Select (B, K) ``indices`` from (B, N, C) ``values``, giving (B, K, C)."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))

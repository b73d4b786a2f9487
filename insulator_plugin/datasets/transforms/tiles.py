"""Geometric augmentation. ``SampleTiles`` starts ``results['tiles']``, and ``RandomTileCrop`` renders it to ``img``."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.registry import TRANSFORMS

from insulator_inspect.utils.letterbox import STRIDE

from ..annotations.disc_labels import concatenate_disc_labels
from ..dataset import InsulatorDataset
from ..tile import Tile

ZOOM_OUT_RANGE = (0.15, 0.5)
MAX_UPSAMPLING = 2.0  # of source pixels, when a defect is scaled into ``defect_size_range``


def _sample_log_uniform(low: float, high: float) -> float:
    return math.exp(np.random.uniform(math.log(low), math.log(high)))


@TRANSFORMS.register_module()
class SampleTiles(BaseTransform):
    """Load the sample's image at the test scale, and for a mosaic three more.

    If the dataset has a ``detail_scale`` above 1, the test scale of defects is that multiple of the frame's.

    Args:
        box_centered_prob: Probability that an image is replaced by one with a box for the crop to contain.
            Every class is equally likely, and hard negatives count as one more class.
        mosaic_prob: Probability of a 2 x 2 mosaic.
        frame_scale_prob: Probability that a tile stays at the frame's scale, unless it is centered on a defect or the
            dataset has no insulator box.
    """

    def __init__(self, box_centered_prob: float = 0.0, mosaic_prob: float = 0.0, frame_scale_prob: float = 0.4) -> None:
        self.box_centered_prob, self.mosaic_prob = box_centered_prob, mosaic_prob
        self.frame_scale_prob = frame_scale_prob

    def _apply_detail_scale(self, tile: Tile, dataset: InsulatorDataset) -> Tile:
        if dataset.detail_scale == 1:
            return tile
        insulator_labels = dataset.boxes_by_class.keys() & dataset.get_labels_with_role("insulator")
        is_on_insulator = tile.center_box is not None and tile.labels[tile.center_box] in insulator_labels
        may_stay = is_on_insulator or (tile.center_box is None and insulator_labels)
        if may_stay and np.random.random() < self.frame_scale_prob:
            return tile
        if is_on_insulator:  # a magnified string is longer than a crop, which must show its ends too
            point_xy = np.random.uniform(*tile.xyxy[tile.center_box].reshape(2, 2))
            tile = tile.center_on_point(point_xy, tile.labels[tile.center_box].item())
        return tile.scale(dataset.detail_scale, dataset.detail_scale)

    def _load_tile(self, dataset: InsulatorDataset, image_index: int) -> Tile:
        groups: list[tuple[Callable, list]] = [(dataset.load_tile, boxes) for boxes in dataset.boxes_by_class.values()]
        if dataset.hard_negatives:
            groups.append((dataset.load_hard_negative_tile, dataset.hard_negatives))
        prob = self.box_centered_prob
        if not len(dataset.data_list[image_index]["labels"]):
            prob *= dataset.negative_fraction  # where images without boxes are rare, they are hard negatives
        if groups and np.random.random() < prob:
            load_tile, boxes = groups[np.random.randint(len(groups))]
            return load_tile(*boxes[np.random.randint(len(boxes))])
        return dataset.load_tile(image_index)

    def transform(self, results: dict) -> dict:
        """Add ``tiles``."""
        dataset, indices = results["dataset"], [results["sample_idx"]]
        if np.random.random() < self.mosaic_prob:
            indices += np.random.randint(len(dataset), size=3).tolist()
        results["tiles"] = [self._apply_detail_scale(self._load_tile(dataset, index), dataset) for index in indices]
        return results


class TileTransform(BaseTransform):
    """Base class of transforms that treat each tile independently."""

    def transform_tile(self, tile: Tile, dataset: InsulatorDataset) -> Tile:
        """Return the transformed tile."""
        raise NotImplementedError

    def transform(self, results: dict) -> dict:
        """Replace ``tiles``."""
        results["tiles"] = [self.transform_tile(tile, results["dataset"]) for tile in results["tiles"]]
        return results


@TRANSFORMS.register_module()
class RandomTileZoom(TileTransform):
    """Scale by a log-uniform factor.

    Args:
        zoom_range: Minimum and maximum factor, relative to the test scale.
        max_stretch: Maximum change of the aspect ratio.
        zoom_out_prob: Probability of a factor from ``ZOOM_OUT_RANGE`` instead, as in a wide shot.
        defect_size_range: If set, a tile that is centered on a defect is instead scaled so that the defect's
            diagonal is in this range, in pixels.
    """

    def __init__(
        self,
        zoom_range: Sequence[float],
        max_stretch: float = 1.0,
        zoom_out_prob: float = 0.0,
        defect_size_range: Sequence[float] | None = None,
    ) -> None:
        self.zoom_range, self.max_stretch = zoom_range, max_stretch
        self.zoom_out_prob, self.defect_size_range = zoom_out_prob, defect_size_range

    def _sample_factor(self, tile: Tile, dataset: InsulatorDataset) -> float:
        if np.random.random() < self.zoom_out_prob:
            return _sample_log_uniform(*ZOOM_OUT_RANGE)
        defect_labels = dataset.get_labels_with_role("defect")
        is_on_defect = tile.center_box is not None and tile.labels[tile.center_box] in defect_labels
        if self.defect_size_range and is_on_defect and not tile.ignored[tile.center_box]:
            diagonal = math.dist(*tile.xyxy[tile.center_box].reshape(2, 2))
            return min(_sample_log_uniform(*self.defect_size_range) / diagonal, MAX_UPSAMPLING / tile.source_scale)
        return _sample_log_uniform(*self.zoom_range)

    def transform_tile(self, tile: Tile, dataset: InsulatorDataset) -> Tile:
        """Return the scaled tile."""
        factor, stretch = self._sample_factor(tile, dataset), self.max_stretch ** np.random.uniform(-0.5, 0.5)
        return tile.scale(factor * stretch, factor / stretch)


@TRANSFORMS.register_module()
class RandomTileRotate(TileTransform):
    """With probability ``prob``, rotate by up to ``max_degrees`` in either direction. See ``Tile.rotate``."""

    def __init__(self, prob: float, max_degrees: float = 45.0) -> None:
        self.prob, self.max_degrees = prob, max_degrees

    def transform_tile(self, tile: Tile, dataset: InsulatorDataset) -> Tile:
        """Return the rotated tile."""
        if np.random.random() >= self.prob:
            return tile
        return tile.rotate(np.random.uniform(-self.max_degrees, self.max_degrees))


@TRANSFORMS.register_module()
class RandomTileFlip(TileTransform):
    """Mirror x, mirror y and swap the axes, each with its own probability."""

    def __init__(self, horizontal_prob: float = 0.5, vertical_prob: float = 0.0, transpose_prob: float = 0.0) -> None:
        self.flip_probs, self.transpose_prob = (horizontal_prob, vertical_prob), transpose_prob

    def transform_tile(self, tile: Tile, dataset: InsulatorDataset) -> Tile:
        """Return the flipped tile."""
        for axis, prob in enumerate(self.flip_probs):
            if np.random.random() < prob:
                tile = tile.flip(axis)
        return tile.transpose() if np.random.random() < self.transpose_prob else tile


@TRANSFORMS.register_module()
class RandomTileCrop(BaseTransform):
    """Render a random crop of one tile, or a 2 x 2 mosaic of crops of four.

    Args:
        image_size: The long side at which images are tested.
        crop_fraction: Width and height of the output as fractions of ``image_size``, rounded to multiples of 32.
        square: Whether the output is instead exactly ``image_size`` on both sides.
    """

    def __init__(self, image_size: int, crop_fraction: Sequence[float] = (1.0, 1.0), square: bool = False) -> None:
        rounded = [max(round(fraction * image_size / STRIDE), 2) * STRIDE for fraction in crop_fraction]
        self.size_wh = [image_size, image_size] if square else rounded

    @staticmethod
    def _crop_tile(tile: Tile, size_wh: np.ndarray) -> Tile:
        slack = tile.size_wh - size_wh
        low, high = np.minimum(slack, 0), np.maximum(slack, 0)
        if tile.center_box is None:
            corner = low + (high - low) * np.random.random(2)
        else:
            center = (tile.xyxy[tile.center_box, :2] + tile.xyxy[tile.center_box, 2:]) / 2
            corner = (center - size_wh * np.random.uniform(0.2, 0.8, 2)).clip(low, high)
        return tile.crop(corner.round(), size_wh).clip_boxes()

    def transform(self, results: dict) -> dict:
        """Replace ``tiles`` by ``img``, MMDetection's ``gt_*`` keys and ``gt_discs``."""
        tiles, (width, height) = results.pop("tiles"), self.size_wh
        cells = [(0, 0, width, height)]
        if len(tiles) > 1:
            x, y = (np.random.uniform(0.25, 0.75, 2) * self.size_wh).astype(int).tolist()
            cells = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        image, crops, boxes, discs = np.empty((height, width, 3), np.uint8), [], [], []
        for tile, (left, top, right, bottom) in zip(tiles, cells, strict=True):
            crops.append(self._crop_tile(tile, np.array([right - left, bottom - top])))
            crops[-1].render(image[top:bottom, left:right])
            boxes.append(crops[-1].xyxy + np.array([left, top, left, top]))
            if labels := crops[-1].discs:
                to_cell = np.array([(1, 0, left), (0, 1, top), (0, 0, 1)])
                discs.append(labels.transform(to_cell).clip((left, top, right, bottom)))
        results.update(
            img=image,
            img_shape=(height, width),
            gt_bboxes=HorizontalBoxes(np.concatenate(boxes, dtype=np.float32)),
            gt_bboxes_labels=np.concatenate([crop.labels for crop in crops]),
            gt_ignore_flags=np.concatenate([crop.ignored for crop in crops]),
            gt_discs=concatenate_disc_labels(discs),
        )
        return results

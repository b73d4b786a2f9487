"""The MMEngine dataset for every supported annotation format."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset, force_full_init
from mmengine.registry import DATASETS

from insulator_inspect.structures.roles import find_labels_with_role, normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.parallel import map_with_progress

from .annotations.coco_ids import assign_categories, assign_image_ids, find_main_file, map_frames_by_image_id
from .annotations.structures import BoxAnnotation, ReadPolicy
from .cache import IMAGE_CACHE
from .mixing import DatasetOptions, read_datasets
from .pyramid import BlockImage
from .tile import Tile

MAX_UNCOMPRESSED_PIXELS = 1280**2  # with a detail scale, a larger image is cached as JPEG blocks


def _convert_boxes(boxes: Sequence[BoxAnnotation], classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 4) xyxy and (N,) labels of the boxes whose class is in ``classes``."""
    known = [box for box in boxes if box.label in classes]
    xyxy = np.array([box.xyxy for box in known], np.float32).reshape(-1, 4)
    return xyxy, np.array([classes.index(box.label) for box in known], np.int64)


@DATASETS.register_module()
class InsulatorDataset(BaseDataset):
    """One split of ``data_root``. Boxes get their label by name, from ``metainfo['classes']``.

    Args:
        data_root: A dataset directory, its data.yaml, a zip, or a split directory.
        split: The name of a split, or ``all``.
        yolo_names: Names of YOLO's class ids.
        rename: New class names, by old name.
        image_size: The long side at which whole frames are tested, to which ``load_tile`` scales them.
        max_zoom: Images are cached at up to this multiple of ``image_size * detail_scale``.
        unlabeled_classes: Classes that this dataset does not annotate. They are ignored regions in every image.
        policy: How ambiguous annotations are read.
        default_split: The split of all images, if the dataset has no splits.
        extra_datasets: Further datasets whose ``split`` is appended.
        detail_scale: The magnification at which ``SampleTiles`` shows defects. The train command derives it.
        max_detail_scale: An upper limit for ``detail_scale``. With 1, training is at the scale of whole frames.
        **kwargs: Arguments of ``BaseDataset``.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        yolo_names: Sequence[str] = (),
        rename: Mapping[str, str] | None = None,
        image_size: int = 640,
        max_zoom: float = 1.0,
        unlabeled_classes: Sequence[str] = (),
        policy: ReadPolicy | None = None,
        default_split: str | None = None,
        extra_datasets: Sequence[DatasetOptions] = (),
        detail_scale: float = 1.0,
        max_detail_scale: float = math.inf,
        **kwargs: Any,
    ) -> None:
        self.split, self.image_size, self.max_zoom = split, image_size, max_zoom
        self.detail_scale = min(detail_scale, max_detail_scale)
        options = DatasetOptions(
            data_root=data_root,
            yolo_names=list(yolo_names),
            rename=dict(rename or {}),
            policy=policy or {},
            unlabeled_classes=[normalize_class_name(name) for name in unlabeled_classes],
            default_split=default_split,
        )
        self._dataset_options = [options, *extra_datasets]
        super().__init__(data_root=data_root, serialize_data=False, **kwargs)

    def load_data_list(self) -> list[dict]:
        """Return one entry per image, with boxes as arrays in pixels of the upright image."""
        annotations = read_datasets(self._dataset_options)
        annotations.check_valid()
        records = annotations.get_split(self.split)
        classes = [normalize_class_name(name) for name in self._metainfo.setdefault("classes", annotations.classes)]
        if not {box.label for record in records for box in record.boxes} <= set(classes):
            raise InputError(
                f"{self.data_root}: has the classes {annotations.classes}, but the model has {classes}; "
                "--rename OLD=NEW maps one name to another"
            )
        if unknown := [name for name in self._dataset_options[0]["unlabeled_classes"] if name not in classes]:
            raise InputError(f"{self.data_root}: unlabeled_classes has {unknown}, but the model has {classes}")
        coco_entries = [record.coco_entries for record in records]
        if self.test_mode:  # only metrics need them, and concatenated training sets must have equal metainfo
            self._metainfo["categories"] = assign_categories(classes, find_main_file(coco_entries))
            self._metainfo["frames"] = map_frames_by_image_id(coco_entries)
        data_list = []
        for record, img_id in zip(records, assign_image_ids(coco_entries, first_id=0), strict=True):
            info: dict[str, Any] = dict(img_id=img_id, img_path=str(record.path))
            info["width"], info["height"] = record.size_wh
            info["xyxy"], info["labels"] = _convert_boxes(record.boxes, classes)
            info["crowd_xyxy"], info["crowd_labels"] = _convert_boxes(record.crowds, classes)
            info["negative_xyxy"], info["negative_labels"] = _convert_boxes(record.hard_negatives, classes)
            info["discs"] = record.discs
            data_list.append(info)
        return data_list

    def filter_data(self) -> list[dict]:
        """Apply ``filter_empty_gt`` and ``min_size`` of ``filter_cfg``, as MMDetection's datasets do."""
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        min_box_count = 1 if self.filter_cfg.get("filter_empty_gt") else 0
        min_size = self.filter_cfg.get("min_size", 0)
        return [
            info
            for info in self.data_list
            if len(info["labels"]) >= min_box_count and min(info["width"], info["height"]) >= min_size
        ]

    @force_full_init
    def get_data_info(self, idx: int) -> dict:
        """Return a copy of an image's entry, with the ``instances`` that ``LoadAnnotations`` reads."""
        info = self.data_list[idx]
        instances = [
            dict(bbox=xyxy, bbox_label=label, ignore_flag=ignore_flag)
            for prefix, ignore_flag in (("", 0), ("crowd_", 1))
            for xyxy, label in zip(info[f"{prefix}xyxy"].tolist(), info[f"{prefix}labels"].tolist(), strict=True)
        ]
        arrays = {key: value.copy() for key, value in info.items() if isinstance(value, np.ndarray)}
        return {**info, **arrays, "instances": instances, "sample_idx": idx % len(self.data_list)}

    @force_full_init
    def get_cat_ids(self, idx: int) -> list[int]:
        """Return the labels of an image's boxes, for ``ClassBalancedDataset``."""
        return self.data_list[idx]["labels"].tolist()

    @cached_property
    def boxes_by_class(self) -> dict[int, list[tuple[int, int]]]:
        """(image index, box index) pairs, for each label that has any."""
        by_class = defaultdict(list)
        for image_index, info in enumerate(self.data_list):
            for box_index, label in enumerate(info["labels"].tolist()):
                by_class[label].append((image_index, box_index))
        return dict(by_class)

    @cached_property
    def negative_fraction(self) -> float:
        """The fraction of images that have no box."""
        return float(np.mean([not len(info["labels"]) for info in self.data_list]))

    @cached_property
    def hard_negatives(self) -> list[tuple[int, int]]:
        """(image index, box index) pairs of the false detections that a reviewer dismissed."""
        counts = (len(info["negative_labels"]) for info in self.data_list)
        return [(image_index, box_index) for image_index, count in enumerate(counts) for box_index in range(count)]

    def get_labels_with_role(self, role: str) -> list[int]:
        """Return the class indices whose role in ``metainfo['roles']`` is ``role``."""
        return find_labels_with_role(self._metainfo["classes"], self._metainfo.get("roles", {}), role)

    @property
    def classes(self) -> list[str]:
        """Class names, in label order."""
        return self._metainfo["classes"]

    def _read_pyramid(self, image_index: int) -> Sequence[np.ndarray | BlockImage]:
        info = self.data_list[image_index]
        full_long_side = max(info["width"], info["height"])
        long_side = min(math.ceil(self.image_size * self.detail_scale * self.max_zoom), full_long_side)
        pixel_count = info["width"] * info["height"] * (long_side / full_long_side) ** 2
        if self.detail_scale > 1 and pixel_count > MAX_UNCOMPRESSED_PIXELS:
            return IMAGE_CACHE.read_compressed_pyramid(info["img_path"], long_side)
        return IMAGE_CACHE.read_pyramid(info["img_path"], long_side)

    def verify_images(self) -> None:
        """Decode every image into the cache, so that a damaged one is found before training starts."""
        map_with_progress(lambda index: len(self._read_pyramid(index)), range(len(self)), "Reading images")

    def preload_images(self) -> None:
        """Fill the image cache, so that forked loader workers share it."""
        if self.detail_scale > 1 or not IMAGE_CACHE.is_full:
            self.verify_images()

    def load_tile(self, image_index: int, center_box: int | None = None) -> Tile:
        """Return an image and its boxes, scaled so that its long side is ``image_size``."""
        info, pyramid = self.data_list[image_index], self._read_pyramid(image_index)
        size_wh, source_wh = np.array([info["width"], info["height"]]), np.array(pyramid[0].shape[1::-1])
        xyxy = np.concatenate([info["xyxy"], info["crowd_xyxy"]])
        labels = np.concatenate([info["labels"], info["crowd_labels"]])
        ignored = np.arange(len(labels)) >= len(info["labels"])
        scale = self.image_size / size_wh.max()
        matrix = np.diag([*(size_wh * scale / source_wh), 1])
        discs = info["discs"] and info["discs"].transform(np.diag([*(source_wh / size_wh), 1]))
        return Tile(pyramid, size_wh * scale, xyxy * scale, labels, ignored, center_box, matrix, discs)

    def load_hard_negative_tile(self, image_index: int, box_index: int) -> Tile:
        """Return ``load_tile``, centered on one of ``hard_negatives``."""
        info, tile = self.data_list[image_index], self.load_tile(image_index)
        center_xy = info["negative_xyxy"][box_index].reshape(2, 2).mean(0) * tile.size_wh[0] / info["width"]
        return tile.center_on_point(center_xy, info["negative_labels"][box_index])

    def prepare_data(self, idx: int) -> Any:
        """Run the pipeline. Transforms that mix images read ``results['dataset']``, as MMYOLO's do."""
        results = self.pipeline({**self.get_data_info(idx), "dataset": self})
        if isinstance(results, dict):
            results.pop("dataset", None)  # MultiImageMixDataset deep-copies the results
        return results

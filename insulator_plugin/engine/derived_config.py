"""Everything that follows from the data is derived here, for every detector, and recorded in ``cfg.fitted``."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import Registry
from mmyolo.datasets.transforms import LoadAnnotations
from mmyolo.registry import MODELS, TRANSFORMS

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.letterbox import STRIDE

from ..datasets.anchors import fit_anchors
from ..datasets.annotations.coco_ids import Category
from ..datasets.annotations.structures import ImageAnnotation, ReadPolicy
from ..datasets.detail_scale import compute_detail_scale
from ..datasets.enclosure import EnclosedFractions
from ..datasets.mixing import DatasetOptions
from ..datasets.transforms.tiles import SampleTiles
from ..models.dense_heads.static_yolov5 import StaticYOLOv5Head
from ..models.dense_heads.static_yolov8 import StaticYOLOv8Head
from ..models.dense_heads.stored_anchors import StoredAnchorsHead
from .loss_weights import compute_loss_weights, replace_default_weights

DATALOADER_KEYS = ("train_dataloader", "val_dataloader", "test_dataloader")


@dataclass
class DerivedConfig:
    """Plain values, stored in config.py and in every checkpoint. A checkpoint has only the last part of each path.

    ``data_root``, ``yolo_names``, ``rename``, ``policy`` and ``unlabeled_classes`` describe the first dataset.
    """

    name: str
    source: str  # the first --data
    data_root: str  # what is read: the source, or the split that was made for it
    classes: list[str]
    image_size: int
    roles: dict[str, str | None] = field(default_factory=dict)
    yolo_names: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)
    anchors: list | None = None
    pretrained: bool = False
    images_sha256: str = ""  # of every dataset's train and val; see fingerprint.py. Runs of 0.1.0 have neither hash
    annotations_sha256: str = ""
    # The default is how 0.1.0, which stored no policy, read ambiguous annotations.
    policy: ReadPolicy = field(default_factory=lambda: ReadPolicy(unlabeled="negative", size_mismatch="keep"))
    unlabeled_classes: list[str] = field(default_factory=list)
    extra_datasets: list[DatasetOptions] = field(default_factory=list)  # each further --data
    dataset_weights: list[float] | None = None
    all_labeled: bool = False
    detail_scale: float = 1.0  # for inspection: the largest of dataset_detail_scales, or the starting model's
    dataset_detail_scales: list[float] = field(default_factory=lambda: [1.0])
    box_sizes: dict[str, float] = field(default_factory=dict)  # each class's median diagonal at image_size
    enclosed_fractions: EnclosedFractions = field(default_factory=dict)  # see enclosure.py; empty in older runs
    multi_label_classes: list[str] = field(default_factory=list)  # see enclosure.py
    loss_weights: dict[str, float] = field(default_factory=dict)  # those that followed from loss_gains
    categories: dict[str, Category] = field(default_factory=dict)  # of each class that a COCO file of train has
    teacher_sha256: str = ""  # of the teacher's weights file when the run was started
    seen_datasets: list[str] | None = None  # see lineage.py. None if an earlier release stored the run
    has_discs: bool = False  # whether a DiscYOLOv8Head keeps its disc branch
    retained_outputs: list[str] = field(default_factory=list)  # of "boxes" and "discs"; see RetentionHook
    has_small_val: bool = False  # whether val is too small to choose a checkpoint or to give a score
    rare_val_classes: list[str] = field(default_factory=list)  # those for which val cannot choose a threshold
    overrides: list[str] = field(default_factory=list)  # KEY=VALUE, as the run was started; empty in a checkpoint

    @property
    def datasets(self) -> list[DatasetOptions]:
        """The options with which each dataset is read, in the order of ``--data``."""
        first = DatasetOptions(
            data_root=self.data_root,
            yolo_names=self.yolo_names,
            rename=self.rename,
            policy=self.policy,
            unlabeled_classes=self.unlabeled_classes,
        )
        return [first, *(options.copy() for options in self.extra_datasets)]

    @property
    def multi_labels(self) -> list[int]:
        """The indices of ``multi_label_classes``."""
        return [self.classes.index(name) for name in self.multi_label_classes]

    @property
    def max_detail_scale(self) -> float:
        """The largest magnification in training. With retained boxes, ``detail_scale`` is the starting model's."""
        return max(self.detail_scale, *self.dataset_detail_scales)

    @property
    def data_paths(self) -> list[str]:
        """``source``, ``data_root``, and the ``data_root`` of each extra dataset."""
        return [self.source, *(options["data_root"] for options in self.datasets)]

    def with_data_paths(self, paths: Sequence[str]) -> DerivedConfig:
        """Return a copy with other ``data_paths``."""
        source, data_root, *extra_roots = paths
        extra_datasets: list[DatasetOptions] = [
            {**options, "data_root": root} for options, root in zip(self.extra_datasets, extra_roots, strict=True)
        ]
        return replace(self, source=source, data_root=data_root, extra_datasets=extra_datasets)


def format_override(key: str, value: Any) -> str:
    """Return the entry of ``DerivedConfig.overrides`` for one option."""
    return f"{key}={value!r}"


def remove_local_paths(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a ``DerivedConfig`` with only the last part of each path, and no ``overrides``."""
    derived_config = replace(DerivedConfig(**stored), overrides=[])  # their values may be paths
    return asdict(derived_config.with_data_paths([Path(path).name for path in derived_config.data_paths]))


def iterate_nested_dicts(node: Any) -> Iterator[dict]:
    """Yield ``node`` and every dict inside it."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from iterate_nested_dicts(child)


def _find_components(config: Any, registry: Registry, base_class: type | tuple[type, ...]) -> list[dict]:
    """Return the dicts inside ``config`` whose ``type`` is a subclass of ``base_class``."""
    nodes = [node for node in iterate_nested_dicts(config) if isinstance(node.get("type"), str)]
    classes = [registry.get(node["type"]) for node in nodes]
    return [
        node for node, cls in zip(nodes, classes, strict=True) if isinstance(cls, type) and issubclass(cls, base_class)
    ]


def find_gain_scaled_heads(cfg: Config) -> list[dict]:
    """Return the configs of the heads whose loss weights are derived from ``cfg.loss_gains``."""
    return _find_components(cfg.model, MODELS, StoredAnchorsHead)


def _list_dataset_nodes(config: Any) -> list[dict]:
    return [node for node in iterate_nested_dicts(config) if node.get("type") == "InsulatorDataset"]


def group_datasets_by_root(dataloader: dict) -> dict[str, list[dict]]:
    """Return the configs of every ``InsulatorDataset`` inside any wrappers, by ``data_root`` in order of appearance."""
    nodes_by_root = defaultdict(list)
    for node in _list_dataset_nodes(dataloader):
        nodes_by_root[node["data_root"]].append(node)
    return dict(nodes_by_root)


def _replicate_train_dataset(dataloader: Any, dataset_count: int) -> list[list[dict]]:
    """Give ``dataloader`` one dataset config for each ``--data``, and return the ``InsulatorDataset`` nodes of each."""
    groups = list(group_datasets_by_root(dataloader).values())
    if len(groups) in (0, dataset_count):
        return groups
    template = dataloader.dataset if len(groups) == 1 else dataloader.dataset.get("datasets", groups[0])[0]
    if dataset_count == 1:
        dataloader.dataset = template
        return [_list_dataset_nodes(dataloader)]
    dataloader.dataset = dict(type="ConcatDataset", datasets=[copy.deepcopy(template) for _ in range(dataset_count)])
    return [_list_dataset_nodes(child) for child in dataloader.dataset.datasets]


def derive_detail_scales(
    cfg: Config, records: Sequence[ImageAnnotation], roles: Mapping[str, str | None]
) -> list[float]:
    """Return each dataset's detail scale, from the training ``records`` of all. It is 1 without ``SampleTiles``."""
    scales = []
    for index, nodes in enumerate(group_datasets_by_root(cfg.train_dataloader).values()):
        limit = min(node.get("max_detail_scale", math.inf) for node in nodes)
        if limit < 1:
            raise InputError(f"max_detail_scale must be at least 1, got {limit}")
        own_records = [record for record in records if record.dataset_index == index]
        scale = min(compute_detail_scale(own_records, roles, cfg.image_size), float(limit))
        scales.append(scale if _find_components(nodes, TRANSFORMS, SampleTiles) else 1.0)
    return scales


def derive_anchors(cfg: Config, records: Sequence[ImageAnnotation], derived_config: DerivedConfig) -> list | None:
    """Fit YOLO anchors to the boxes of ``records`` at the scales of training. Other heads keep theirs, and get None."""
    generators = [node for node in iterate_nested_dicts(cfg.model) if "base_sizes" in node]
    if not generators:
        return None
    weights, image_counts = derived_config.dataset_weights, np.bincount([record.dataset_index for record in records])
    sizes_wh, box_weights = [], []
    for record in records:
        detail_scale = derived_config.dataset_detail_scales[record.dataset_index]
        for box in record.boxes:
            xyxy = np.divide(box.xyxy, max(record.size_wh))
            scales = (
                sorted({1.0, detail_scale}) if derived_config.roles.get(box.label) == "insulator" else [detail_scale]
            )
            sizes_wh += [((xyxy[2:] - xyxy[:2]) * scale).clip(max=1) * cfg.image_size for scale in scales]
            if weights:
                box_weights += [weights[record.dataset_index] / image_counts[record.dataset_index]] * len(scales)
    probabilities = np.divide(box_weights, sum(box_weights)) if weights else None
    zooms = [node["zoom_range"] for node in iterate_nested_dicts(cfg.train_dataloader) if "zoom_range" in node]
    zoom_range = (np.min(zooms), np.max(zooms)) if zooms else (1, 1)
    strides, anchors_per_level = generators[0]["strides"], len(generators[0]["base_sizes"][0])
    anchors = fit_anchors(np.array(sizes_wh), zoom_range, len(strides), anchors_per_level, probabilities)
    return anchors if strides[0] < strides[-1] else anchors[::-1]


def check_image_size(cfg: Config) -> None:
    """Raise ``InputError`` if the model cannot take ``cfg.image_size``."""
    size = cfg.image_size
    fixed_sizes = [node["input_size"] for node in iterate_nested_dicts(cfg.model) if "input_size" in node]
    if fixed_sizes and size != fixed_sizes[0]:
        raise InputError(f"image size {size}: this model works only at {fixed_sizes[0]}")
    if not fixed_sizes and (not isinstance(size, int) or not 64 <= size <= 4096 or size % STRIDE):
        raise InputError(f"image size {size}: expected a multiple of {STRIDE} from 64 to 4096")


def find_ignored_region_conflict(cfg: Config) -> str | None:
    """Return the name of a component of ``cfg`` that would train ignored regions as background, if there is one."""
    if not _find_components(cfg.model, MODELS, (StaticYOLOv5Head, StaticYOLOv8Head)):
        return cfg.model.get("bbox_head", cfg.model)["type"]
    if _find_components(cfg.train_dataloader, TRANSFORMS, LoadAnnotations):
        return "MMYOLO's LoadAnnotations"
    return None


def apply_data_location(cfg: Config, derived_config: DerivedConfig) -> None:
    """Store ``derived_config`` in ``cfg``, and point every dataloader at its datasets."""
    cfg.fitted = asdict(derived_config)
    datasets = derived_config.datasets
    for nodes, options in zip(_replicate_train_dataset(cfg.train_dataloader, len(datasets)), datasets, strict=False):
        for node in nodes:
            node.update({"default_split": None, **options})
    for node in _list_dataset_nodes([cfg.val_dataloader, cfg.test_dataloader]):
        node.update(datasets[0], extra_datasets=datasets[1:])


def apply_derived_config(cfg: Config, derived_config: DerivedConfig) -> None:
    """Write ``derived_config`` into every part of ``cfg`` that depends on it."""
    apply_data_location(cfg, derived_config)
    cfg.image_size = derived_config.image_size
    for node in iterate_nested_dicts(cfg.model):
        if "num_classes" in node:
            node["num_classes"] = len(derived_config.classes)
        if "has_discs" in node:
            node["has_discs"] = derived_config.has_discs
        if "base_sizes" in node and derived_config.anchors:
            node["base_sizes"] = [[tuple(size) for size in level] for level in derived_config.anchors]
    for head in find_gain_scaled_heads(cfg):
        weights = compute_loss_weights(head, cfg.loss_gains, len(derived_config.classes))
        cfg.fitted.loss_weights = replace_default_weights(head, weights)
    dataloaders = [cfg[name] for name in DATALOADER_KEYS]
    for node in iterate_nested_dicts(dataloaders):
        if "image_size" in node:
            node["image_size"] = derived_config.image_size
    for node in _list_dataset_nodes(dataloaders):
        node.update(metainfo=dict(classes=derived_config.classes, roles=derived_config.roles))
        if derived_config.multi_labels:
            node["metainfo"]["multi_labels"] = derived_config.multi_labels
    groups = group_datasets_by_root(cfg.train_dataloader).values()
    for nodes, detail_scale in zip(groups, derived_config.dataset_detail_scales, strict=False):
        for node in nodes:
            node.update(image_size=derived_config.image_size, detail_scale=detail_scale)
    if derived_config.dataset_weights:
        cfg.train_dataloader.sampler.weights = derived_config.dataset_weights

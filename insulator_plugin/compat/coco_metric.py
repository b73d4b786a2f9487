"""MMDetection's ``CocoMetric`` on a dataset whose classes are matched by name.

With an ``ann_file``, it takes label i to be the file's i-th category, and compares class names case-sensitively. So it
is given the dataset's ground truth instead, and the files that it writes get the dataset's category IDs afterwards.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.evaluator import Evaluator


def add_instances(data_sample: dict) -> dict:
    """Return a copy with the ground truth in the form that ``CocoMetric`` reads when it has no ``ann_file``."""
    instances = []
    for ignore_flag, key in enumerate(("gt_instances", "ignored_instances")):
        if "bboxes" in (boxes := data_sample.get(key, {})):
            pairs = zip(boxes["bboxes"].tolist(), boxes["labels"].tolist(), strict=True)
            instances += [dict(bbox=bbox, bbox_label=label, ignore_flag=ignore_flag) for bbox, label in pairs]
    return {**data_sample, "instances": instances}


def _map_to_frame(data_sample: dict, frame: Any) -> dict:
    """Return a copy with its boxes and its size in a ``DeclaredFrame``, or ``data_sample`` if ``frame`` is None."""
    if frame is None:
        return data_sample
    mapped = {**data_sample, "ori_shape": tuple(map(round, frame.size_wh[::-1]))}
    for key in ("pred_instances", "gt_instances", "ignored_instances"):
        if (xyxy := data_sample.get(key, {}).get("bboxes")) is not None:
            mapped[key] = {**data_sample[key], "bboxes": xyxy.new_tensor(frame.map_from_image(xyxy.cpu().numpy()))}
    return mapped


def _replace_category_ids(path: Path, category_ids: Sequence[Any]) -> None:
    content = json.loads(path.read_bytes())
    for annotation in content if isinstance(content, list) else content.get("annotations", ()):
        annotation["category_id"] = category_ids[annotation["category_id"]]
    for category in () if isinstance(content, list) else content["categories"]:
        category["id"] = category_ids[category["id"]]
    path.write_text(json.dumps(content))


class CocoMetricAdapter:
    """Takes the place of ``metric`` in an ``Evaluator``.

    ``dataset_meta`` has each class's category in ``categories``, and each ``DeclaredFrame`` by image ID in ``frames``.
    """

    def __init__(self, metric: Any) -> None:
        self.metric, self.dataset_meta = metric, metric.dataset_meta

    @property
    def _has_categories(self) -> bool:
        """False for a stock dataset, whose labels follow its ``ann_file``."""
        return "categories" in (self.dataset_meta or {})

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Store the ground truth and the detections of one batch."""
        if self._has_categories:
            frames = self.dataset_meta["frames"]
            data_samples = [_map_to_frame(sample, frames.get(sample["img_id"])) for sample in data_samples]
            self.metric._coco_api, data_samples = None, list(map(add_instances, data_samples))
        self.metric.process(data_batch, data_samples)

    def evaluate(self, size: int) -> dict:
        """Compute the metrics over all ranks, and write the files of ``outfile_prefix``."""
        if not self._has_categories:
            self.metric.dataset_meta = self.dataset_meta
            return self.metric.evaluate(size)
        categories = self.dataset_meta["categories"]
        self.metric.dataset_meta = {**self.dataset_meta, "classes": [category["name"] for category in categories]}
        metrics = self.metric.evaluate(size)
        if self.metric.outfile_prefix and is_main_process():
            for kind in ("bbox", "gt"):
                _replace_category_ids(Path(f"{self.metric.outfile_prefix}.{kind}.json"), [c["id"] for c in categories])
        return metrics


def adapt_coco_metrics(evaluator: Evaluator) -> Evaluator:
    """Replace each ``CocoMetric`` of ``evaluator`` by its adapter, and return ``evaluator``."""
    from mmdet.evaluation import CocoMetric

    evaluator.metrics = [CocoMetricAdapter(m) if isinstance(m, CocoMetric) else m for m in evaluator.metrics]
    return evaluator

"""A config's ``test_evaluator``, fed with the ground truth of the split that is tested."""

import logging
from numbers import Real
from typing import Any

from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.registry import EVALUATOR

from insulator_inspect.utils.errors import InputError

from ..engine.derived_config import iterate_nested_dicts

logger = logging.getLogger(__name__)


def _list_instances(data_sample: dict) -> list[dict[str, Any]]:
    """Return the ground truth in the form that ``CocoMetric`` reads when it has no ``ann_file``."""
    instances = []
    for ignore_flag, key in enumerate(("gt_instances", "ignored_instances")):
        if "bboxes" in (boxes := data_sample.get(key, {})):
            pairs = zip(boxes["bboxes"].tolist(), boxes["labels"].tolist(), strict=True)
            instances += [dict(bbox=bbox, bbox_label=label, ignore_flag=ignore_flag) for bbox, label in pairs]
    return instances


class ConfigEvaluator:
    """Runs the metrics of ``cfg.test_evaluator``. In a distributed test, every rank must call both methods."""

    def __init__(self, cfg: Config, classes: list[str]) -> None:
        evaluator_cfg = cfg.to_dict()["test_evaluator"]
        for node in iterate_nested_dicts(evaluator_cfg):
            if ann_file := node.pop("ann_file", None):  # its image and category IDs are not those of the dataset
                logger.warning(f"test_evaluator uses the ground truth of --data and --split, not ann_file={ann_file}.")
        try:
            if isinstance(evaluator_cfg, dict) and "metrics" in evaluator_cfg:
                self._evaluator = EVALUATOR.build({"type": "Evaluator", **evaluator_cfg})
            else:
                self._evaluator = Evaluator(evaluator_cfg)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{cfg.filename}: test_evaluator cannot be built ({error})") from error
        self._evaluator.dataset_meta = dict(classes=classes)

    def process_sample(self, data_sample: dict, data_batch: dict) -> None:
        """Pass on the result of ``DetDataSample.to_dict`` for one image."""
        self._evaluator.process([{**data_sample, "instances": _list_instances(data_sample)}], data_batch)

    def compute_metrics(self, image_count: int) -> dict[str, float | str]:
        """Return the metrics over all ranks, as values that JSON can store."""
        metrics = self._evaluator.evaluate(image_count)
        return {key: float(value) if isinstance(value, Real) else str(value) for key, value in metrics.items()}


def build_config_evaluator(cfg: Config, classes: list[str]) -> ConfigEvaluator | None:
    """Return None if the config has only the default metric, which ``insulator test`` always reports."""
    if cfg.get("test_evaluator") in (None, dict(type="InsulatorMetric")):
        return None
    return ConfigEvaluator(cfg, classes)

"""A config's ``test_evaluator``, fed with the ground truth of the split that is tested."""

import logging
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.registry import EVALUATOR

from insulator_inspect.utils.errors import InputError

from ..compat.coco_metric import adapt_coco_metrics, add_instances
from ..datasets.annotations.coco_ids import assign_categories, map_frames_by_image_id, rank_coco_files
from ..datasets.annotations.structures import ImageAnnotation
from ..engine.derived_config import iterate_nested_dicts

logger = logging.getLogger(__name__)


class ConfigEvaluator:
    """Runs the metrics of ``cfg.test_evaluator``. In a distributed test, every rank must call both methods."""

    def __init__(self, cfg: Config, classes: list[str], records: Sequence[ImageAnnotation]) -> None:
        coco_entries = [record.coco_entries for record in records]
        coco_files, frames = rank_coco_files(coco_entries), map_frames_by_image_id(coco_entries)
        evaluator_cfg = cfg.to_dict()["test_evaluator"]
        for node in iterate_nested_dicts(evaluator_cfg):
            ann_file = node.pop("ann_file", None)
            if ann_file and Path(ann_file).resolve() not in [file.path for file in coco_files]:
                logger.warning(f"test_evaluator uses the ground truth of --data and --split, not ann_file={ann_file}.")
        try:
            if isinstance(evaluator_cfg, dict) and "metrics" in evaluator_cfg:
                self._evaluator = EVALUATOR.build({"type": "Evaluator", **evaluator_cfg})
            else:
                self._evaluator = Evaluator(evaluator_cfg)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{cfg.filename}: test_evaluator cannot be built ({error})") from error
        categories = assign_categories(classes, coco_files[0] if coco_files else None)
        adapt_coco_metrics(self._evaluator).dataset_meta = dict(classes=classes, categories=categories, frames=frames)

    def process_sample(self, data_sample: dict, data_batch: dict) -> None:
        """Pass on the result of ``DetDataSample.to_dict`` for one image."""
        self._evaluator.process([add_instances(data_sample)], data_batch)

    def compute_metrics(self, image_count: int) -> dict[str, float | str]:
        """Return the metrics over all ranks, as values that JSON can store."""
        metrics = self._evaluator.evaluate(image_count)
        return {key: float(value) if isinstance(value, Real) else str(value) for key, value in metrics.items()}


def build_config_evaluator(
    cfg: Config, classes: list[str], records: Sequence[ImageAnnotation]
) -> ConfigEvaluator | None:
    """Return None if the config has only the default metric, which ``insulator test`` always reports."""
    if cfg.get("test_evaluator") in (None, dict(type="InsulatorMetric")):
        return None
    return ConfigEvaluator(cfg, classes, records)

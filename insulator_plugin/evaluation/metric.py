"""The MMEngine metric of the shipped configs."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from .matching import EvaluationSample, choose_thresholds, summarize_metrics


def convert_data_sample(sample: dict, multi_labels: Sequence[int] = ()) -> EvaluationSample:
    """Convert the result of ``DetDataSample.to_dict``."""
    gt, predicted = sample["gt_instances"], sample["pred_instances"]
    columns = [gt["bboxes"], gt["labels"], predicted["bboxes"], predicted["labels"], predicted["scores"]]
    if "bboxes" in (crowds := sample.get("ignored_instances", {})):
        columns += [crowds["bboxes"], crowds["labels"]]
    arrays = (column.cpu().numpy() for column in columns)
    return EvaluationSample(sample["img_path"], *arrays)._replace(multi_labels=multi_labels)


@METRICS.register_module()
class InsulatorMetric(BaseMetric):
    """mAP50, mAP50-95 and each class's AP50, in percent. They are 0 when there are no detections.

    Args:
        choose_thresholds: Also report each class's best-F1 threshold, and the precision, recall and F1 at those
            thresholds. Use it only on val.
    """

    default_prefix = ""

    def __init__(self, choose_thresholds: bool = False) -> None:
        super().__init__(prefix="")
        self.choose_thresholds = choose_thresholds

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Store the ground truth and the detections of one batch."""
        multi_labels = self.dataset_meta.get("multi_labels", ())
        self.results += [tuple(convert_data_sample(sample, multi_labels)) for sample in data_samples]

    def compute_metrics(self, results: list) -> dict[str, float]:
        """Compute the metrics from what ``process`` stored on all ranks."""
        classes, samples = self.dataset_meta["classes"], [EvaluationSample(*result) for result in results]
        thresholds = choose_thresholds(samples, len(classes))
        summary = summarize_metrics(samples, classes, thresholds)
        metrics = {"mAP50": summary["mAP50"], "mAP50-95": summary["mAP50-95"]}
        metrics |= {f"AP50/{name}": row["AP50"] for name, row in summary["classes"].items() if row["AP50"] is not None}
        if self.choose_thresholds:
            metrics.update(precision=summary["precision"], recall=summary["recall"], F1=summary["F1"])
            metrics |= {f"threshold/{name}": value for name, value in zip(classes, thresholds, strict=True)}
        return metrics

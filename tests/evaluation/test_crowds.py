"""Crowd regions reach the metric from the annotation file, for checkpoints, in validation and for exported models."""

import json

import numpy as np
import pytest
from helpers import run_insulator, write_files, write_image
from mmengine.registry import DATASETS
from mmengine.structures import InstanceData
from torch import tensor

from insulator_inspect.structures.detections import Detections
from insulator_plugin.apis import load_config
from insulator_plugin.evaluation.metric import InsulatorMetric


def write_coco_dataset(root, annotations):
    """Each annotation is (class name, xywh, iscrowd)."""
    names = sorted({name for name, _, _ in annotations})
    content = dict(
        images=[dict(id=1, file_name="a.jpg")],
        categories=[dict(id=index, name=name) for index, name in enumerate(names)],
        annotations=[dict(image_id=1, category_id=names.index(n), bbox=b, iscrowd=c) for n, b, c in annotations],
    )
    write_image(root / "val/a.jpg")
    return write_files(root, {"instances_val.json": content})


def test_validation_pipeline_passes_crowds_to_metric(tmp_path, stored_files):
    cfg = load_config("run/config.py")
    annotations = [("insulator", [0, 0, 20, 20], 0), ("insulator", [100, 0, 100, 100], 1), ("nest", [0, 0, 9, 9], 1)]
    data_root = write_coco_dataset(tmp_path / "data", annotations)
    dataset = DATASETS.build({**cfg.val_dataloader.dataset, "data_root": str(data_root)})
    sample, label = dataset[0]["data_samples"], dataset.metainfo["classes"].index("insulator")
    assert sample.gt_instances.bboxes.tolist() == [[0, 0, 20, 20]]
    sample.pred_instances = InstanceData(
        bboxes=tensor([[120.0, 10, 140, 30], [0, 0, 20, 20]]), labels=tensor([label] * 2), scores=tensor([0.9, 0.8])
    )
    metric = InsulatorMetric(choose_thresholds=True)
    metric.dataset_meta = dataset.metainfo
    metric.process(None, [sample.to_dict()])
    scores = metric.evaluate(1)
    assert (scores["mAP50"], scores["precision"]) == (100, 100)


@pytest.mark.parametrize(("crowd_count", "expected_map"), [(0, 50), (1, 100)])
def test_exported_model_ignores_detections_in_crowds(tmp_path, monkeypatch, crowd_count, expected_map):
    def build_predictor(detector, mode, min_score):
        xyxy, labels = np.array([[120.0, 10, 140, 30], [0, 0, 20, 20]]), [detector.info.classes.index("broken")] * 2
        return lambda paths: [Detections(xyxy, np.array([0.999, 0.998]), np.array(labels)) for _ in paths]

    monkeypatch.setattr("insulator_plugin.apis.evaluate_onnx.build_onnx_predictor", build_predictor)
    annotations = [("broken", [0, 0, 20, 20], 0)] + [("broken", [100, 0, 100, 100], 1)] * crowd_count
    data_root = write_coco_dataset(tmp_path / "data", annotations)
    assert run_insulator("test", "bundled", "--data", data_root, "--split", "val", "--work-dir", "scores") == 0
    scores = json.loads((tmp_path / "scores/metrics.json").read_text())["modes"]["fast"]
    assert scores["mAP50-95"] == pytest.approx(expected_map)
    assert scores["false boxes in 100 photos"] == 100 * (1 - crowd_count)

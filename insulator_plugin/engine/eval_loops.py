"""Validation and test loops that run the network on one image at a time.

In a batch, an image is padded to the shape of the others, and its boxes would then depend on the batch size.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.models.detectors import DetectionTransformer
from mmdet.structures import DetDataSample
from mmengine.dist import all_reduce
from mmengine.registry import LOOPS
from mmengine.runner import TestLoop, ValLoop
from mmengine.structures import InstanceData

from .model_wrappers import unwrap_model
from .multiscale import build_multiscale_predictor


def _split_batch(data_batch: dict) -> list[dict]:
    return [{key: [values[i]] for key, values in data_batch.items()} for i in range(len(data_batch["inputs"]))]


def _scale_to_input(sample: DetDataSample) -> DetDataSample:
    instances = sample.gt_instances
    xyxy = instances.bboxes * instances.bboxes.new_tensor(sample.scale_factor * 2)
    scaled = InstanceData(bboxes=xyxy, labels=instances.labels)
    return DetDataSample(metainfo=sample.metainfo, gt_instances=scaled)


@contextmanager
def _reuse_features(model: Any, inputs: torch.Tensor) -> Iterator[None]:
    """Extract the features once. A detector's ``loss`` and ``predict`` each call ``extract_feat``."""
    features = model.extract_feat(inputs)
    model.extract_feat = lambda _: features
    try:
        yield
    finally:
        del model.extract_feat


def _compute_loss(model: Any, inputs: torch.Tensor, samples: list[DetDataSample]) -> torch.Tensor:
    head_module = getattr(getattr(model, "bbox_head", None), "head_module", None)
    # DINO, and the heads of YOLOv6 and YOLOv8, return what their losses need only while their own flag is set.
    # Their layers stay in eval mode.
    module, was_training = model if isinstance(model, DetectionTransformer) else head_module, model.training
    if module is not None:
        module.training = True
    try:
        return model.parse_losses(model.loss(inputs, [_scale_to_input(sample) for sample in samples]))[0]
    finally:
        if module is not None:
            module.training = was_training


def predict_with_loss(model: Any, image_batch: dict) -> tuple[list[DetDataSample], torch.Tensor]:
    """Return the predictions and the loss of any MMDetection detector, from one pass through its backbone and neck."""
    data = model.data_preprocessor(image_batch, False)
    inputs, samples = data["inputs"], data["data_samples"]
    with _reuse_features(model, inputs):
        loss = _compute_loss(model, inputs, samples)
        return model.predict(inputs, samples), loss


@LOOPS.register_module()
class PerImageValLoop(ValLoop):
    """``ValLoop`` at batch size 1, which also reports ``val_loss``, the mean loss per image.

    A run with a detail scale is validated as inspection will run it, on regions at that scale.
    """

    @torch.no_grad()
    def run(self) -> dict:
        """Validate, and return the metrics."""
        runner = self.runner
        model = unwrap_model(runner)
        runner.call_hook("before_val")
        runner.call_hook("before_val_epoch")
        model.eval()
        losses, multiscale_predictor = [], build_multiscale_predictor(model, runner.cfg.get("fitted"))
        for index, data_batch in enumerate(self.dataloader):
            runner.call_hook("before_val_iter", batch_idx=index, data_batch=data_batch)
            results = [predict_with_loss(model, image_batch) for image_batch in _split_batch(data_batch)]
            outputs = [samples[0] for samples, _ in results]
            if multiscale_predictor:
                outputs = list(map(multiscale_predictor, outputs))
            losses += [loss for _, loss in results]
            self.evaluator.process(data_samples=outputs, data_batch=data_batch)
            runner.call_hook("after_val_iter", batch_idx=index, data_batch=data_batch, outputs=outputs)
        loss = torch.stack(losses).mean()
        all_reduce(loss, "mean")
        metrics = {**self.evaluator.evaluate(len(self.dataloader.dataset)), "val_loss": loss.item()}
        runner.call_hook("after_val_epoch", metrics=metrics)
        runner.call_hook("after_val")
        return metrics


@LOOPS.register_module()
class PerImageTestLoop(TestLoop):
    """``TestLoop`` at batch size 1, on regions if the run has a detail scale."""

    def run_iter(self, idx: int, data_batch: dict) -> None:
        """Test each image of the batch."""
        runner = self.runner
        predictor = build_multiscale_predictor(unwrap_model(runner), runner.cfg.get("fitted"))
        for image_batch in _split_batch(data_batch):
            if predictor is None:
                super().run_iter(idx, image_batch)
                continue
            runner.call_hook("before_test_iter", batch_idx=idx, data_batch=image_batch)
            outputs = [predictor(image_batch["data_samples"][0])]
            self.evaluator.process(data_samples=outputs, data_batch=image_batch)
            runner.call_hook("after_test_iter", batch_idx=idx, data_batch=image_batch, outputs=outputs)

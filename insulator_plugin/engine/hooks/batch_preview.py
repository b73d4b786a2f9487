"""An image of the first training batch."""

from pathlib import Path
from typing import Any

import mmcv
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ...models.dense_heads.targets import Targets
from ...visualization.drawing import draw_boxes, save_grid

MAX_IMAGES = 16


@HOOKS.register_module()
class BatchPreviewHook(Hook):
    """Draw the first batch with its boxes into ``batch.jpg``, and send it to the visualizer as ``train_batch``."""

    priority = "VERY_LOW"

    @master_only
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Draw at step 0."""
        if runner.iter > 0:
            return
        classes, samples = runner.train_dataloader.dataset.metainfo["classes"], data_batch["data_samples"]
        rows = samples["bboxes_labels"] if isinstance(samples, dict) else [sample.gt_instances for sample in samples]
        targets, images = Targets.unpack(rows), []
        for index, tensor in enumerate(data_batch["inputs"][:MAX_IMAGES]):
            is_object = targets.is_object[index]
            xyxy, labels = targets.xyxy[index, is_object].numpy(), targets.labels[index, is_object].tolist()
            images.append(draw_boxes(tensor.permute(1, 2, 0).numpy(), xyxy, labels, classes))
        path = Path(runner.work_dir, "batch.jpg")
        save_grid(images, path, columns=4)
        runner.visualizer.add_image("train_batch", mmcv.imread(path, channel_order="rgb"))

"""Normalization of a batch from ``stack_collate``."""

from typing import Any

import torch
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmengine.registry import MODELS


@MODELS.register_module()
class StackedBatchPreprocessor(DetDataPreprocessor):
    """``DetDataPreprocessor``, which also takes a batch from ``stack_collate`` without waiting for the device."""

    def forward(self, data: dict, training: bool = False) -> dict:
        """Return normalized ``inputs``, and ``data_samples`` in the form that MMYOLO's heads take."""
        if not isinstance(data.get("data_samples"), dict):
            return super().forward(data, training)
        data = self.cast_data(data)  # type: ignore[assignment]
        inputs = data["inputs"].flip(1) if self._channel_conversion else data["inputs"]
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        inputs = (inputs - self.mean) / self.std if self._enable_normalize else inputs.float()
        img_metas = [dict(batch_input_shape=inputs.shape[2:])] * len(inputs)
        return dict(inputs=inputs, data_samples=dict(data["data_samples"], img_metas=img_metas))


def takes_stacked_batches(model: Any) -> bool:
    """Return whether ``model`` can train on batches from ``stack_collate``."""
    has_static_loss = getattr(getattr(model, "bbox_head", None), "has_static_loss", False)
    preprocessor = model.data_preprocessor
    return has_static_loss and isinstance(preprocessor, StackedBatchPreprocessor) and not preprocessor.batch_augments

"""A ``mmyolo::`` base adds ``_scope_`` to ``collate_fn``. MMEngine passes it on, and ``yolov5_collate`` rejects it."""

from collections.abc import Sequence
from typing import Any

from mmengine.registry import FUNCTIONS
from mmyolo.datasets import yolov5_collate as stock_collate


@FUNCTIONS.register_module(force=True)
def yolov5_collate(data_batch: Sequence, _scope_: str | None = None, **kwargs: Any) -> dict:
    """Collate as MMYOLO does, ignoring ``_scope_``."""
    return stock_collate(data_batch, **kwargs)

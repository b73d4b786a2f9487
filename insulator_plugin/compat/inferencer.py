"""``DetInferencer`` replaces the step named ``LoadImageFromFile`` by its own loader, and fails without one.

In our test pipeline ``LoadLetterboxed`` decodes the image, at a reduced size and through a cache. The step to replace
is ``LoadBoxes``, which ``inference_detector`` also replaces.
"""

from typing import Any

from mmdet.apis import DetInferencer

_get_stock_index = DetInferencer._get_transform_idx


def _get_loader_index(self: DetInferencer, pipeline_cfg: Any, name: Any) -> int:
    names = (*name, "LoadBoxes") if isinstance(name, tuple) and "LoadImageFromFile" in name else name
    return _get_stock_index(self, pipeline_cfg, names)


DetInferencer._get_transform_idx = _get_loader_index

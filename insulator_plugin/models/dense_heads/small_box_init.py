"""YOLOv8's head module, initialized for small objects."""

import torch
from mmengine.registry import MODELS
from mmyolo.models.dense_heads import YOLOv8HeadModule


@MODELS.register_module()
class SmallStartYOLOv8HeadModule(YOLOv8HeadModule):
    """YOLOv8's layers, with boxes that start 3 cells wide and not 15.

    Its assigner weights a cell by the sixth power of the IoU that the cell already has. Against a 120 px start, a 16 px
    defect gets no weight, and so is never learned.
    """

    def init_weights(self, prior_prob: float = 0.01) -> None:
        """Initialize as YOLOv8 does, with the distance distribution biased towards 0."""
        super().init_weights(prior_prob)
        for branch in self.reg_preds:
            branch[-1].bias.data = -0.5 * torch.arange(self.reg_max).repeat(4).to(branch[-1].bias)

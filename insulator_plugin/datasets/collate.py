"""A training batch as two tensors, which is cheap to pass between processes and to copy to a GPU."""

from collections.abc import Sequence

from mmengine.model import stack_batch
from mmengine.registry import FUNCTIONS
from torch.utils.data import default_collate

from ..models.dense_heads.targets import pad_targets


@FUNCTIONS.register_module()
def stack_collate(samples: Sequence[dict]) -> dict:
    """Collate ``PackDetInputs`` samples for ``StackedBatchPreprocessor``, in the layout of ``yolov5_collate``.

    Returns:
        ``inputs``, (B, 3, H, W) uint8, and ``data_samples['bboxes_labels']``, as ``pad_targets`` gives them.
        ``data_samples`` also has the stacked ``disc_targets`` of samples that have them.
    """
    images, data_samples = [sample["inputs"] for sample in samples], [sample["data_samples"] for sample in samples]
    is_uniform = len({image.shape for image in images}) == 1
    inputs = default_collate(images) if is_uniform else stack_batch(images)  # the first stacks into shared memory
    targets = pad_targets([s.gt_instances for s in data_samples], [s.ignored_instances for s in data_samples])
    stacked = dict(bboxes_labels=targets)
    if "disc_targets" in data_samples[0]:
        stacked["disc_targets"] = default_collate([sample.disc_targets for sample in data_samples])
    return dict(inputs=inputs, data_samples=stacked)

"""The losses with static shapes, against MMYOLO's own."""

import copy

import pytest
import torch
from mmengine.structures import InstanceData
from mmyolo.models.dense_heads import YOLOv5Head, YOLOv8Head
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import build_model
from insulator_plugin.models.dense_heads.static_yolov5 import StaticYOLOv5Head
from insulator_plugin.models.dense_heads.static_yolov8 import StaticYOLOv8Head
from insulator_plugin.models.dense_heads.targets import pad_targets

HEIGHT, WIDTH = 128, 192
METAS = [dict(batch_input_shape=(HEIGHT, WIDTH))] * 3


@pytest.fixture(scope="module")
def heads():
    torch.manual_seed(0)
    return {name: build_model(load_config(name)).bbox_head for name in ("yolov5_s", "yolov5_siou", "yolov8_s")}


def predict_random(head):
    channels = head.head_module.in_channels
    outputs = head([torch.randn(3, c, HEIGHT // s, WIDTH // s) for c, s in zip(channels, (8, 16, 32), strict=True)])
    return [[level.detach().requires_grad_() for level in output] for output in outputs]


def sample_instances(count):
    corners = torch.rand(count, 2) * torch.tensor([WIDTH - 70, HEIGHT - 70])
    xyxy = torch.cat([corners, corners + 12 + 58 * torch.rand(count, 2)], 1)
    return InstanceData(bboxes=xyxy, labels=torch.randint(3, (count,)))


def assert_equal_to_mmyolo(head, ours, stock, box_counts):
    outputs, instances = predict_random(head), [sample_instances(count) for count in box_counts]
    results = []
    for head_class, targets in ((stock, instances), (ours, pad_targets(instances))):
        losses = head_class.loss_by_feat(head, *outputs, targets, METAS)
        gradients = torch.autograd.grad(sum(losses.values()), tree_leaves(outputs), materialize_grads=True)
        results.append(({key: loss.item() for key, loss in losses.items()}, gradients))
    assert sum(results[0][0].values()) > 0
    torch.testing.assert_close(results[1], results[0], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "ours", "stock", "box_counts"),
    [
        ("yolov5_s", StaticYOLOv5Head, YOLOv5Head, (1, 0, 1)),  # with overlapping boxes, stock keeps an arbitrary IoU
        ("yolov5_siou", StaticYOLOv5Head, YOLOv5Head, (1, 1, 0)),
        ("yolov8_s", StaticYOLOv8Head, YOLOv8Head, (5, 0, 2)),
        ("yolov5_s", StaticYOLOv5Head, YOLOv5Head, (0, 0, 0)),
        ("yolov8_s", StaticYOLOv8Head, YOLOv8Head, (0, 0, 0)),
    ],
)
def test_losses_and_gradients_equal_mmyolo(heads, name, ours, stock, box_counts, seed):
    torch.manual_seed(seed)
    assert_equal_to_mmyolo(heads[name], ours, stock, box_counts)


def apply_batch_statistic(result, pred):
    """Scale a loss by a statistic of all rows, which any padded row changes."""
    assert len(pred) > 0
    factor = pred.detach().abs().mean() + len(pred) / 10
    return (result[0] * factor, result[1]) if isinstance(result, tuple) else result * factor


def replace_by_subclass(head, key):
    class BatchLoss(type(getattr(head, key))):
        def forward(self, pred, *args, **kwargs):
            return apply_batch_statistic(super().forward(pred, *args, **kwargs), pred)

    getattr(head, key).__class__ = BatchLoss


def replace_by_module(head, key):
    class BatchLoss(nn.Module):
        def forward(self, pred, target, **kwargs):
            assert "reduction_override" not in kwargs
            return apply_batch_statistic(loss(pred, target, **kwargs), pred)

    loss = getattr(head, key)
    setattr(head, key, BatchLoss())


def change_reduction(head, key):
    loss = getattr(head, key)
    loss.reduction = "sum" if loss.reduction == "mean" else "mean"


@pytest.mark.parametrize("box_counts", [(1, 0, 1), (0, 0, 0)])
@pytest.mark.parametrize(
    ("name", "key", "change_loss"),
    [
        (name, key, change_loss)
        for name, keys in dict(yolov5_siou=("bbox", "cls", "obj"), yolov8_s=("bbox", "cls", "dfl")).items()
        for key in keys
        for change_loss in (replace_by_subclass, replace_by_module, change_reduction)
        if (key, change_loss) != ("dfl", change_reduction)  # MMDetection refuses a sum with avg_factor
    ],
)
def test_unknown_loss_gets_the_rows_that_mmyolo_passes(heads, name, key, change_loss, box_counts):
    torch.manual_seed(0)
    head = copy.deepcopy(heads[name])
    change_loss(head, f"loss_{key}")
    head_classes = (StaticYOLOv8Head, YOLOv8Head) if name == "yolov8_s" else (StaticYOLOv5Head, YOLOv5Head)
    assert_equal_to_mmyolo(head, *head_classes, box_counts)


@pytest.mark.parametrize("is_known_loss", [True, False])
@pytest.mark.parametrize(("name", "key", "output_index"), [("yolov8_s", "loss_cls", 0), ("yolov5_s", "loss_obj", 2)])
def test_ignored_region_is_not_background_for_its_class(heads, name, key, output_index, is_known_loss):
    head = copy.deepcopy(heads[name])
    if not is_known_loss:
        replace_by_module(head, key)
    outputs = predict_random(head)
    with torch.no_grad():
        outputs[0][0][:, 1::3] += 30  # at stride 8, every prior predicts class 1

    def compute_gradient(ignored_label):
        region = InstanceData(bboxes=torch.tensor([[0.0, 0, 96, HEIGHT]]), labels=torch.tensor([ignored_label]))
        losses = head.loss_by_feat(*outputs, [sample_instances(0)] * 3, METAS, [region, None, None])
        return torch.autograd.grad(sum(losses.values()), outputs[output_index][0])[0][:, 1].abs()

    same_class, other_class = compute_gradient(1), compute_gradient(2)
    assert same_class[0, :, :12].max() < 1e-9 < same_class[0, :, 12:].min()
    assert same_class[1:].min() > 1e-9
    assert other_class.min() > 1e-9


class HostTensorGuard(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or tensor.dim() == 0 for tensor in tensors), f"{function} reads a host tensor"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["ac_yolo_s", "inspector", "dsmh_yolov4"])
def test_training_step_neither_reads_nor_uploads_values(name):
    """Either would make the host wait for a GPU. On the meta device, reading a value raises."""
    model = build_model(load_config(name)).to(torch.device("meta"))
    inputs, targets = torch.empty(2, 3, 64, 96, dtype=torch.uint8, device="meta"), torch.empty(2, 4, 6, device="meta")
    with HostTensorGuard():
        batch = model.data_preprocessor(dict(inputs=inputs, data_samples=dict(bboxes_labels=targets)), True)
        model.parse_losses(model(**batch, mode="loss"))[0].backward()
    assert all(parameter.grad is not None for parameter in model.parameters())

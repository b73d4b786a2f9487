"""Fine-tuning on another list of classes."""

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from insulator_plugin.apis.config import load_config
from insulator_plugin.engine.derived_config import iterate_nested_dicts
from insulator_plugin.engine.initial_weights import choose_anchors, prepare_initial_weights, remap_class_weights

CHANNELS = [32, 32, 32]
SOURCE_CLASSES = ["flashover", "broken", "insulator"]
YOLO = dict(in_channels=CHANNELS)
DENSE = dict(in_channels=32, feat_channels=32, stacked_convs=1)
SSD_ANCHORS = dict(type="SSDAnchorGenerator", strides=[8], ratios=[[2]], min_sizes=[8], max_sizes=[16])
HEADS = {
    "AMFDH": dict(YOLO, feat_channels=16),
    "YOLOv5HeadModule": YOLO,
    "YOLOv7HeadModule": YOLO,
    "SmallStartYOLOv8HeadModule": YOLO,
    "YOLOXHeadModule": DENSE,
    "mmdet.RetinaHead": DENSE,
}


def build_head(head_type, classes, **options):
    with DefaultScope.overwrite_default_scope("mmdet" if head_type.startswith("mmdet.") else "mmyolo"):
        head = MODELS.build(dict(options or HEADS[head_type], type=head_type, num_classes=len(classes)))
    for parameter in head.parameters():
        nn.init.normal_(parameter, std=0.1)
    return nn.ModuleDict(dict(bbox_head=head)).eval()


@torch.no_grad()
def predict(model, classes):
    """Return the class logits of the first level by class name, and the other outputs."""
    features = [torch.linspace(-1, 1, 32 * 4).reshape(1, 32, 2, 2)] * 3
    class_logits, *other_outputs = model.bbox_head(features)
    return dict(zip(classes, class_logits[0].reshape(-1, len(classes), 4).unbind(1), strict=True)), other_outputs


@pytest.mark.parametrize(
    "classes",
    [[*SOURCE_CLASSES, "missing-disc"], ["broken", "insulator"], SOURCE_CLASSES[::-1], ["rust", "insulator", "broken"]],
    ids=["added", "removed", "reordered", "replaced"],
)
@pytest.mark.parametrize("head_type", HEADS)
def test_shared_classes_and_boxes_keep_their_outputs(head_type, classes):
    torch.manual_seed(0)
    source, model = build_head(head_type, SOURCE_CLASSES), build_head(head_type, classes)
    model.load_state_dict(remap_class_weights(model, source.state_dict(), SOURCE_CLASSES, classes))
    (expected_logits, expected_boxes), (logits, boxes) = predict(source, SOURCE_CLASSES), predict(model, classes)
    torch.testing.assert_close(boxes, expected_boxes)
    for name in classes:
        matches = [
            source_name for source_name, value in expected_logits.items() if value.allclose(logits[name], 0, 1e-5)
        ]
        assert matches == ([name] if name in SOURCE_CLASSES else [])


@pytest.mark.parametrize(
    ("head_type", "options", "name", "expected_rows"),
    [
        ("mmdet.BBoxHead", dict(in_channels=2), "fc_cls.weight", [2, 0, 3]),
        ("mmdet.BBoxHead", dict(in_channels=2), "fc_reg.bias", [8, 9, 10, 11, 0, 1, 2, 3]),
        (
            "mmdet.SSDHead",
            dict(in_channels=[2], anchor_generator=SSD_ANCHORS),
            "cls_convs.0.0.bias",
            [2, 0, 3, 6, 4, 7],
        ),
        ("mmdet.YOLOV3Head", dict(YOLO, out_channels=CHANNELS), "convs_pred.1.weight", [0, 1, 2, 3, 4, 7, 5, 8]),
    ],
)
def test_background_and_box_rows_keep_their_positions(head_type, options, name, expected_rows):
    classes, name = ["Insulator", "flashover"], f"bbox_head.{name}"
    source, model = build_head(head_type, SOURCE_CLASSES, **options), build_head(head_type, classes, **options)
    model.load_state_dict(remap_class_weights(model, source.state_dict(), SOURCE_CLASSES, classes))
    assert torch.equal(model.state_dict()[name][: len(expected_rows)], source.state_dict()[name][expected_rows])


@pytest.mark.parametrize(("source_classes", "classes"), [(["a"], ["a", "b"]), (["a", "b"], ["a"])])
def test_class_logits_that_one_class_leaves_untrained_are_not_transferred(source_classes, classes):
    source, model = build_head("AMFDH", source_classes), build_head("AMFDH", classes)
    weights = remap_class_weights(model, source.state_dict(), source_classes, classes)
    assert torch.equal(weights["bbox_head.levels.0.cls.bias"], model.bbox_head.levels[0].cls.bias)


def test_anchors_come_from_a_checkpoint_only_with_its_box_layers():
    cfg, fitted_anchors = load_config("yolov5_s"), [[[1, 1]] * 3] * 3
    with DefaultScope.overwrite_default_scope("mmyolo"):
        head = MODELS.build({**cfg.model.bbox_head.head_module, "num_classes": 2})
    weights = {**head.state_dict(prefix="bbox_head.head_module."), "bbox_head.anchors": torch.full((3, 3, 2), 7)}
    checkpoint = dict(meta=dict(dataset_meta=dict(classes=["a", "b"])), state_dict=weights)
    assert choose_anchors(cfg, checkpoint, fitted_anchors) == [[[7, 7]] * 3] * 3
    cfg.model.bbox_head.head_module.type = "AMFDH"
    assert choose_anchors(cfg, checkpoint, fitted_anchors) == fitted_anchors


def test_from_scratch_removes_nested_pretrained_initializers_and_unfreezes():
    pretrained, constant = dict(type="Pretrained", checkpoint="a.pth"), dict(type="Constant", val=1)
    backbone = dict(init_cfg=pretrained, frozen_stages=1, norm_eval=True)
    cfg = Config(dict(from_scratch=True, model=dict(backbone=backbone, neck=[dict(init_cfg=[constant, pretrained])])))
    assert not prepare_initial_weights(cfg)
    assert cfg.model.backbone == dict(init_cfg=None, frozen_stages=-1, norm_eval=False)
    assert [node["type"] for node in iterate_nested_dicts(cfg.model) if "type" in node] == ["Constant"]


def test_weights_and_from_scratch_options_each_reset_the_other():
    cfg = load_config(load_config("ac_yolo_s", {"load_from": "a.pth"}), {"from_scratch": True})
    assert (cfg.load_from, cfg.from_scratch) == (None, True)
    cfg = load_config(cfg, {"load_from": "b.pth"})
    assert (cfg.load_from, cfg.from_scratch) == ("b.pth", False)

# The network of the bundled ONNX model: inspector.py, pruned for CPUs. docs/model-card.md gives the reasons.
# It has no ImageNet weights, so start it with --weights inspector_slim.
_base_ = "./inspector.py"

_relu = dict(type="ReLU")
model = dict(
    backbone=dict(_delete_=True, type="SlimConvNeXt", name="convnext_atto", mlp_ratio=2, kernel_sizes=(5, 5, 5, 7)),
    bbox_head=dict(
        disc_channels=32, head_module=dict(type="NarrowYOLOv8HeadModule", hidden_channels=[32, 48, 64], act_cfg=_relu)
    ),
)
_base_.model.neck[1].act_cfg = _relu

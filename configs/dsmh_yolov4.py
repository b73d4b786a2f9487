# DSMH-YOLOv4: DenseNet-121, a depthwise neck with SA-Net, and a fourth head at stride 4.
_base_ = "./_base_/yolov4.py"

model = dict(
    backbone=dict(**_base_.densenet, out_indices=(2, 3, 4, 5)),
    neck=dict(in_channels=[128, 256, 512, 1024], depthwise=True, attention="sa"),
    bbox_head=_base_.fourth_head,
)

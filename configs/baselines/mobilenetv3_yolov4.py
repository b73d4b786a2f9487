# MobileNetV3-Large-YOLOv4.
_base_ = "./mobilenetv1_yolov4.py"

model = dict(
    backbone=dict(version=3, init_cfg=dict(type="ImageNet", repo="timm/mobilenetv3_large_100.ra_in1k")),
    neck=dict(in_channels=[40, 112, 160]),
)

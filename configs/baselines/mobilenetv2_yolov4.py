# MobileNetV2-YOLOv4.
_base_ = "./mobilenetv1_yolov4.py"

model = dict(
    backbone=dict(version=2, init_cfg=dict(type="ImageNet", repo="timm/mobilenetv2_100.ra_in1k")),
    neck=dict(in_channels=[32, 96, 320]),
)

# MobileNetV1-YOLOv4, from scratch.
_base_ = "../_base_/yolov4.py"

model = dict(backbone=dict(type="MobileNetFeatures", version=1), neck=dict(depthwise=True))

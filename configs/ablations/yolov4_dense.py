# DSMH Table 3, Algorithm 1: the new backbone, which comes with the depthwise neck.
_base_ = "../_base_/yolov4.py"

model = dict(backbone=_base_.densenet, neck=dict(depthwise=True))

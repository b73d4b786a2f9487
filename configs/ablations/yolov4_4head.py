# DSMH Table 3, Algorithm 3.
_base_ = "../_base_/yolov4.py"

model = dict(
    backbone=dict(out_indices=(2, 3, 4, 5)), neck=dict(in_channels=[128, 256, 512, 1024]), bbox_head=_base_.fourth_head
)

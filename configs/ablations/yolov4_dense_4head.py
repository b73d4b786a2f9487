# DSMH Table 3, Algorithm 5.
_base_ = "../dsmh_yolov4.py"

model = dict(neck=dict(attention=None))

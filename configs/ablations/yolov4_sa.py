# DSMH Table 3, Algorithm 2.
_base_ = "../_base_/yolov4.py"

model = dict(neck=dict(attention="sa"))

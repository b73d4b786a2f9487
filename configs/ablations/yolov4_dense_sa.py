# DSMH Table 3, Algorithm 4.
_base_ = "./yolov4_dense.py"

model = dict(neck=dict(attention="sa"))

# AC-YOLO Table 3, experiment 2.
_base_ = "../_base_/yolov5.py"

model = dict(backbone=dict(type="ACDarknet", attn_c3=False), neck=dict(type="ACPAFPN"))

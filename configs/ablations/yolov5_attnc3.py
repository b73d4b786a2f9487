# AC-YOLO Table 3, experiment 3.
_base_ = "../_base_/yolov5.py"

model = dict(backbone=dict(type="ACDarknet", awdmsm=False))

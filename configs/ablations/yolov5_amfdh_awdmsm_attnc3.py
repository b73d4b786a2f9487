# AC-YOLO Table 3, experiment 7: all but SIoU.
_base_ = "./yolov5_amfdh_awdmsm.py"

model = dict(backbone=dict(attn_c3=True))

# AC-YOLO Table 3, experiment 6.
_base_ = "./yolov5_awdmsm.py"

model = dict(bbox_head=dict(head_module=dict(type="AMFDH")))

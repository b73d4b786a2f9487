# AC-YOLO Table 3, experiment 4, and Table 4.
_base_ = "../_base_/yolov5.py"

model = dict(bbox_head=dict(loss_bbox=_base_.siou))

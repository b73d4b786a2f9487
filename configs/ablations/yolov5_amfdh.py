# AC-YOLO Table 3, experiment 5, and Table 1's Meta-ACON row.
_base_ = "../_base_/yolov5.py"

model = dict(bbox_head=dict(head_module=dict(type="AMFDH")))

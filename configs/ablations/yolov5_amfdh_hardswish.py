# AC-YOLO Table 1.
_base_ = "./yolov5_amfdh.py"

model = dict(bbox_head=dict(head_module=dict(act_cfg=dict(type="HSwish"))))

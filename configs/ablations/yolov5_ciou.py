# AC-YOLO Table 4.
_base_ = "../_base_/yolov5.py"

model = dict(bbox_head=dict(loss_bbox=dict(iou_mode="ciou")))

# YOLOv3, from scratch.
_base_ = ["mmdet::yolo/yolov3_d53_8xb8-ms-416-273e_coco.py", "../_base_/recipe_416.py"]
globals().update(_base_.recipe)

model = dict(
    backbone=dict(init_cfg=None, norm_eval=False),
    bbox_head=dict(num_classes=2),
    test_cfg=dict(score_thr=0.001, conf_thr=0.001),
)

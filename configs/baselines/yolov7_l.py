# YOLOv7-l, which has the paper's parameter count for YOLOv7.
_base_ = ["mmyolo::yolov7/yolov7_l_syncbn_fast_8x16b-300e_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

model = dict(
    data_preprocessor=dict(type="mmdet.DetDataPreprocessor"),
    bbox_head=dict(type="FittedYOLOv7Head", head_module=dict(num_classes=3)),
    test_cfg=dict(nms_pre=3000, nms=dict(iou_threshold=0.5)),
)

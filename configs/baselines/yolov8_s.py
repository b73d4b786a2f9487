# YOLOv8-s.
_base_ = ["mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

model = dict(
    data_preprocessor=dict(type="StackedBatchPreprocessor"),
    bbox_head=dict(type="StaticYOLOv8Head", head_module=dict(type="SmallStartYOLOv8HeadModule", num_classes=3)),
    train_cfg=dict(assigner=dict(num_classes=3)),
    test_cfg=dict(nms_pre=3000, nms=dict(iou_threshold=0.5)),
)

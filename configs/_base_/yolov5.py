_base_ = ["mmyolo::yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py", "./recipe.py"]
globals().update(_base_.recipe)
_base_.recipe.default_hooks.distillation = _base_.distillation

model = dict(
    data_preprocessor=dict(type="StackedBatchPreprocessor"),
    bbox_head=dict(
        type="FittedYOLOv5Head",
        head_module=dict(num_classes=3),
        loss_cls=dict(loss_weight=_base_.loss_gains.cls * 3 / 80),
        loss_bbox=dict(iou_mode="giou"),
        loss_obj=dict(loss_weight=_base_.loss_gains.obj),
    ),
    test_cfg=dict(nms_pre=3000, nms=dict(iou_threshold=0.5)),
)

# For the rows that replace the box loss.
siou = dict(
    _delete_=True, type="SIoU", theta=5, bbox_format="xywh", return_iou=True, loss_weight=_base_.loss_gains.bbox
)

# mmyolo has no YOLOv4. This is its network on YOLOv5's head, and so with YOLOv5's box coding, assignment and loss.
_base_ = ["mmyolo::yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py", "./recipe_416.py"]
globals().update(_base_.recipe)
_base_.recipe.default_hooks.distillation = _base_.distillation

_anchors = [[(12, 16), (19, 36), (40, 28)], [(36, 75), (76, 55), (72, 146)], [(142, 110), (192, 243), (459, 401)]]
model = dict(
    data_preprocessor=dict(
        type="StackedBatchPreprocessor", mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    backbone=dict(_delete_=True, type="CSPDarknet53"),
    neck=dict(_delete_=True, type="YOLOv4Neck", in_channels=[256, 512, 1024]),
    bbox_head=dict(
        type="FittedYOLOv5Head",
        head_module=dict(num_classes=2, widen_factor=1.0),
        prior_generator=dict(base_sizes=_anchors),
        loss_cls=dict(loss_weight=_base_.loss_gains.cls * 2 / 80),
        loss_obj=dict(loss_weight=_base_.loss_gains.obj),
    ),
    test_cfg=dict(nms_pre=3000, nms=dict(iou_threshold=0.5)),
)

# Parts that the rows of DSMH's tables merge into the model.
densenet = dict(type="DCSPDarknet53", init_cfg=dict(type="ImageNet", repo="timm/densenet121.ra_in1k"))
fourth_head = dict(
    head_module=dict(in_channels=[128, 256, 512, 1024], featmap_strides=[4, 8, 16, 32]),
    prior_generator=dict(base_sizes=[[(5, 6), (8, 14), (15, 11)], *_anchors], strides=[4, 8, 16, 32]),
    obj_level_weights=[4.0, 4.0, 1.0, 0.4],
)

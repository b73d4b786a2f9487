# RTMDet-s, from scratch.
_base_ = ["mmyolo::rtmdet/rtmdet_s_syncbn_fast_8xb32-300e_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

model = dict(
    backbone=dict(init_cfg=None),
    bbox_head=dict(head_module=dict(num_classes=3)),
    train_cfg=dict(assigner=dict(num_classes=3)),
    test_cfg=dict(nms_pre=3000, nms=dict(iou_threshold=0.5)),
)

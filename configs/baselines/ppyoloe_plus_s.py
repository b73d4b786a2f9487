# PP-YOLOE+ s, from scratch and not from its Objects365 weights.
_base_ = ["mmyolo::ppyoloe/ppyoloe_plus_s_fast_8xb8-80e_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

load_from = None
model = dict(
    bbox_head=dict(head_module=dict(num_classes=3)),
    train_cfg=dict(initial_assigner=dict(num_classes=3), assigner=dict(num_classes=3)),
    test_cfg=dict(score_thr=0.001, nms_pre=3000, nms=dict(iou_threshold=0.5)),
)

# YOLOX-s, without the L1 loss that its own recipe adds for the last epochs.
_base_ = ["mmyolo::yolox/yolox_s_fast_8xb8-300e_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

model = dict(
    data_preprocessor=dict(type="mmdet.DetDataPreprocessor", batch_augments=None),
    bbox_head=dict(type="ListYOLOXHead", head_module=dict(num_classes=3)),
    test_cfg=dict(nms_pre=3000, nms=dict(iou_threshold=0.5)),
)

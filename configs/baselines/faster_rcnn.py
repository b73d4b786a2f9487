# Faster R-CNN, ResNet-50 and FPN. It replaces the papers' VGG16 model, which has 137 M parameters.
_base_ = ["mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

model = dict(
    backbone=dict(init_cfg=dict(_delete_=True, type="ImageNet", repo="timm/resnet50.a1_in1k")),
    rpn_head=dict(anchor_generator=dict(scales=[4])),  # from 16 px: at the usual 32, no anchor matches a small defect
    roi_head=dict(bbox_head=dict(num_classes=3)),
    test_cfg=dict(rcnn=dict(score_thr=0.001)),
)
optim_wrapper.optimizer.lr = 0.001  # its heads have no normalisation

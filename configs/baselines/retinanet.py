# RetinaNet, ResNet-50 and FPN.
_base_ = ["mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

model = dict(
    backbone=dict(init_cfg=dict(_delete_=True, type="ImageNet", repo="timm/resnet50.a1_in1k")),
    bbox_head=dict(num_classes=3),
    test_cfg=dict(score_thr=0.001),
)
optim_wrapper.optimizer.lr = 0.001  # its head has no normalisation

# DINO, ResNet-50 with four scales.
_base_ = ["mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py", "../_base_/recipe.py"]
globals().update(_base_.recipe)

model = dict(
    backbone=dict(init_cfg=dict(_delete_=True, type="ImageNet", repo="timm/resnet50.a1_in1k")),
    bbox_head=dict(num_classes=3),
)
# The optimizer of DINO's own config: a transformer with post-normalization needs a low rate and clipped gradients.
optim_wrapper.update(optimizer=dict(type="AdamW", lr=0.0001, weight_decay=0.0001), clip_grad=dict(max_norm=0.1))
optim_wrapper.paramwise_cfg.pretrained_lr_mult = 0.1

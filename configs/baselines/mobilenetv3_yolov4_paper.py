# The DSMH paper's recipe for its baselines: a pretrained backbone, frozen for the first 50 of the 300 epochs.
_base_ = "../dsmh_yolov4_paper.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="MobileNetFeatures",
        version=3,
        init_cfg=dict(type="ImageNet", repo="timm/mobilenetv3_large_100.ra_in1k"),
    ),
    neck=dict(in_channels=[40, 112, 160], attention=None),
    bbox_head=dict(
        head_module=dict(in_channels=[256, 512, 1024], featmap_strides=[8, 16, 32]),
        prior_generator=dict(base_sizes=_base_.model.bbox_head.prior_generator.base_sizes[1:], strides=[8, 16, 32]),
        obj_level_weights=[4.0, 1.0, 0.4],
    ),
)
default_hooks = dict(param_scheduler=dict(frozen_backbone=50 / 300))

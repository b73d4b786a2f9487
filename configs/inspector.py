# The bundled model, which is in neither paper: ImageNet ConvNeXt-Atto under a narrow YOLOv8 neck and head.
# docs/model-card.md gives the reasons.
_base_ = "./baselines/yolov8_s.py"

_classes = ["pollution-flashover", "broken", "insulator", "missing-disc"]  # those of the bundled checkpoint
_widths = [64, 64, 64]
model = dict(
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]),
    backbone=dict(
        _delete_=True,
        type="TimmFeatures",
        name="convnext_atto",
        drop_path_rate=0.15,
        init_cfg=dict(type="ImageNet", repo="timm/convnext_atto.d2_in1k", into="net"),
    ),
    bbox_head=dict(
        type="DiscYOLOv8Head",
        disc_channels=64,
        has_discs=False,  # the train command derives it
        disc_loss_weight=0.8,
        head_module=dict(in_channels=_widths, widen_factor=1.0, num_classes=len(_classes)),
        loss_cls=dict(loss_weight=1.0),
    ),
    train_cfg=dict(assigner=dict(num_classes=len(_classes))),
)
_base_.model.neck = [
    dict(
        type="mmdet.ChannelMapper",
        in_channels=[80, 160, 320],
        out_channels=_widths[0],
        kernel_size=1,
        norm_cfg=dict(type="BN", momentum=0.03, eps=0.001),
        act_cfg=None,
    ),
    dict(type="YOLOv8PAFPN", in_channels=_widths, out_channels=_widths, num_csp_blocks=1),
]
optim_wrapper = dict(optimizer=dict(lr=0.003), paramwise_cfg=dict(pretrained_lr_mult=0.2))
# For a fine-tune on little data. docs/learning.md gives the reasons.
default_hooks = dict(
    retention=dict(
        type="RetentionHook",
        max_images=200,
        lr_mult=0.1,
        output_weight=1.0,
        feature_weight=3.0,
        replay_weight=6.0,
        inversion_steps=30,
    )
)
_base_.custom_hooks[0].update(window=0.1)


def _build_stage(end_progress, crop_fraction, mosaic_prob):
    zoom = dict(zoom_range=(0.55, 1.7), max_stretch=1.35, zoom_out_prob=0.1, defect_size_range=(20, 84))
    transforms = [
        dict(type="SampleTiles", box_centered_prob=0.7, mosaic_prob=mosaic_prob),
        dict(type="CopyPasteDefect", prob=0.08, num_candidates=4),
        dict(type="RandomTileZoom", **zoom),
        dict(type="RandomTileRotate", prob=0.4),
        dict(type="RandomTileFlip", vertical_prob=0.5, transpose_prob=0.5),
        dict(type="RandomTileCrop", image_size=_base_.image_size, crop_fraction=crop_fraction),
    ]
    return dict(end_progress=end_progress, transforms=transforms)


_stages = [_build_stage(0.4, (0.4, 0.4), 0.0), _build_stage(0.7, (0.6, 0.6), 0.3), _build_stage(1.0, (0.8, 0.8), 0.4)]
_pipeline = [
    dict(type="ProgressSwitch", stages=_stages),
    dict(type="RandomHueRotation", prob=0.25, max_degrees=8, saturation_delta=0.4),
    dict(type="RandomPhotometricDistortion"),
    dict(type="EncodeDiscTargets"),
    dict(type="mmdet.PackDetInputs", meta_keys=("img_shape", "disc_targets")),
]
train_dataloader = dict(dataset=dict(max_zoom=2.0, pipeline=_pipeline, metainfo=dict(classes=_classes)))
val_dataloader = test_dataloader = dict(dataset=dict(metainfo=dict(classes=_classes)))
del _build_stage

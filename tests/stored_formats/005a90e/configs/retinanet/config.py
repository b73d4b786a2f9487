auto_scale_lr = dict(base_batch_size=16, enable=False)
cache_mb = 2048
custom_hooks = [
    dict(ema_type='RecentEMA', priority=49, type='EMAHook', window=0.05),
]
custom_imports = dict(imports=[
    'insulator_plugin',
])
default_hooks = dict(
    checkpoint=dict(type='RunRecorder'),
    logger=dict(interval=50, log_metric_by_epoch=False, type='LoggerHook'),
    param_scheduler=dict(
        final=0.02, hold=0.4, type='LearningRateHook', warmup=0.04),
    progress=dict(type='ProgressBarHook'),
    sampler_seed=None)
default_scope = 'mmdet'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
fitted = dict(
    anchors=None,
    classes=[
        'pollution-flashover',
        'broken',
        'insulator',
    ],
    data_root='@ROOT@/split',
    image_size=96,
    name='retinanet',
    pretrained=False,
    rename=dict(),
    roles=dict({
        'broken': 'defect',
        'insulator': 'insulator',
        'pollution-flashover': 'defect'
    }),
    source='@ROOT@/split',
    yolo_names=[])
from_scratch = True
image_size = 96
load_from = None
log_level = 'INFO'
log_processor = dict(by_epoch=False, window_size=50)
loss_gains = dict(bbox=0.05, cls=5.0, obj=4.0)
model = dict(
    _scope_='mmdet',
    backbone=dict(
        depth=50,
        frozen_stages=-1,
        init_cfg=None,
        norm_cfg=dict(requires_grad=True, type='BN'),
        norm_eval=False,
        num_stages=4,
        out_indices=(
            0,
            1,
            2,
            3,
        ),
        style='pytorch',
        type='ResNet'),
    bbox_head=dict(
        anchor_generator=dict(
            octave_base_scale=4,
            ratios=[
                0.5,
                1.0,
                2.0,
            ],
            scales_per_octave=3,
            strides=[
                8,
                16,
                32,
                64,
                128,
            ],
            type='AnchorGenerator'),
        bbox_coder=dict(
            target_means=[
                0.0,
                0.0,
                0.0,
                0.0,
            ],
            target_stds=[
                1.0,
                1.0,
                1.0,
                1.0,
            ],
            type='DeltaXYWHBBoxCoder'),
        feat_channels=256,
        in_channels=256,
        loss_bbox=dict(loss_weight=1.0, type='L1Loss'),
        loss_cls=dict(
            alpha=0.25,
            gamma=2.0,
            loss_weight=1.0,
            type='FocalLoss',
            use_sigmoid=True),
        num_classes=3,
        stacked_convs=4,
        type='RetinaHead'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        pad_size_divisor=32,
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='DetDataPreprocessor'),
    neck=dict(
        add_extra_convs='on_input',
        in_channels=[
            256,
            512,
            1024,
            2048,
        ],
        num_outs=5,
        out_channels=256,
        start_level=1,
        type='FPN'),
    test_cfg=dict(
        max_per_img=100,
        min_bbox_size=0,
        nms=dict(iou_threshold=0.5, type='nms'),
        nms_pre=1000,
        score_thr=0.001),
    train_cfg=dict(
        allowed_border=-1,
        assigner=dict(
            ignore_iof_thr=-1,
            min_pos_iou=0,
            neg_iou_thr=0.4,
            pos_iou_thr=0.5,
            type='MaxIoUAssigner'),
        debug=False,
        pos_weight=-1,
        sampler=dict(type='PseudoSampler')),
    type='RetinaNet')
optim_wrapper = dict(
    constructor='EveryParameterConstructor',
    optimizer=dict(
        betas=(
            0.9,
            0.99,
        ),
        foreach=True,
        lr=0.001,
        type='MuonAdamW',
        weight_decay=0.05),
    paramwise_cfg=dict(pretrained_lr_mult=0.25),
    type='OptimWrapper')
param_scheduler = None
precision = 'auto'
randomness = dict(seed=0)
resume = False
runner_type = 'InsulatorRunner'
test_cfg = dict(type='PhotoTestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='@ROOT@/split',
        metainfo=dict(
            classes=[
                'pollution-flashover',
                'broken',
                'insulator',
            ],
            roles=dict({
                'broken': 'defect',
                'insulator': 'insulator',
                'pollution-flashover': 'defect'
            })),
        pipeline=[
            dict(type='LoadBoxes'),
            dict(image_size=96, type='LoadLetterboxed'),
            dict(
                meta_keys=(
                    'img_id',
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                ),
                type='mmdet.PackDetInputs'),
        ],
        rename=dict(),
        split='test',
        test_mode=True,
        type='InsulatorDataset',
        yolo_names=[]),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(type='InsulatorMetric')
train_cfg = dict(
    epochs=300, minutes=None, type='ScheduledTrainLoop', validations=20)
train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        data_root='@ROOT@/split',
        metainfo=dict(
            classes=[
                'pollution-flashover',
                'broken',
                'insulator',
            ],
            roles=dict({
                'broken': 'defect',
                'insulator': 'insulator',
                'pollution-flashover': 'defect'
            })),
        pipeline=[
            dict(
                flip=(
                    0.5,
                    0.0,
                ),
                focus=0.4,
                image_size=96,
                stages=[
                    dict(until=0.6, window=(
                        0.56,
                        0.4,
                    ), zoom=(
                        0.5,
                        1.15,
                    )),
                    dict(
                        until=1.0, window=(
                            0.85,
                            0.65,
                        ), zoom=(
                            0.75,
                            1.25,
                        )),
                ],
                type='RandomWindow'),
            dict(
                hue_delta=0.015,
                saturation_delta=0.4,
                type='mmyolo.YOLOv5HSVRandomAug',
                value_delta=0.3),
            dict(meta_keys=('img_shape', ), type='mmdet.PackDetInputs'),
        ],
        rename=dict(),
        split='train',
        type='InsulatorDataset',
        yolo_names=[]),
    num_workers='auto',
    sampler=dict(type='DrawSampler'))
val_cfg = dict(type='PhotoValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='@ROOT@/split',
        metainfo=dict(
            classes=[
                'pollution-flashover',
                'broken',
                'insulator',
            ],
            roles=dict({
                'broken': 'defect',
                'insulator': 'insulator',
                'pollution-flashover': 'defect'
            })),
        pipeline=[
            dict(type='LoadBoxes'),
            dict(image_size=96, type='LoadLetterboxed'),
            dict(
                meta_keys=(
                    'img_id',
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                ),
                type='mmdet.PackDetInputs'),
        ],
        rename=dict(),
        split='val',
        test_mode=True,
        type='InsulatorDataset',
        yolo_names=[]),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(choose_thresholds=True, type='InsulatorMetric')
visualizer = dict(
    _scope_='mmdet',
    name='visualizer',
    type='DetLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = '@ROOT@/configs/retinanet'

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
default_scope = 'mmyolo'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
fitted = dict(
    anchors=[
        [
            [
                4,
                2,
            ],
            [
                2,
                4,
            ],
            [
                6,
                4,
            ],
        ],
        [
            [
                5,
                8,
            ],
            [
                11,
                6,
            ],
            [
                10,
                23,
            ],
        ],
        [
            [
                25,
                11,
            ],
            [
                19,
                37,
            ],
            [
                39,
                20,
            ],
        ],
    ],
    classes=[
        'pollution-flashover',
        'broken',
        'insulator',
    ],
    data_root='@ROOT@/split',
    image_size=96,
    name='yolov7_l',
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
    _scope_='mmyolo',
    backbone=dict(
        act_cfg=dict(inplace=True, type='SiLU'),
        arch='L',
        norm_cfg=dict(eps=0.001, momentum=0.03, type='BN'),
        type='YOLOv7Backbone'),
    bbox_head=dict(
        head_module=dict(
            featmap_strides=[
                8,
                16,
                32,
            ],
            in_channels=[
                256,
                512,
                1024,
            ],
            num_base_priors=3,
            num_classes=3,
            type='YOLOv7HeadModule'),
        loss_bbox=dict(
            bbox_format='xywh',
            iou_mode='ciou',
            loss_weight=0.05000000000000001,
            reduction='mean',
            return_iou=True,
            type='IoULoss'),
        loss_cls=dict(
            loss_weight=0.1875,
            reduction='mean',
            type='mmdet.CrossEntropyLoss',
            use_sigmoid=True),
        loss_obj=dict(
            loss_weight=4.0,
            reduction='mean',
            type='mmdet.CrossEntropyLoss',
            use_sigmoid=True),
        obj_level_weights=[
            4.0,
            1.0,
            0.4,
        ],
        prior_generator=dict(
            base_sizes=[
                [
                    (
                        4,
                        2,
                    ),
                    (
                        2,
                        4,
                    ),
                    (
                        6,
                        4,
                    ),
                ],
                [
                    (
                        5,
                        8,
                    ),
                    (
                        11,
                        6,
                    ),
                    (
                        10,
                        23,
                    ),
                ],
                [
                    (
                        25,
                        11,
                    ),
                    (
                        19,
                        37,
                    ),
                    (
                        39,
                        20,
                    ),
                ],
            ],
            strides=[
                8,
                16,
                32,
            ],
            type='mmdet.YOLOAnchorGenerator'),
        prior_match_thr=4.0,
        simota_candidate_topk=10,
        simota_cls_weight=1.0,
        simota_iou_weight=3.0,
        type='FittedYOLOv7Head'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            0.0,
            0.0,
            0.0,
        ],
        std=[
            255.0,
            255.0,
            255.0,
        ],
        type='mmdet.DetDataPreprocessor'),
    neck=dict(
        act_cfg=dict(inplace=True, type='SiLU'),
        block_cfg=dict(
            block_ratio=0.25,
            middle_ratio=0.5,
            num_blocks=4,
            num_convs_in_block=1,
            type='ELANBlock'),
        in_channels=[
            512,
            1024,
            1024,
        ],
        norm_cfg=dict(eps=0.001, momentum=0.03, type='BN'),
        out_channels=[
            128,
            256,
            512,
        ],
        type='YOLOv7PAFPN',
        upsample_feats_cat_first=False),
    test_cfg=dict(
        max_per_img=300,
        multi_label=True,
        nms=dict(iou_threshold=0.5, type='nms'),
        nms_pre=3000,
        score_thr=0.001),
    type='YOLODetector')
optim_wrapper = dict(
    constructor='EveryParameterConstructor',
    optimizer=dict(
        betas=(
            0.9,
            0.99,
        ),
        foreach=True,
        lr=0.004,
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
    _scope_='mmyolo',
    name='visualizer',
    type='mmdet.DetLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = '@ROOT@/configs/yolov7_l'

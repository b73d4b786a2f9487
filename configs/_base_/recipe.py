# The data, schedule and evaluation that every config shares, so that rows of a table differ only in the model.
# docs/training.md gives the reasons. The train command adds the values that are derived from the data.
custom_imports = dict(imports=["insulator_plugin"])
runner_type = "InsulatorRunner"
image_size = 640  # the long side at which images are tested
precision = "auto"
cache_mb = 2048
from_scratch = False  # whether to load no pretrained weights
randomness = dict(seed=0)
# For YOLOv5-style heads, at 80 classes and 3 levels.
loss_gains = dict(cls=2.5, bbox=0.05, obj=20.0)
# For the YOLOv5 and YOLOv4 families, as default_hooks.distillation.
distillation = dict(type="DistillationHook", teacher="bundled", weight=1.5)
# For the *_paper configs, where a paper gives no value.
yolov5_defaults = dict(
    loss_gains=dict(cls=0.5, bbox=0.05, obj=1.0),
    schedule=dict(decay="cosine", warmup=0.01, hold=0.0, final=0.01),
    pipeline=[
        dict(type="SampleTiles", mosaic_prob=1.0),
        dict(type="RandomTileZoom", zoom_range=(0.5, 1.5)),
        dict(type="RandomTileFlip"),
        dict(type="RandomTileCrop", image_size=image_size),
        dict(type="mmyolo.YOLOv5HSVRandomAug", hue_delta=0.015, saturation_delta=0.7, value_delta=0.4),
        dict(type="mmdet.PackDetInputs", meta_keys=("img_shape",)),
    ],
)

_dataset = dict(
    type="InsulatorDataset",
    data_root="data/insulator",
    metainfo=dict(classes=["pollution-flashover", "broken", "insulator"]),
)
_stages = [
    dict(
        end_progress=_end_progress,
        transforms=[
            dict(type="SampleTiles", box_centered_prob=0.8, mosaic_prob=_mosaic_prob),
            dict(type="RandomTileZoom", zoom_range=_zoom_range, max_stretch=1.25),
            dict(type="RandomTileRotate", prob=0.3),
            dict(type="RandomTileFlip", vertical_prob=0.5, transpose_prob=0.25),
            dict(type="RandomTileCrop", image_size=image_size, crop_fraction=_crop_fraction),
        ],
    )
    for _end_progress, _zoom_range, _crop_fraction, _mosaic_prob in [
        (0.3, (0.6, 1.25), (0.56, 0.4), 0.7),
        (1.0, (0.65, 1.4), (0.85, 0.65), 0.5),
    ]
]
_train_pipeline = [
    dict(type="ProgressSwitch", stages=_stages),
    dict(type="RandomHueRotation", prob=0.15, max_degrees=8, saturation_delta=0.4),
    dict(type="RandomPhotometricDistortion"),
    dict(type="mmdet.PackDetInputs", meta_keys=("img_shape",)),
]
_test_pipeline = [
    dict(type="LoadBoxes"),
    dict(type="LoadLetterboxed", image_size=image_size),
    dict(type="mmdet.PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
_evaluation_loader = dict(
    _delete_=True, batch_size=1, num_workers=0, sampler=dict(type="DefaultSampler", shuffle=False)
)

# MMEngine refuses two bases that share a key, so each detector family's base assigns these itself.
recipe = dict(
    train_dataloader=dict(
        _delete_=True,
        batch_size="auto",
        num_workers="auto",
        sampler=dict(type="SeededSampler"),
        dataset=dict(**_dataset, split="train", image_size=image_size, max_zoom=1.4, pipeline=_train_pipeline),
    ),
    val_dataloader=dict(
        **_evaluation_loader, dataset=dict(**_dataset, split="val", test_mode=True, pipeline=_test_pipeline)
    ),
    test_dataloader=dict(
        **_evaluation_loader, dataset=dict(**_dataset, split="test", test_mode=True, pipeline=_test_pipeline)
    ),
    val_evaluator=dict(_delete_=True, type="InsulatorMetric", choose_thresholds=True),
    test_evaluator=dict(_delete_=True, type="InsulatorMetric"),
    train_cfg=dict(_delete_=True, type="ScheduledTrainLoop", max_epochs=100, minutes=None, validations=20),
    val_cfg=dict(_delete_=True, type="PerImageValLoop"),
    test_cfg=dict(_delete_=True, type="PerImageTestLoop"),
    optim_wrapper=dict(
        _delete_=True,
        type="OptimWrapper",
        constructor="ShapeGroupedOptimWrapperConstructor",
        paramwise_cfg=dict(pretrained_lr_mult=0.25),
        optimizer=dict(type="MuonAdamW", lr=0.004, betas=(0.9, 0.99), weight_decay=0.05, foreach=True),
    ),
    param_scheduler=None,  # if set, it replaces LearningRateHook
    auto_scale_lr=dict(_delete_=True, enable=False, base_batch_size=8),
    env_cfg=dict(cudnn_benchmark=False),  # it would search again for each shape of crop and of image
    default_hooks=dict(
        _delete_=True,
        param_scheduler=dict(type="LearningRateHook", warmup=0.04, hold=0.4, final=0.02),
        logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
        batch_preview=dict(type="BatchPreviewHook"),
        history=dict(type="HistoryHook"),
        best_checkpoint=dict(type="BestCheckpointHook"),
        last_checkpoint=dict(type="LastCheckpointHook", interval_seconds=60),
        checkpoint=dict(type="CheckpointHook", interval=-1, save_last=False),  # an interval adds epoch_N.pth
        visualization=dict(type="mmdet.DetVisualizationHook"),
        progress=dict(type="ProgressBarHook"),
        sampler_seed=None,
    ),
    custom_hooks=[dict(type="EMAHook", ema_type="WindowedEMA", window=0.05, priority=49)],
    log_processor=dict(_delete_=True, window_size=50, by_epoch=False),
)

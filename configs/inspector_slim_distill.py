# Trains the output of tools/prune_inspector.py to give the features, scores and boxes of the unpruned checkpoint.
_base_ = "./inspector_slim.py"

optim_wrapper = dict(optimizer=dict(lr=0.0015), paramwise_cfg=dict(pretrained_lr_mult=0.35))
default_hooks = dict(
    distillation=dict(type="DistillationHook", teacher="inspector", weight=10.0, output_weight=3.0),
    param_scheduler=dict(warmup=0.02, hold=0.1),
)

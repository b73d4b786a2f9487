# The paper's literal recipe: 416 x 416, batch 16, lr 0.001, momentum 0.9, weight decay 0.0005, 300 epochs, and no
# pretrained weights. It names no optimiser, schedule or augmentation: these are SGD, cosine and YOLOv5's.
_base_ = "./dsmh_yolov4.py"

model = dict(backbone=dict(init_cfg=None))
loss_gains = _base_.yolov5_defaults.loss_gains
optim_wrapper = dict(
    paramwise_cfg=dict(pretrained_lr_mult=1.0),
    optimizer=dict(_delete_=True, type="SGD", lr=0.001, momentum=0.9, weight_decay=0.0005),
)
default_hooks = dict(param_scheduler=_base_.yolov5_defaults.schedule, distillation=dict(teacher=None))
train_cfg = dict(max_epochs=300)
auto_scale_lr = dict(base_batch_size=16)
train_dataloader = dict(batch_size=16, dataset=dict(max_detail_scale=1, pipeline=_base_.yolov5_defaults.pipeline))

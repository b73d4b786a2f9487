# The paper's literal recipe: 640 x 640, batch 8, Adam at 0.01 with β₁ 0.937, cosine decay, 300 epochs.
# Where it gives no value (augmentation, warm-up, weight decay, loss weights), these are YOLOv5's defaults.
_base_ = "./ac_yolo_s.py"

loss_gains = _base_.yolov5_defaults.loss_gains
optim_wrapper = dict(optimizer=dict(_delete_=True, type="Adam", lr=0.01, betas=(0.937, 0.999), weight_decay=0.0005))
default_hooks = dict(param_scheduler=_base_.yolov5_defaults.schedule, distillation=dict(teacher=None))
train_cfg = dict(max_epochs=300)
train_dataloader = dict(batch_size=8, dataset=dict(max_detail_scale=1, pipeline=_base_.yolov5_defaults.pipeline))

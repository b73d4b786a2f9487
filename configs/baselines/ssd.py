# SSD300, VGG16. Its neck and anchors work only on a 300 px square.
_base_ = ["mmdet::ssd/ssd300_coco.py", "../_base_/recipe_416.py"]
globals().update(_base_.recipe)

image_size = 300
train_dataloader.dataset.image_size = image_size
for _stage in train_dataloader.dataset.pipeline[0].stages:
    _stage.transforms[-1].update(image_size=image_size, square=True)
for _loader in (val_dataloader, test_dataloader):
    _loader.dataset.pipeline[1].update(image_size=image_size, square=True)

_vgg = dict(_delete_=True, type="ImageNet", repo="timm/vgg16.tv_in1k", new=["features.31", "features.33"])
model = dict(
    data_preprocessor=dict(std=[58.395, 57.12, 57.375]),
    backbone=dict(init_cfg=_vgg),
    bbox_head=dict(type="PredictingSSDHead", num_classes=2),
    test_cfg=dict(score_thr=0.001),
)
optim_wrapper.optimizer.lr = 0.001  # it has no normalisation

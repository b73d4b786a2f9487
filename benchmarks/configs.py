"""Our config and the stock one, set to the same workload: mosaics of 640 x 640 px."""

from pathlib import Path

import mmyolo
from mmengine.config import Config

from insulator_plugin.apis.config import load_config


def build_mosaic_options() -> dict:
    """Return the config options for YOLOv5's own augmentation."""
    return {"train_dataloader.dataset.pipeline": load_config("ac_yolo_s_paper").train_dataloader.dataset.pipeline}


def build_stock_config(coco_root: Path, classes: list[str], num_workers: int, batch_size: int) -> Config:
    """Return MMYOLO's YOLOv5s config without its albumentations step, which fails on that library's current version."""
    cfg = Config.fromfile(
        Path(mmyolo.__file__).parent / ".mim/configs/yolov5/yolov5_s-v61_syncbn_fast_8xb16-300e_coco.py"
    )
    dataset = cfg.train_dataloader.dataset
    dataset.pipeline = [step for step in dataset.pipeline if step.type != "mmdet.Albu"]
    dataset.update(
        data_root=str(coco_root), ann_file="annotations/instances_train.json", data_prefix=dict(img="images")
    )
    dataset.metainfo = dict(classes=classes)
    cfg.train_dataloader.update(batch_size=batch_size, num_workers=num_workers, persistent_workers=num_workers > 0)
    cfg.model.bbox_head.head_module.num_classes = len(classes)
    cfg.update(val_dataloader=None, val_evaluator=None, val_cfg=None, log_level="ERROR")
    cfg.default_hooks.checkpoint = None
    return cfg

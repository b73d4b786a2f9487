"""What a toolbox's model assumes about its own data pipeline, which the shared recipe replaces."""

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.letterbox import STRIDE

from .derived_config import DATALOADER_KEYS, iterate_nested_dicts

# These take only the batches of yolov5_collate.
_MMYOLO_PREPROCESSORS = ("YOLOv5DetDataPreprocessor", "PPYOLOEDetDataPreprocessor")
_MMYOLO_BATCH_RESIZES = ("YOLOXBatchSyncRandomResize", "PPYOLOEBatchRandomResize")


def _get_type_name(component: dict) -> str:
    return str(component.get("type")).rpartition(".")[2]


def _adapt_preprocessor(cfg: Config) -> None:
    preprocessor = cfg.model.get("data_preprocessor") or {}
    if _get_type_name(preprocessor) not in _MMYOLO_PREPROCESSORS or cfg.train_dataloader.get("collate_fn"):
        return
    preprocessor["type"] = "mmdet.DetDataPreprocessor"
    augments = preprocessor.get("batch_augments") or ()
    preprocessor["batch_augments"] = [a for a in augments if _get_type_name(a) not in _MMYOLO_BATCH_RESIZES] or None
    strides = [stride for node in iterate_nested_dicts(cfg.model) for stride in node.get("featmap_strides", ())]
    if max(strides, default=0) > STRIDE:  # a P6 model
        preprocessor["pad_size_divisor"] = max(strides)


def _adapt_to_fixed_size(cfg: Config) -> None:
    """Make the crops and the test images squares of the model's ``input_size``, if it has one, as SSD does."""
    sizes = [node["input_size"] for node in iterate_nested_dicts(cfg.model) if "input_size" in node]
    nodes = list(iterate_nested_dicts([cfg.get(key) for key in DATALOADER_KEYS]))
    if not sizes or any(node.get("square") for node in nodes):
        return
    cfg.image_size = sizes[0]
    for node in nodes:
        if "image_size" in node:
            node["image_size"] = sizes[0]
        if node.get("type") in ("RandomTileCrop", "LoadLetterboxed"):
            node["square"] = True


def adapt_stock_model(cfg: Config) -> None:
    """Change ``cfg`` in place so that its model takes the recipe's batches. The network and its weights do not change.

    Raises:
        InputError: If the model needs labels other than boxes.
    """
    if not (cfg.get("model") and cfg.get("train_dataloader")):
        return
    for node in iterate_nested_dicts(cfg.model):
        if key := next((key for key in ("mask_head", "loss_mask", "loss_pose", "angle_coder") if node.get(key)), None):
            raise InputError(f"{cfg.filename}: model has {key}, but the data has only boxes; use a box detector")
    _adapt_preprocessor(cfg)
    _adapt_to_fixed_size(cfg)

# The shared recipe at the DSMH paper's input size and with its two classes.
_base_ = "./recipe.py"

image_size = 416
for _name in ("train_dataloader", "val_dataloader", "test_dataloader"):
    _base_.recipe[_name].dataset.metainfo.classes = ["defect", "insulator"]
_nodes = [_base_.recipe, _base_.yolov5_defaults]
while _nodes:
    _node = _nodes.pop()
    if isinstance(_node, dict) and "image_size" in _node:
        _node["image_size"] = image_size
    _nodes += _node.values() if isinstance(_node, dict) else _node if isinstance(_node, list) else []

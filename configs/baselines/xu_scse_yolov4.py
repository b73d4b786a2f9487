# Xu et al.: MobileNetV1-YOLOv4 with scSE. The structure is inferred from its parameter count and FLOPs.
_base_ = "./mobilenetv1_yolov4.py"

model = dict(neck=dict(attention="scse"))

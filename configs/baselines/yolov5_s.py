# YOLOv5s 6.1, with the GIoU loss that the AC-YOLO paper gives its baseline.
_base_ = "../_base_/yolov5.py"

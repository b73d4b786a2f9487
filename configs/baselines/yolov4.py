# YOLOv4: CSPDarknet53 and the plain neck.
_base_ = "../_base_/yolov4.py"

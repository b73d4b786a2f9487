"""The rows of both papers' tables, by the name of the config that implements each."""

from typing import NamedTuple


class PaperRow(NamedTuple):
    """A row's name and mAP50, as its paper prints them, and its image size where the config's is another."""

    name: str
    map50: float
    image_size: int | None = None


PAPER_TABLES: dict[str, dict[str, PaperRow]] = {
    # The paper calls these three figures accuracy.
    "ac-1": {
        "yolov5_amfdh_silu": PaperRow("AMFDH + SiLU", 90.1),
        "yolov5_amfdh_hardswish": PaperRow("AMFDH + HardSwish", 89.5),
        "yolov5_amfdh": PaperRow("AMFDH + Meta-ACON", 91.2),
    },
    # The paper numbers these rows, and marks their modules in columns.
    "ac-3": {
        "yolov5_s": PaperRow("Group 1: GIoU", 88.3),
        "yolov5_awdmsm": PaperRow("Group 2: AWDMSM, GIoU", 89.8),
        "yolov5_attnc3": PaperRow("Group 3: Att-CSP, GIoU", 89.2),
        "yolov5_siou": PaperRow("Group 4: SIoU", 90.5),
        "yolov5_amfdh": PaperRow("Group 5: AMFDH, GIoU", 91.9),
        "yolov5_amfdh_awdmsm": PaperRow("Group 6: AMFDH, AWDMSM, GIoU", 92.0),
        "yolov5_amfdh_awdmsm_attnc3": PaperRow("Group 7: AMFDH, AWDMSM, Att-CSP, GIoU", 92.4),
        "ac_yolo_s": PaperRow("Group 8: AMFDH, AWDMSM, Att-CSP, SIoU", 93.4),
    },
    "ac-4": {
        "yolov5_s": PaperRow("GIoU", 90.1),
        "yolov5_ciou": PaperRow("CIoU", 89.3),
        "yolov5_siou": PaperRow("SIoU", 90.5),
    },
    "ac-5": {
        "yolov5_s": PaperRow("YOLOv5", 88.3),
        "yolox_s": PaperRow("YOLOX", 89.5),
        "yolov7_l": PaperRow("YOLOv7", 92.3),
        "yolov8_s": PaperRow("YOLOv8", 90.5),
        "retinanet": PaperRow("RetinaNet", 73.7),
        "faster_rcnn": PaperRow("Faster RCNN", 76.7),
        "ac_yolo_s": PaperRow("AC-YOLO", 93.4),
    },
    "dsmh-1": {
        "faster_rcnn": PaperRow("Faster R-CNN", 85.06, 416),
        "ssd": PaperRow("SSD", 87.57),
        "yolov3": PaperRow("YOLOv3", 91.71),
        "yolov4": PaperRow("YOLOv4", 92.44),
        "yolov5_s": PaperRow("YOLOv5s", 91.96, 416),
        "yolox_s": PaperRow("YOLOXs", 94.11, 416),
        "dsmh_yolov4": PaperRow("DSMH-YOLOv4", 96.14),
    },
    "dsmh-2": {
        "mobilenetv1_yolov4": PaperRow("MobilenetV1-YOLOv4", 87.11),
        "mobilenetv2_yolov4": PaperRow("MobilenetV2-YOLOv4", 89.71),
        "mobilenetv3_yolov4": PaperRow("MobilenetV3-YOLOv4", 89.25),
        "yolov4_dense": PaperRow("D-CSPDarknet53-YOLOv4", 91.81),
        "xu_scse_yolov4": PaperRow("Xu et al.", 92.11),
        "dsmh_yolov4": PaperRow("DSMH-YOLOv4", 96.14),
    },
    "dsmh-3": {
        "yolov4": PaperRow("YOLOv4", 92.44),
        "yolov4_dense": PaperRow("Algorithm 1", 91.81),
        "yolov4_sa": PaperRow("Algorithm 2", 94.40),
        "yolov4_4head": PaperRow("Algorithm 3", 94.39),
        "yolov4_dense_sa": PaperRow("Algorithm 4", 94.31),
        "yolov4_dense_4head": PaperRow("Algorithm 5", 94.67),
        "dsmh_yolov4": PaperRow("DSMH-YOLOv4", 96.14),
    },
}

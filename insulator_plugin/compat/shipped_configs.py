"""Which config files are the product's. In a checkout, users keep their own in configs/ too."""

SHIPPED_NAMES_BY_DIRECTORY = {
    "_base_": """
        recipe recipe_416 yolov4 yolov5
    """,
    "ablations": """
        yolov4_4head yolov4_dense yolov4_dense_4head yolov4_dense_sa yolov4_sa yolov5_amfdh yolov5_amfdh_awdmsm
        yolov5_amfdh_awdmsm_attnc3 yolov5_amfdh_hardswish yolov5_amfdh_silu yolov5_attnc3 yolov5_awdmsm yolov5_ciou
        yolov5_siou
    """,
    ".": """
        ac_yolo_s ac_yolo_s_paper ac_yolo_s_sgd dsmh_yolov4 dsmh_yolov4_paper inspector inspector_slim
        inspector_slim_distill
    """,
    "baselines": """
        faster_rcnn mobilenetv1_yolov4 mobilenetv2_yolov4 mobilenetv3_yolov4 mobilenetv3_yolov4_paper retinanet ssd
        xu_scse_yolov4 yolov3 yolov4 yolov5_s yolov7_l yolov8_s yolox_s
    """,
}

# The papers' trained models. docs/results.md has their commands.
Collections:
  - Name: AC-YOLO
    README: docs/ac-yolo.md
  - Name: DSMH-YOLOv4
    README: docs/dsmh-yolov4.md

Models:
  - Name: ac_yolo_s
    In Collection: AC-YOLO
    Config: configs/ac_yolo_s.py
    Weights: insulator_plugin/ac_yolo_s.pth
    Metadata:
      Training Data: [idd]
      Training Resources: 2 CPU cores for 30 minutes
    Results:
      - Task: Object Detection
        Dataset: idd test
        Metrics: {box AP50: 56.3, box AP: 29.5}
      - Task: Object Detection
        Dataset: idd seen
        Metrics: {box AP50: 75.9, box AP: 38.3}
  - Name: dsmh_yolov4
    In Collection: DSMH-YOLOv4
    Config: configs/dsmh_yolov4.py
    Weights: insulator_plugin/dsmh_yolov4.pth
    Metadata:
      Training Data: [idd, glass]
      Training Resources: 2 CPU cores for 27 minutes
    Results:
      - Task: Object Detection
        Dataset: idd test
        Metrics: {box AP50: 58.3, box AP: 26.2}

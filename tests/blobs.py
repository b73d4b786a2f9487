"""A fake detector with known outputs: blue blobs are insulators, red ones are broken, green ones flashover.

Like a real detector, it misses objects smaller than 6 px.
"""

import cv2
import numpy as np
from helpers import write_image

from insulator_inspect.inference.model_info import Calibration, ModelInfo
from insulator_inspect.structures.detections import Detections

CLASSES = ["insulator", "flashover", "broken"]
SCORES = (0.9, 0.6, 0.8)
_CALIBRATION = Calibration(dict.fromkeys(CLASSES, 0.5), {name: [0.95] * 50 + [0.3] * 30 for name in CLASSES})
MODEL_INFO = ModelInfo(
    "blobs",
    CLASSES,
    dict(insulator="insulator", flashover="defect", broken="defect"),
    640,
    dict(insulator=370, flashover=30, broken=30),
    0.5,
    "fp16",
    dict(fast=_CALIBRATION, closer=_CALIBRATION),
)


def detect_blobs(image):
    rows = []
    for label, score in enumerate(SCORES):
        mask = (image[..., label] > 160).astype(np.uint8)
        for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask)[2][1:]:
            rows += [(x, y, x + width, y + height, score, label)] * int(min(width, height) >= 6)
    table = np.reshape(rows, (-1, 6)).astype(np.float32)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(int))


class BlobBackend:
    name, batch_size, calls = "blobs", 1, 0

    def __init__(self, info=MODEL_INFO):
        self.metadata = info.to_json()

    def __call__(self, image):
        self.calls += 1
        boxes = detect_blobs(image[0])
        return [boxes.xyxy[None], (np.eye(3)[boxes.labels] * boxes.scores[:, None])[None]]


def draw_blobs(size_wh=(1280, 960), **boxes):
    """BGR pixels. Each keyword is a class, with a list of xyxy boxes."""
    image = np.full((size_wh[1], size_wh[0], 3), 60, np.uint8)
    for name, class_boxes in boxes.items():
        for left, top, right, bottom in class_boxes:
            image[top:bottom, left:right, CLASSES.index(name)] = 255
    return image


INSULATOR_XYXY, BROKEN_XYXY, FLASHOVER_XYXY = (200, 300, 1000, 460), (400, 340, 460, 400), (800, 360, 840, 400)
HEALTHY_IMAGE = draw_blobs(insulator=[INSULATOR_XYXY])
BROKEN_IMAGE = draw_blobs(insulator=[INSULATOR_XYXY], broken=[BROKEN_XYXY])
TWO_DEFECT_IMAGE = draw_blobs(insulator=[INSULATOR_XYXY], broken=[BROKEN_XYXY], flashover=[FLASHOVER_XYXY])
EMPTY_IMAGE = draw_blobs()


def save_image(path, image, position=None, **options):
    gps = position and {
        1: "NS"[position[0] < 0],
        2: (abs(position[0]), 0, 0),
        3: "EW"[position[1] < 0],
        4: (abs(position[1]), 0, 0),
    }
    return write_image(path, np.ascontiguousarray(image[..., ::-1]), gps=gps, **options)

"""Verifies that an exported graph gives its checkpoint's boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample

from insulator_inspect.inference.onnx_detector import OnnxDetector
from insulator_inspect.io.images import read_image
from insulator_inspect.structures.box_ops import compute_iou
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.errors import OperationFailedError
from insulator_inspect.utils.letterbox import compute_padded_size, pad_image

IMAGE_COUNT = 6
BOX_COUNT = 100  # the checkpoint's top boxes in each image, taken before NMS, which a rounding error could change
MAX_SCORE_GAP = 0.02
MIN_IOU = 0.95
MAX_INT8_SCORE_GAP = 0.25
MIN_INT8_IOU = 0.3


@torch.no_grad()
def _predict_top_boxes(model: Any, canvas: np.ndarray) -> Detections:
    shape = canvas.shape[:2]
    sample = DetDataSample(metainfo=dict(ori_shape=shape, img_shape=shape, scale_factor=(1.0, 1.0)))
    data = model.data_preprocessor(dict(inputs=[torch.from_numpy(canvas).permute(2, 0, 1)], data_samples=[sample]))
    settings = type(model.bbox_head.test_cfg)(score_thr=0, nms_pre=BOX_COUNT, multi_label=True)
    outputs = model.bbox_head(model.extract_feat(data["inputs"]))
    (instances,) = model.bbox_head.predict_by_feat(
        *outputs, batch_img_metas=[sample.metainfo], cfg=settings, with_nms=False
    )
    return Detections(*(column.cpu().numpy() for column in (instances.bboxes, instances.scores, instances.labels)))


def verify_exported_boxes(model: Any, detector: OnnxDetector, paths: Sequence[Path], is_int8: bool = False) -> int:
    """Raise unless the graph has each of the checkpoint's top boxes, and return how many were compared.

    Each image is cropped to at most 3:2, and every second one is transposed, to expose swapped axes or a fixed shape.
    """
    max_score_gap, min_iou = (MAX_INT8_SCORE_GAP, MIN_INT8_IOU) if is_int8 else (MAX_SCORE_GAP, MIN_IOU)
    compared, size = 0, detector.info.image_size
    for index, path in enumerate(paths[:: max(len(paths) // IMAGE_COUNT, 1)][:IMAGE_COUNT]):
        image = read_image(path, size)[0]
        image = (image if image.shape[1] == size else cv2.transpose(image))[: size * 2 // 3]
        image = cv2.transpose(image) if index % 2 else image
        canvas = pad_image(image, canvas_wh := compute_padded_size((image.shape[1], image.shape[0])))
        try:
            (xyxy,), (scores,) = detector.backend(canvas[None])[:2]
        except RuntimeError as error:
            raise OperationFailedError(
                f"The exported graph does not run at {canvas_wh}: {str(error).splitlines()[-1]}"
            ) from error
        expected = _predict_top_boxes(model, canvas)
        expected = expected[(expected.xyxy[:, 2:] - expected.xyxy[:, :2]).min(1) >= 2]
        same_score = np.abs(scores[:, expected.labels].T - expected.scores[:, None]) <= max_score_gap
        same = (same_score & (compute_iou(expected.xyxy, xyxy.clip(0, np.tile(canvas_wh, 2))) >= min_iou)).any(1)
        if not same.all():
            raise OperationFailedError(
                f"{path}: the exported graph lacks {(~same).sum()} of the checkpoint's {len(same)} best boxes"
                + ("; omit --int8" if is_int8 else "")
            )
        compared += len(same)
    if not compared:
        raise OperationFailedError("The checkpoint gives no boxes, so the exported graph could not be compared with it")
    return compared

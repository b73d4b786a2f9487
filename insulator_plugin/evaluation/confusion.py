"""The confusion matrix of a detector."""

import numpy as np

from insulator_inspect.structures import box_ops

from .matching import EvaluationSample

MIN_IOU = 0.5


def compute_confusion_matrix(sample: EvaluationSample, num_classes: int) -> np.ndarray:
    """Match the boxes of one image greedily: pairs of one class first, and then by descending IoU.

    Args:
        sample: Ground truth and thresholded detections.
        num_classes: The number of classes, without background.

    Returns:
        (num_classes + 1, num_classes + 1) counts, indexed by [ground truth, detection], with background last.
    """
    matrix = np.zeros((num_classes + 1, num_classes + 1), int)
    iou = box_ops.compute_iou(sample.gt_xyxy, sample.xyxy)
    priority = np.where(sample.gt_labels[:, None] == sample.labels, iou + 1, iou)
    unmatched_gts, unmatched_detections = set(range(len(sample.gt_labels))), set(range(len(sample.labels)))
    pairs = sorted(np.argwhere(iou >= MIN_IOU).tolist(), key=lambda pair: -priority[pair[0], pair[1]])
    for gt_index, detection_index in pairs:
        if gt_index in unmatched_gts and detection_index in unmatched_detections:
            matrix[sample.gt_labels[gt_index], sample.labels[detection_index]] += 1
            unmatched_gts.remove(gt_index)
            unmatched_detections.remove(detection_index)
    is_in_crowd = box_ops.compute_iof(sample.xyxy, sample.crowd_xyxy) >= MIN_IOU
    is_ignored = (is_in_crowd & (sample.labels[:, None] == sample.crowd_labels)).any(1)
    unmatched_detections -= set(np.flatnonzero(is_ignored).tolist())
    np.add.at(matrix[:, num_classes], sample.gt_labels[list(unmatched_gts)], 1)
    np.add.at(matrix[num_classes], sample.labels[list(unmatched_detections)], 1)
    return matrix

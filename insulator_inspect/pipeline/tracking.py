"""Links the defect detections of consecutive video frames into tracks, by optical flow between their previews."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..geometry.assignment import assign_greedily
from ..io.images import UnreadableImageError, decode_image
from ..store.database import Store
from ..structures.box_ops import compute_box_sizes
from ..structures.results import InspectionResult

MAX_MISSED_FRAMES = 2  # inspected frames without a detection, after which a track ends
MAX_CENTER_OFFSET = 0.4  # between the predicted and the detected box, in box sides; the next disc is at about 0.55
MAX_SIZE_RATIO = 2.0
_MAX_ROUND_TRIP_ERROR_PX = 1.5
_MAX_GRAY_DIFFERENCE = 25
_MIN_TRACKED_POINTS = 3
_SAMPLE_POINTS = np.array([(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1)])  # in fractions of a box


class _TrackEnd(NamedTuple):
    frame_index: int
    label: str
    xyxy: np.ndarray  # in preview pixels


def _compute_flow(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) locations of ``points`` in ``second``, and an (N,) mask of those that were found."""
    moved_points, is_found, differences = cv2.calcOpticalFlowPyrLK(first, second, points, points.copy(), maxLevel=4)
    return moved_points, (is_found.ravel() == 1) & (differences.ravel() < _MAX_GRAY_DIFFERENCE)


def predict_boxes(first: np.ndarray, second: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """Translate boxes by the median optical flow of nine points on each.

    The flow is local because a string moves much faster through the frame than the ground behind it.

    Args:
        first: A grayscale image.
        second: A later one of the same size.
        xyxy: (N, 4) boxes in ``first``.

    Returns:
        (N, 4) boxes in ``second``. A row is NaN if its points fail a forward-backward check.
    """
    points = xyxy[:, None, :2] + _SAMPLE_POINTS * compute_box_sizes(xyxy)[:, None]
    points = points.reshape(-1, 2).astype(np.float32)
    moved_points, is_found = _compute_flow(first, second, points)
    returned_points, is_returned = _compute_flow(second, first, moved_points)
    is_consistent = np.linalg.norm(returned_points - points, axis=1) < _MAX_ROUND_TRIP_ERROR_PX
    masks = (is_found & is_returned & is_consistent).reshape(len(xyxy), -1)
    shifts = (moved_points - points).reshape(len(xyxy), -1, 2)
    predictions = np.full(xyxy.shape, np.nan)
    for index in np.flatnonzero(masks.sum(1) >= _MIN_TRACKED_POINTS):
        predictions[index] = xyxy[index] + np.tile(np.median(shifts[index, masks[index]], axis=0), 2)
    return predictions


def _compute_affinities(detected: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return (D, P) values that are positive for boxes of similar location and size."""
    detected_sides = np.maximum(compute_box_sizes(detected).max(1), 1)[:, None]
    predicted_sides = np.maximum(compute_box_sizes(predicted).max(1), 1)
    offsets = (detected[:, None, :2] + detected[:, None, 2:] - predicted[:, :2] - predicted[:, 2:]) / 2
    longer_sides = np.maximum(detected_sides, predicted_sides)
    has_similar_size = longer_sides <= MAX_SIZE_RATIO * np.minimum(detected_sides, predicted_sides)
    return np.where(has_similar_size, MAX_CENTER_OFFSET - np.linalg.norm(offsets, axis=2) / longer_sides, 0)


def _read_gray_preview(path: Path) -> np.ndarray | None:
    try:
        return cv2.cvtColor(decode_image(path)[0], cv2.COLOR_BGR2GRAY)
    except UnreadableImageError:
        return None


def track_defects(frames: Sequence[InspectionResult], report_directory: Path) -> list[list[int | None]]:
    """Assign a track number to each defect box of one video.

    Args:
        frames: The results of the video's inspected frames, in time order.
        report_directory: The directory that holds their previews.

    Returns:
        For each frame, a list parallel to its ``boxes``. It has None for boxes that are not defects, and for all boxes
        of a frame whose preview cannot be read. No number occurs twice in a frame.
    """
    tracks: list[list[int | None]] = [[None] * len(frame["boxes"]) for frame in frames]
    track_ends: dict[int, _TrackEnd] = {}
    previews: dict[int, np.ndarray] = {}
    new_numbers = count()
    for frame_index, frame in enumerate(frames):
        box_indices = [index for index, box in enumerate(frame["boxes"]) if box["role"] == "defect"]
        if not box_indices or (preview := _read_gray_preview(report_directory / frame["preview"])) is None:
            continue
        previews = {
            index: earlier_preview
            for index, earlier_preview in previews.items()
            if frame_index - index <= MAX_MISSED_FRAMES + 1 and earlier_preview.shape == preview.shape
        }
        track_ends = {number: end for number, end in track_ends.items() if end.frame_index in previews}
        numbers = list(track_ends)
        predicted = np.reshape([end.xyxy for end in track_ends.values()], (-1, 4))
        for index, earlier_preview in previews.items():
            if any(mask := [end.frame_index == index for end in track_ends.values()]):
                predicted[mask] = predict_boxes(earlier_preview, preview, predicted[mask])

        boxes = [frame["boxes"][index] for index in box_indices]
        detected = np.array([box["xyxy"] for box in boxes]) * (preview.shape[1] / frame["width"])
        has_same_label = np.array([[box["label"] == end.label for end in track_ends.values()] for box in boxes], bool)
        assignment = assign_greedily(_compute_affinities(detected, predicted) * has_same_label)
        for row, box_index in enumerate(box_indices):
            number = numbers[assignment[row]] if row in assignment else next(new_numbers)
            tracks[frame_index][box_index] = number
            track_ends[number] = _TrackEnd(frame_index, boxes[row]["label"], detected[row])
        previews[frame_index] = preview
    return tracks


def update_tracks(store: Store) -> None:
    """Store the ``tracks`` of each video that has a frame without them."""
    for result in store.list_untracked_results():
        images = store.read_images(result)
        frames = [image for image in images if "frame" in image]
        for frame, tracks in zip(frames, track_defects(frames, store.directory), strict=True):
            frame["tracks"] = tracks
        store.replace_images(result, images)

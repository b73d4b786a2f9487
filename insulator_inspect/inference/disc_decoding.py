"""Decodes a network's disc map into disc positions."""

import cv2
import numpy as np

from ..structures.discs import (
    DISC_MAP_STRIDE,
    LOGIT_CHANNEL_COUNT,
    OFFSET_UNIT,
    REFERENCE_PITCH_PX,
    DiscChannel,
    Discs,
)

MIN_DISC_SCORE = 0.25
MAX_DISCS = 600  # in one pass
SAME_DISC_DISTANCE = 0.45  # in pitches
MAX_LOG_PITCH = 5


def _suppress_duplicates(discs: Discs) -> Discs:
    """Drop each position that is close to a better one. A large disc's peak is wide, and may have several maxima."""
    distances = np.abs(discs.points[:, None] - discs.points)
    is_duplicate = np.triu(distances < SAME_DISC_DISTANCE * discs.pitches[:, None], 1).any(0)
    return discs[~is_duplicate]


def decode_disc_map(disc_map: np.ndarray) -> Discs:
    """Return the local maxima of a (len(DiscChannel), H, W) map, in input pixels and descending score order."""
    heat = disc_map[DiscChannel.POSITION]
    min_logit = np.log(MIN_DISC_SCORE / (1 - MIN_DISC_SCORE))
    rows, columns = np.nonzero((heat > min_logit) & (heat == cv2.dilate(heat, np.ones((3, 3)))))
    order = np.argsort(-heat[rows, columns], kind="stable")[:MAX_DISCS]
    rows, columns = rows[order], columns[order]
    values = disc_map[:, rows, columns].astype(float)
    scores, missing_scores, end_scores = 0.5 + 0.5 * np.tanh(values[:LOGIT_CHANNEL_COUNT] / 2)  # cannot overflow
    pitches = REFERENCE_PITCH_PX * np.exp(values[DiscChannel.LOG_PITCH].clip(-MAX_LOG_PITCH, MAX_LOG_PITCH))
    angles = np.arctan2(values[DiscChannel.SIN_DOUBLE_ANGLE], values[DiscChannel.COS_DOUBLE_ANGLE]) / 2
    offsets = OFFSET_UNIT * pitches * (values[DiscChannel.OFFSET_X] + 1j * values[DiscChannel.OFFSET_Y])
    points = DISC_MAP_STRIDE * (columns + 0.5 + 1j * (rows + 0.5)) + offsets
    return _suppress_duplicates(Discs(points, pitches * np.exp(1j * angles), scores, missing_scores, end_scores))

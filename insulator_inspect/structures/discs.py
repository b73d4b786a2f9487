"""Disc positions, strings of them, and the layout of the network output that locates them.

Points and vectors are complex numbers x + iy, so that one division expresses a point in a string's own frame.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

DISC_MAP_STRIDE = 4
REFERENCE_PITCH_PX = 16
OFFSET_UNIT = 0.25  # in pitches


class DiscChannel(IntEnum):
    """The channels of a disc map. All but the first describe the position that is nearest to the cell.

    The pitch is the distance between neighboring positions. The string's angle is doubled, since it has no direction.
    """

    POSITION = 0  # logit
    MISSING = 1  # logit
    END = 2  # logit
    OFFSET_X = 3  # from the cell's center, in OFFSET_UNIT
    OFFSET_Y = 4
    LOG_PITCH = 5  # relative to REFERENCE_PITCH_PX
    COS_DOUBLE_ANGLE = 6
    SIN_DOUBLE_ANGLE = 7


LOGIT_CHANNEL_COUNT = DiscChannel.OFFSET_X.value


@dataclass(frozen=True, eq=False)
class Discs:
    """Detected disc positions, with ``len`` and NumPy-style indexing. A position may have lost its shell.

    Attributes:
        points: (N,) complex centers in pixels.
        steps: (N,) complex vectors from a position to a neighbor, in either direction.
        scores: (N,) confidence that there is a position.
        missing_scores: (N,) confidence that its shell is missing.
        end_scores: (N,) confidence that it is the first or the last of its string.
    """

    points: np.ndarray
    steps: np.ndarray
    scores: np.ndarray
    missing_scores: np.ndarray
    end_scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: slice | np.ndarray) -> Discs:
        return Discs(*(column[index] for column in vars(self).values()))

    @property
    def pitches(self) -> np.ndarray:
        """(N,) lengths of ``steps``."""
        return np.abs(self.steps)


@dataclass(frozen=True, eq=False)
class InsulatorString:
    """The consecutive positions of one string of discs, including those between detected ones.

    Attributes:
        points: (N,) complex centers in pixels.
        scores: (N,) confidence that there is a position, or 0 where it is interpolated.
        missing_scores: (N,) confidence that its shell is missing, or NaN where it is interpolated.
        is_whole: Whether both ends are visible.
        is_counted: Whether N is certain enough to report as the string's number of discs.
    """

    points: np.ndarray
    scores: np.ndarray
    missing_scores: np.ndarray
    is_whole: bool
    is_counted: bool

    @cached_property
    def pitches(self) -> np.ndarray:
        """(N,) distances between neighboring positions."""
        return np.abs(np.gradient(self.points))


def is_inside_box(points: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """Return (N,): whether each complex point lies in the (4,) box."""
    left, top, right, bottom = xyxy
    return (points.real >= left) & (points.real <= right) & (points.imag >= top) & (points.imag <= bottom)

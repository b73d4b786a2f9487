"""The coordinate frame of a label file that declares another size than its upright image has."""

from typing import NamedTuple

import numpy as np

from insulator_inspect.io.images import ImageHeader

_MIRRORED_ORIENTATIONS = ((6, 7), (7, 8))  # the EXIF orientations that mirror x, and y, after they transpose


class DeclaredFrame(NamedTuple):
    """Converts (N, 4) xyxy boxes between a file's coordinates and pixels of the upright image.

    Attributes:
        size_wh: The size that the file declares.
        header: The image's upright size and EXIF orientation.
        is_sideways: Whether the file refers to the pixels as stored, with an EXIF orientation from 5 to 8.
    """

    size_wh: tuple[float, float]
    header: ImageHeader
    is_sideways: bool

    @property
    def _scale(self) -> np.ndarray:
        return np.tile(np.divide(self.header.size_wh, self.size_wh[::-1] if self.is_sideways else self.size_wh), 2)

    def _mirror(self, xyxy: np.ndarray) -> np.ndarray:
        mirrored = xyxy.copy()
        for axis, orientations in enumerate(_MIRRORED_ORIENTATIONS):
            if self.header.orientation in orientations:
                mirrored[:, [axis, axis + 2]] = self.header.size_wh[axis] - xyxy[:, [axis + 2, axis]]
        return mirrored

    def map_to_image(self, xyxy: np.ndarray) -> np.ndarray:
        """Return the file's boxes in pixels of the upright image."""
        return self._mirror(xyxy[:, [1, 0, 3, 2]] * self._scale) if self.is_sideways else xyxy * self._scale

    def map_from_image(self, xyxy: np.ndarray) -> np.ndarray:
        """Return the upright image's boxes in the file's coordinates."""
        return (self._mirror(xyxy) / self._scale)[:, [1, 0, 3, 2]] if self.is_sideways else xyxy / self._scale

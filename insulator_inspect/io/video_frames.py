"""Conversion of a decoded video frame to the pixels that a player shows."""

from pathlib import Path

import av
import numpy as np

from .images import UnreadableImageError

# By matrix coefficients code of ITU-T H.273. libswscale refuses both. 3 is reserved, and so states no matrix. 10 is
# BT.2020 with constant luminance, which has the same grays as the non-constant form and similar colors.
_SUBSTITUTE_COLORSPACES = {3: "default", 10: "bt2020"}


def _is_mirrored(frame: av.VideoFrame) -> bool:
    """Return whether the 3 x 3 display matrix has a reflection."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return bool(np.linalg.det(matrix[:2, :2]) < 0)


def convert_to_upright_bgr(frame: av.VideoFrame, path: Path) -> np.ndarray:
    """Return (H, W, 3) BGR uint8 pixels, rotated and mirrored by the display matrix.

    Raises:
        UnreadableImageError: If FFmpeg cannot convert the pixel format or color space. It names ``path``.
    """
    colorspace = _SUBSTITUTE_COLORSPACES.get(frame.colorspace)
    try:
        # More threads would be started for each frame.
        image = frame.reformat(format="bgr24", src_colorspace=colorspace, threads=1).to_ndarray()
    except (av.FFmpegError, OSError, ValueError) as error:
        raise UnreadableImageError(
            path,
            f"its frames ({frame.format.name}, H.273 color matrix {frame.colorspace}) cannot be converted to RGB; "
            "export the video in BT.709",
        ) from error
    if _is_mirrored(frame):
        image = image[::-1]  # frame.rotation is that of the x axis, so the reflection is one of the y axis
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))

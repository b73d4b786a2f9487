"""The reviewed images of a report, for training and for conversion to other annotation formats."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..io.source_locator import SourceLocator, read_source_image
from ..store.opening import read_store
from ..store.register import Register
from ..structures.results import get_image_size
from ..utils.errors import InputError


class LabeledBox(NamedTuple):
    """A box in pixels of the upright, full-size image. ``role`` is ``insulator``, ``defect`` or ``other``."""

    label: str
    role: str
    xyxy: tuple[float, float, float, float]


class ReviewedImage(NamedTuple):
    """An image or a video frame on which the reviewer made a decision.

    Attributes:
        name: The file's path in the report.
        source_path: The file, verified by its content ID, or None if it was not found.
        frame: The frame number in a video, or None.
        time_s: The frame's time, or None.
        size_wh: The upright size, in pixels.
        tower: The tower's name, or None. Images of one tower belong in the same split.
        confirmed: Confirmed and drawn boxes, with the reviewer's classes and coordinates. A repair changes none.
        dismissed: Boxes that the reviewer rejected. One may overlap a confirmed box, as a duplicate of it does.
        unreviewed: Detections that the reviewer did not see, including those decided in another frame of a track,
            and the boxes of a defect that was closed as a mistake.
        is_fully_checked: Whether everything outside ``confirmed`` and ``unreviewed`` is background.
    """

    name: str
    source_path: Path | None
    frame: int | None
    time_s: float | None
    size_wh: tuple[int, int]
    tower: str | None
    confirmed: list[LabeledBox]
    dismissed: list[LabeledBox]
    unreviewed: list[LabeledBox]
    is_fully_checked: bool

    def read_pixels(self) -> np.ndarray:
        """Decode the image or the frame, as (H, W, 3) BGR uint8.

        Raises:
            InputError: The source file was not found, or cannot be decoded.
        """
        if self.source_path is None:
            raise InputError(f"{self.name}: source file not found; run insulator-review REPORT --photos DIR once")
        return read_source_image(self.source_path, self.time_s)


def read_reviewed_images(report_directory: Path, source_directories: Sequence[Path] = ()) -> list[ReviewedImage]:
    """Return the images that have a confirmed, drawn or dismissed box, or that are marked as fully checked.

    This reads the latest saved decisions, even while ``insulator-review`` runs, and writes nothing to the report.

    Args:
        report_directory: A directory for which ``is_report_directory`` is true.
        source_directories: Where to look for source files, besides the user's cache and beside the report.

    Raises:
        InputError: The directory is not a report, or is of a later format.
    """
    with read_store(report_directory) as store:
        register = Register(store)
    locator, images = SourceLocator(report_directory, register.flight.name, source_directories), []
    for image_key, result in register.boxes.images.items():
        if not register.log.has_image(image_key):
            continue
        review = register.review_image(image_key, result)
        boxes: dict[str, list[LabeledBox]] = dict(confirmed=[], dismissed=[], unreviewed=[])
        for box in review["boxes"]:
            state = "unreviewed" if box["is_propagated"] else box["state"]
            x1, y1, x2, y2 = box["xyxy"]
            boxes[state].append(LabeledBox(box["label"], box["role"] or "other", (x1, y1, x2, y2)))
        if boxes["confirmed"] or boxes["dismissed"] or review["is_fully_checked"]:
            image = ReviewedImage(
                name=result["path"],
                source_path=locator.find_source(result),
                frame=result.get("frame"),
                time_s=result.get("time_s"),
                size_wh=get_image_size(result),
                tower=register.get_tower_name(image_key),
                is_fully_checked=review["is_fully_checked"],
                **boxes,
            )
            images.append(image)
    return images

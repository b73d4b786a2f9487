"""Maps boxes to the upright image when their file declares another size: resized images, or EXIF rotation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from insulator_inspect.io.images import ImageHeader

from .coco_ids import CocoEntry
from .declared_frame import DeclaredFrame
from .readers.raw_annotation import RawAnnotation
from .structures import ValidationIssue

SIZE_TOLERANCE, SIZE_TOLERANCE_PX = 0.01, 1.5  # rounding, and boxes drawn just past the border
MAX_OVERHANG = 0.1  # as a fraction of the size; a box that extends further was drawn at another size


def _add_tolerance(size_wh: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.add(size_wh, np.maximum(np.multiply(size_wh, SIZE_TOLERANCE), SIZE_TOLERANCE_PX))


def _is_same_size(a: Sequence[float] | np.ndarray, b: Sequence[float]) -> bool:
    return bool((a <= _add_tolerance(b)).all() and (b <= _add_tolerance(a)).all())


def _is_same_aspect(declared_wh: Sequence[float], size_wh: Sequence[float]) -> bool:
    return _is_same_size(np.multiply(declared_wh, max(size_wh) / max(declared_wh)), size_wh)


@dataclass
class PairedAnnotation:
    """The annotations of one file for one image."""

    raw_annotation: RawAnnotation
    image: Path
    header: ImageHeader

    @cached_property
    def xyxy(self) -> np.ndarray:
        """(N, 4) boxes and then crowd regions, as written."""
        boxes = self.raw_annotation.boxes + self.raw_annotation.crowds
        return np.array([box.xyxy for box in boxes], float).reshape(-1, 4)

    @property
    def declared_wh(self) -> tuple[float, float]:
        """The size that the file declares, or else the image's."""
        return self.raw_annotation.declared_wh or self.header.size_wh

    @cached_property
    def is_sideways(self) -> bool:
        """Whether the declared size has the shape of the pixels as stored, before their EXIF rotation."""
        size_wh = self.header.size_wh
        if self.header.orientation < 5 or _is_same_aspect(self.declared_wh, size_wh):
            return False
        return _is_same_aspect(self.declared_wh, size_wh[::-1])

    @cached_property
    def is_mismatched(self) -> bool:
        """Whether the declared size differs from the image's by more than rounding."""
        return self.declared_wh != self.header.size_wh and not _is_same_size(self.declared_wh, self.header.size_wh)

    @property
    def declared_frame(self) -> DeclaredFrame:
        """The frame that the boxes are in, if the declared size is right."""
        return DeclaredFrame(self.declared_wh, self.header, self.is_sideways)

    @property
    def can_rescale(self) -> bool:
        """Whether the boxes fit the declared size, and that size has the image's aspect ratio."""
        fits_declared = self.fits_inside(self.declared_wh, MAX_OVERHANG)
        return fits_declared and (self.is_sideways or _is_same_aspect(self.declared_wh, self.header.size_wh))

    def fits_inside(self, size_wh: Sequence[float], overhang: float = 0) -> bool:
        """Return whether all boxes end within ``size_wh``, enlarged by the fraction ``overhang``."""
        return bool((self.xyxy[:, 2:] <= _add_tolerance(size_wh) * (1 + overhang)).all())

    def infer_action(self) -> str | None:
        """Return ``rescale`` or ``keep`` if this file's own boxes show which size they refer to."""
        fits_image = self.fits_inside(self.header.size_wh)
        if self.is_sideways and self.declared_wh == self.header.size_wh[::-1]:
            return "keep" if fits_image and not self.fits_inside(self.declared_wh) else "rescale"
        if fits_image:
            return None if self.fits_inside(self.declared_wh, MAX_OVERHANG) else "keep"
        return "rescale" if self.can_rescale else None


class FrameResolver:
    """Decides which size each file's boxes refer to. Boxes that fit both sizes follow the other files of a directory.

    Args:
        policy: ``rescale`` or ``keep`` for the files that remain ambiguous, or None to report them as fatal.
    """

    def __init__(self, pairs: Sequence[PairedAnnotation], policy: str | None) -> None:
        self.policy = policy
        decided = [(pair, pair.infer_action()) for pair in pairs if pair.is_mismatched]
        self.rescaled_directories = {pair.image.parent for pair, action in decided if action == "rescale"}
        self.rescaled_directories -= {pair.image.parent for pair, action in decided if action == "keep"}
        self.wrong_sizes = {(p.image.parent, p.declared_wh) for p, action in decided if action == "keep"}
        self.wrong_sizes -= {(p.image.parent, p.declared_wh) for p, action in decided if action == "rescale"}

    def _choose_action(self, pair: PairedAnnotation) -> str | None:
        directory = pair.image.parent
        if action := pair.infer_action():
            return action
        if pair.can_rescale and directory in self.rescaled_directories:
            return "rescale"
        if self.policy:
            return self.policy
        is_size_wrong = (directory, pair.declared_wh) in self.wrong_sizes
        return "keep" if is_size_wrong and pair.fits_inside(pair.header.size_wh) else None

    def is_ambiguous(self, pair: PairedAnnotation) -> bool:
        """Return whether neither the boxes nor the policy say which of two sizes the boxes refer to."""
        return pair.is_mismatched and len(pair.xyxy) > 0 and self._choose_action(pair) is None

    def list_coco_entries(self, pair: PairedAnnotation) -> list[CocoEntry]:
        """Return the pair's entries with their frames. A declared size is taken to be right unless shown wrong."""
        frame = pair.declared_frame if pair.is_mismatched and self._choose_action(pair) != "keep" else None
        return [entry._replace(frame=frame) for entry in pair.raw_annotation.coco_entries]

    def map_to_image(self, pair: PairedAnnotation, issues: list[ValidationIssue]) -> np.ndarray:
        """Return ``pair.xyxy`` in pixels of the upright image, unclipped."""
        xyxy, size_wh, source = pair.xyxy, pair.header.size_wh, str(pair.raw_annotation.source)
        if pair.raw_annotation.format == "yolo" or not len(xyxy):
            return xyxy * np.tile(size_wh, 2)
        if 0 < xyxy.max() <= 1 and (xyxy % 1).any():
            detail = (
                f"{pair.raw_annotation.format} coordinates must be pixels, but none is above 1; "
                "multiply them by the size"
            )
            issues.append(ValidationIssue("malformed label", source, detail, is_fatal=True))
        actual_size = "{} x {}".format(*size_wh)
        is_outside = not pair.fits_inside(size_wh, MAX_OVERHANG)
        if pair.raw_annotation.declared_wh is None and is_outside and self.policy != "keep":
            detail = (
                f"it declares no size, and {pair.image.name} is {actual_size}; write the size at which it was "
                "annotated into the file, or pass --size-mismatch keep to clip the boxes"
            )
            issues.append(ValidationIssue("boxes lie outside the image", source, detail, is_fatal=True))
        if not pair.is_mismatched:
            return xyxy

        declared_width, declared_height = pair.declared_wh
        detail = f"it says {declared_width:g} x {declared_height:g}, and {pair.image.name} is {actual_size}"
        action = self._choose_action(pair)
        if action == "rescale":
            rotated_kind = "labels drawn before EXIF rotation, turned upright"
            kind = rotated_kind if pair.is_sideways else "labels rescaled to the image size"
            issues.append(ValidationIssue(kind, source, detail))
            return pair.declared_frame.map_to_image(xyxy)
        if action is None:
            detail += (
                "; pass --size-mismatch rescale if the image was resized after it was annotated, "
                "or --size-mismatch keep if the declared size is wrong"
            )
        issues.append(ValidationIssue("label file gives another image size", source, detail, is_fatal=action is None))
        return xyxy

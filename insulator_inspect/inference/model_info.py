"""The metadata of an exported ONNX model. docs/formats.md describes each key."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..structures.flagging import FlagRule
from ..structures.roles import find_labels_with_role
from ..utils.errors import InputError

FORMAT_VERSION = 3
METADATA_KEY = "insulator"
BUNDLED_MODEL = Path(__file__).parents[1] / "inspector.onnx"
MIN_STRING_SIZE_RATIO = 0.5  # of a whole-string class's median diagonal, to that of the smallest insulator class


def _convert_to_percent(recall: float) -> int:
    return max(math.ceil(round(100 * recall, 6)), 1)  # 100 * 0.07 is slightly above 7


@dataclass
class Calibration:
    """The score thresholds of one mode, by class, as measured on val."""

    thresholds: dict[str, float]
    by_recall: dict[str, list[float]]  # entry i is the threshold that finds i + 1 % of the labeled boxes
    uncalibrated: list[str] = field(default_factory=list)  # classes for which val could not choose a threshold
    healthy_image_count: int = 0
    false_alarm_rate: float | None = None  # the fraction of those images that the thresholds flag
    inherited: list[str] = field(default_factory=list)  # classes that keep a threshold chosen on other data


@dataclass
class ModelInfo:
    """The classes, scales and thresholds that inspection needs."""

    name: str
    classes: list[str]
    roles: dict[str, str]
    image_size: int
    box_sizes: dict[str, float]  # each class's median diagonal in the training images, at image_size
    nms_iou: float
    weights: str  # fp16 or int8
    calibration: dict[str, Calibration] = field(default_factory=dict)  # for "fast" and "closer"
    detail_scale: float = 1.0  # the zoom, relative to image_size, at which defects were trained
    full_support_score: float = 0.0  # an insulator score below this lowers its defects' scores in proportion
    limits: str = ""  # what the model can and cannot find, for reports
    first_pass_scale: float = 1.0  # relative to image_size, of the full-frame pass that precedes ROI refinement
    standalone_defects: list[str] = field(default_factory=list)  # classes that count with no insulator around them
    multi_label_classes: list[str] = field(default_factory=list)  # those that share their box with another class
    categories: dict[str, Any] = field(default_factory=dict)  # each class's id and name in the training COCO file
    seen_datasets: list[str] = field(default_factory=list)  # the shipped models' training sets that it learned from
    has_nms: bool = False  # whether the graph suppresses, and so has the output `labels`

    def to_json(self) -> str:
        """Serialize with the format version."""
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | None, path: Path) -> ModelInfo:
        """Parse the metadata of the model at ``path``, of this format version or an earlier one."""
        if text is None:
            raise InputError(f"{path}: has no class names or thresholds; make the model with 'insulator export'")
        try:
            stored = json.loads(text)
            if (version := stored.pop("format_version")) <= FORMAT_VERSION:
                calibration = {mode: Calibration(**values) for mode, values in stored.pop("calibration").items()}
                return cls(**stored, calibration=calibration)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: its metadata is damaged ({error}); export it again") from error
        raise InputError(f"{path}: has format version {version}, and this release reads {FORMAT_VERSION}; upgrade")

    def get_labels_with_role(self, role: str) -> list[int]:
        """Return the indices of the classes that have ``role``."""
        return find_labels_with_role(self.classes, self.roles, role)

    @property
    def multi_labels(self) -> list[int]:
        """The indices of ``multi_label_classes``."""
        return [self.classes.index(name) for name in self.multi_label_classes]

    @property
    def flag_rule(self) -> FlagRule:
        """The rule by which this model's detections flag an image."""
        standalone_labels = [self.classes.index(name) for name in self.standalone_defects]
        return FlagRule(self.get_labels_with_role("defect"), self.get_labels_with_role("insulator"), standalone_labels)

    def is_string_sized(self, name: str) -> bool:
        """Return whether the boxes of class ``name`` were about as large as insulators in training."""
        sizes = [self.box_sizes[self.classes[label]] for label in self.get_labels_with_role("insulator")]
        return bool(sizes) and self.box_sizes[name] >= MIN_STRING_SIZE_RATIO * min(sizes)

    def get_string_labels(self) -> list[int]:
        """Return the classes that box a whole string: the insulators, and the standalone defects of their size."""
        whole_strings = [self.classes.index(name) for name in self.standalone_defects if self.is_string_sized(name)]
        return self.get_labels_with_role("insulator") + whole_strings

    def get_calibration(self, mode: str) -> Calibration:
        """Return the calibration of ``mode``. The mode ``tiles`` shares that of the default mode."""
        return self.calibration["fast" if mode == "fast" else "closer"]

    def get_thresholds(self, mode: str, recall: float | None = None) -> dict[str, float]:
        """Return the default thresholds, with each defect's lowered to reach ``recall`` on val, as far as it can."""
        calibration = self.get_calibration(mode)
        thresholds = dict(calibration.thresholds)
        if recall:
            for name in (self.classes[label] for label in self.get_labels_with_role("defect")):
                thresholds[name] = min([thresholds[name], *calibration.by_recall[name][: _convert_to_percent(recall)]])
        return thresholds

    def find_recall_limits(self, mode: str, recall: float) -> dict[str, int]:
        """Return the maximum recall on val, in percent, of each defect class that cannot reach ``recall``."""
        by_recall = self.get_calibration(mode).by_recall
        names = (self.classes[label] for label in self.get_labels_with_role("defect"))
        return {name: len(by_recall[name]) for name in names if len(by_recall[name]) < _convert_to_percent(recall)}

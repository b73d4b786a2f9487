"""The types of evaluation results. Their keys are those of metrics.json. Scores are percentages."""

from typing import NotRequired, TypedDict

# The scores are None for a class that has no ground truth.
ClassMetrics = TypedDict(
    "ClassMetrics",
    {
        "boxes": int,
        "AP50": float | None,
        "AP75": float | None,
        "AP50-95": float | None,
        "precision": float | None,
        "recall": float | None,
        "F1": float | None,
        "threshold": float,
    },
)

MetricsSummary = TypedDict(
    "MetricsSummary",
    {
        "photos": int,
        "mAP50": float,
        "mAP75": float,
        "mAP50-95": float,
        "precision": float,
        "recall": float,
        "F1": float,
        "classes": dict[str, ClassMetrics],
    },
)

_ScoreKeys = TypedDict(
    "_ScoreKeys",
    {
        "mAP50_interval": list[float],
        "mAP50-95_interval": list[float],
        "mAP_small": float | None,
        "mAP_medium": float | None,
        "mAP_large": float | None,
    },
)


COST_KEYS = ("parameters", "size_mb", "gflops", "image_size", "fps", "hardware", "images_seen", "minutes", "pretrained")


class PredictionNotes(TypedDict):
    """How a file of predictions was read."""

    classes_by_id: dict[str, str]
    images_without_boxes: int
    min_score: float
    has_val_thresholds: bool


class CheckpointMetrics(MetricsSummary, _ScoreKeys):
    """The metrics of one checkpoint on one split, or of a file of predictions, whose ``COST_KEYS`` are None."""

    name: str
    data: str
    synthetic: bool
    split: str
    leaked_photos: int
    without_leaks: MetricsSummary | None
    parameters: int | None
    size_mb: float | None
    gflops: float | None
    image_size: int | None
    fps: float | None
    hardware: str | None
    images_seen: int | None
    minutes: float | None
    pretrained: bool | None
    xi: list[float]
    data_notes: NotRequired[list[str]]
    predictions: NotRequired[PredictionNotes]
    tta: NotRequired[bool]
    test_evaluator: NotRequired[dict[str, float | str]]


class ExportedModelMetrics(TypedDict):
    """The metrics of one ONNX model on one split.

    ``modes`` maps each inspection mode to the results of ``compute_ap_with_intervals`` and ``compute_alarm_rates``.
    """

    name: str
    sha256: str
    data: str
    split: str
    photos: int
    healthy_photos: int
    data_notes: list[str]
    modes: dict[str, dict[str, float | list[float] | None]]
    leaked_photos: int
    without_leaks: dict[str, dict[str, float | list[float] | None]] | None  # by mode, unless none or all leak

"""The types of evaluation results. Their keys are those of metrics.json. Scores are percentages."""

from typing import NotRequired, TypedDict

# The scores are None for a class that has no ground truth.
ClassMetrics = TypedDict(
    "ClassMetrics",
    {
        "boxes": int,
        "AP50": float | None,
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
        "mAP50-95": float,
        "precision": float,
        "recall": float,
        "F1": float,
        "classes": dict[str, ClassMetrics],
    },
)

_HyphenatedKeys = TypedDict("_HyphenatedKeys", {"mAP50_interval": list[float], "mAP50-95_interval": list[float]})


class CheckpointMetrics(MetricsSummary, _HyphenatedKeys):
    """The metrics of one checkpoint on one split."""

    name: str
    data: str
    synthetic: bool
    split: str
    leaked_photos: int
    without_leaks: MetricsSummary | None
    parameters: int
    size_mb: float
    gflops: float
    image_size: int
    fps: float
    hardware: str
    images_seen: int | None
    minutes: float | None
    pretrained: bool
    xi: list[float]
    data_notes: NotRequired[list[str]]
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
    modes: dict[str, dict[str, float | list[float] | None]]
    leaked_photos: int
    without_leaks: dict[str, dict[str, float | list[float]]] | None  # the APs by mode, unless none or all leak

"""The mean and spread of mAP over seeds, and paired differences between two rows. Values are percentages."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit
from scipy.stats import ttest_ind

from ..evaluation.bootstrap import compute_confidence_interval
from .rows import RowMetrics

type MetricName = Literal["mAP50", "mAP50-95"]
type MetricsBySeed = Mapping[int, RowMetrics]
type MetricsByRow = Mapping[str, MetricsBySeed]


class Estimate(NamedTuple):
    """A mean over seeds, with its uncertainty.

    Attributes:
        mean: The mean.
        std: The sample standard deviation over seeds. None for one seed.
        image_interval: The 95% bootstrap interval of the mean over test images. None without stored resamples.
        seed_interval: The 95% Student's t interval of the mean over seeds. None for one seed.
    """

    mean: float
    std: float | None
    image_interval: Sequence[float] | None
    seed_interval: Sequence[float] | None


def _build_estimate(values: Sequence[float], image_interval: Sequence[float] | None) -> Estimate:
    mean = float(np.mean(values))
    if len(values) == 1:
        return Estimate(mean, None, image_interval, None)
    std = float(np.std(values, ddof=1))
    margin = stdtrit(len(values) - 1, 0.975) * std / len(values) ** 0.5
    return Estimate(mean, std, image_interval, (mean - margin, mean + margin))


def _have_same_data(runs: Sequence[RowMetrics]) -> bool:
    return len({(run["photos_sha256"], frozenset(run["classes"])) for run in runs}) == 1


def _average_resamples(runs: Sequence[RowMetrics], metric: MetricName) -> np.ndarray | None:
    resamples = [run["resampled"] if metric == "mAP50" else run.get("resampled_50_95", []) for run in runs]
    return np.mean(resamples, 0) if all(resamples) and _have_same_data(runs) else None


def estimate_map(row: MetricsBySeed, metric: MetricName) -> Estimate:
    """Summarize one row's ``metric`` over its seeds."""
    runs = list(row.values())
    values = [run[metric] for run in runs]
    if len(runs) == 1:
        return _build_estimate(values, runs[0]["mAP50_interval"] if metric == "mAP50" else runs[0]["mAP50-95_interval"])
    resampled = _average_resamples(runs, metric)
    return _build_estimate(values, None if resampled is None else compute_confidence_interval(resampled))


def estimate_difference(row: MetricsBySeed, baseline: MetricsBySeed, metric: MetricName) -> Estimate | None:
    """Estimate the mean of ``row`` minus that of ``baseline``, each over all its seeds.

    The interval over images is paired by bootstrap resample. That over seeds is paired by seed if both have the same
    seeds, and else is Welch's.

    Returns:
        None if they were tested on different images or classes.
    """
    runs, baseline_runs = list(row.values()), list(baseline.values())
    if not _have_same_data(runs + baseline_runs):
        return None
    resampled, baseline_resampled = _average_resamples(runs, metric), _average_resamples(baseline_runs, metric)
    image_interval = None
    if resampled is not None and baseline_resampled is not None:
        image_interval = compute_confidence_interval(resampled - baseline_resampled)
    if row.keys() == baseline.keys():
        return _build_estimate([row[seed][metric] - baseline[seed][metric] for seed in row], image_interval)
    values, baseline_values = [run[metric] for run in runs], [run[metric] for run in baseline_runs]
    seed_interval = None
    if min(len(values), len(baseline_values)) > 1:
        seed_interval = ttest_ind(values, baseline_values, equal_var=False).confidence_interval()
    return Estimate(float(np.mean(values) - np.mean(baseline_values)), None, image_interval, seed_interval)

"""The images that a test saves: precision-recall curves, the confusion matrix, and ground truth beside detections."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from insulator_inspect.io.images import read_image

from ..evaluation.confusion import compute_confusion_matrix
from ..evaluation.matching import RECALL_POINTS, ClassMatches, EvaluationSample, compute_precision_curves
from .drawing import draw_boxes, draw_text, save_grid
from .plots import create_figure, plot_confusion

WORST_IMAGE_COUNT = 8
PANEL_SIZE_PX = 640


def _count_errors(confusion_matrix: np.ndarray) -> int:
    return int(confusion_matrix.sum() - confusion_matrix.trace())


def draw_comparison(sample: EvaluationSample, classes: Sequence[str]) -> list[np.ndarray]:
    """Return two (H, W, 3) BGR panels of a thresholded sample's image: the ground truth, and the detections."""
    image, size_wh = read_image(Path(sample.path), PANEL_SIZE_PX)
    scale = image.shape[1] / size_wh[0]
    gt_panel = draw_boxes(image, sample.gt_xyxy * scale, sample.gt_labels.tolist(), classes)
    detection_panel = draw_boxes(image, sample.xyxy * scale, sample.labels.tolist(), classes, sample.scores)
    error_count = _count_errors(compute_confusion_matrix(sample, len(classes)))
    draw_text(gt_panel, f"ground truth: {Path(sample.path).name}", 0, image.shape[0])
    draw_text(detection_panel, f"detections: {error_count} errors", 0, image.shape[0])
    return [gt_panel, detection_panel]


def save_error_analysis(samples: Sequence[EvaluationSample], classes: Sequence[str], output_directory: Path) -> None:
    """Write confusion_matrix.png, and worst.jpg with the images that have most errors, from thresholded samples."""
    matrices = [compute_confusion_matrix(sample, len(classes)) for sample in samples]
    plot_confusion(np.sum(matrices, 0), classes, output_directory / "confusion_matrix.png")
    worst_indices = np.argsort([-_count_errors(matrix) for matrix in matrices], kind="stable")[:WORST_IMAGE_COUNT]
    panels = [panel for index in worst_indices for panel in draw_comparison(samples[index], classes)]
    save_grid(panels, output_directory / "worst.jpg", columns=4)


def plot_precision_recall(matches: Sequence[ClassMatches], classes: Sequence[str], path: Path) -> None:
    """Plot each class's interpolated precision-recall curve at IoU 0.5."""
    curves = [compute_precision_curves(class_matches)[0] for class_matches in matches]
    columns = [(100 * RECALL_POINTS).round(), *curves]
    rows = [[None if np.isnan(value) else value for value in row] for row in np.transpose(columns).tolist()]
    with create_figure(path, [["recall", *(f"precision {name}" for name in classes)], *rows]) as axes:
        for name, class_matches, curve in zip(classes, matches, curves, strict=True):
            summary = f"AP50 {curve.mean():.1f}" if class_matches.gt_counts.any() else "no ground truth"
            axes.plot(100 * RECALL_POINTS, curve, label=f"{name}: {summary}")
        axes.set(xlabel="recall (%)", ylabel="precision (%)", xlim=(0, 100), ylim=(0, 101))
        axes.legend()

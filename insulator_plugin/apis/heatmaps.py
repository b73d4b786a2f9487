"""Heatmaps of trained detectors on image files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mmengine.dataset import Compose, pseudo_collate

from insulator_inspect.io.images import read_image_header
from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import make_unique_stems
from insulator_inspect.utils.manifest import write_outputs

from ..visualization.drawing import save_grid
from ..visualization.heatmaps import compute_heatmaps, draw_heatmap_panels
from .inference import TrainedDetector


def _render_rows(
    detector: TrainedDetector, image_path: Path, classes: Sequence[str], layer: str
) -> list[list[np.ndarray]]:
    """Return a row of panels for each class: the image, and then the image under each map."""
    sample = Compose(detector.cfg.test_dataloader.dataset.pipeline)(dict(img_path=str(image_path), img_id=0))
    inputs = detector.model.data_preprocessor(pseudo_collate([sample]), False)["inputs"]
    height, width = sample["data_samples"].img_shape
    image = np.array(sample["inputs"].permute(1, 2, 0).numpy()[:height, :width], order="C")
    labels = [detector.derived_config.classes.index(name) for name in classes]
    maps_by_class = zip(classes, compute_heatmaps(detector.model, inputs, labels, layer), strict=True)
    return [draw_heatmap_panels(image, f"{detector.derived_config.name}: {name}", maps) for name, maps in maps_by_class]


def save_heatmaps(
    detectors: Sequence[TrainedDetector],
    images: Sequence[str | Path],
    output_directory: str | Path,
    class_name: str | None = None,
    layer: str = "neck",
) -> list[Path]:
    """Write a PNG for each image, with a row of score, Grad-CAM and attention maps for each class and detector.

    Args:
        detectors: The models to compare.
        images: Image files.
        output_directory: Where to write STEM.heatmap.png.
        class_name: The only class to draw. By default, every class of the first detector.
        layer: The name of the module whose output Grad-CAM uses.

    Returns:
        The paths of the files written.
    """
    image_paths, output_directory = [Path(image) for image in images], Path(output_directory)
    for image_path in image_paths:
        read_image_header(image_path)
    classes = [normalize_class_name(class_name)] if class_name else detectors[0].derived_config.classes
    for config in (detector.derived_config for detector in detectors):
        if not set(classes) <= set(config.classes):
            raise InputError(f"{config.name} has the classes {config.classes}, not {classes}; see --class")
    names = [f"{stem}.heatmap.png" for stem in make_unique_stems(image_paths)]
    with write_outputs(output_directory, names):
        for image_path, name in zip(image_paths, names, strict=True):
            rows_by_detector = [_render_rows(detector, image_path, classes, layer) for detector in detectors]
            rows = [row for class_rows in zip(*rows_by_detector, strict=True) for row in class_rows]
            columns = max(map(len, rows))
            panels = [panel for row in rows for panel in row + [np.zeros_like(row[0])] * (columns - len(row))]
            save_grid(panels, output_directory / name, columns)
    return [output_directory / name for name in names]

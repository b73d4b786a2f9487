"""Time and memory of ``dataset check`` and ``dataset split``, on a set of any size."""

from pathlib import Path

import cv2
import numpy as np

from insulator_inspect.io.images import read_image
from insulator_inspect.utils.letterbox import compute_scaled_size, resize_image
from insulator_inspect.utils.parallel import map_with_progress
from insulator_plugin.datasets.annotations.structures import AnnotationSet

from .processes import ResourceUsage, measure_command

NOISE_AMPLITUDE = 12  # gray levels


def write_augmented_dataset(
    annotations: AnnotationSet, image_count: int, long_side: int, output_directory: Path
) -> None:
    """Write randomly rotated and zoomed copies, of which few are near-duplicates: the slow case for grouping.

    Above 640 px they are enlarged, with noise so that a file is about as slow to decode as a camera's.
    """
    amplitude = NOISE_AMPLITUDE if long_side > 640 else 0
    noise = np.random.default_rng(0).integers(amplitude + 1, size=(long_side, long_side, 1), dtype=np.uint8)
    noise = noise.repeat(3, 2)

    def write_image(index: int) -> None:
        record, rng = annotations.records[index % len(annotations.records)], np.random.default_rng(index)
        image = read_image(record.path, 640)[0]
        size_wh = np.array(image.shape[1::-1])
        matrix = cv2.getRotationMatrix2D(
            (size_wh * rng.uniform(0.4, 0.6, 2)).tolist(), rng.uniform(0, 360), rng.uniform(0.8, 1.2)
        )
        image = cv2.warpAffine(image, matrix, size_wh.tolist(), borderMode=cv2.BORDER_REFLECT)
        image = resize_image(image, compute_scaled_size(image.shape[1::-1], long_side))
        cv2.imencode(".jpg", cv2.add(image, noise[: len(image), : image.shape[1]]))[1].tofile(
            output_directory / f"{index}.jpg"
        )
        rows = []
        for box in record.boxes:
            low, high = np.reshape(box.xyxy, (2, 2)) * 640 / max(record.size_wh)
            center, box_wh = matrix @ (*(low + high) / 2, 1), np.abs(matrix[:, :2]) @ (high - low)
            rows.append((annotations.classes.index(box.label), *center / size_wh, *np.minimum(box_wh / size_wh, 1)))
        np.savetxt(output_directory / f"{index}.txt", rows)

    output_directory.mkdir(parents=True)
    (output_directory / "classes.txt").write_text("\n".join(annotations.classes), encoding="utf-8")
    map_with_progress(write_image, range(image_count), "Writing images")


def measure_dataset_commands(data_root: Path, temp_directory: Path) -> dict[str, ResourceUsage]:
    """Run ``check`` and then ``split`` from an empty cache. The second reuses the groups that the first found."""
    return {
        action: measure_command(
            "insulator_cli",
            "dataset",
            action,
            data_root,
            "--out",
            temp_directory / action,
            INSULATOR_CACHE=str(temp_directory / "cache"),
        )
        for action in ("check", "split")
    }

"""YOLO text: boxes, polygons, oriented boxes and poses. Boxes have class ids and normalized coordinates."""

from pathlib import Path

from insulator_inspect.io.tables import read_text

from ..structures import BoxAnnotation
from .dialects import reject_text_dialect
from .raw_annotation import RawAnnotation, compute_bounding_box, parse_numbers

MAX_FRACTION = 2  # a box may overhang its image, but past this the numbers are pixels
POSE_TOLERANCE = 0.01  # as a fraction of the image size


def _is_pose(values: list[float]) -> bool:
    """Whether a row that could be a polygon is more plausibly a box followed by keypoints."""
    x, y, width, height, *keypoints = values
    if len(keypoints) % 3 == 0 and set(keypoints[2::3]) <= {0, 1, 2} and (2 in keypoints[2::3] or not any(keypoints)):
        return True  # visibility flags

    def is_inside(point: tuple[float, ...]) -> bool:
        return max(abs(point[0] - x) - width / 2, abs(point[1] - y) - height / 2) <= POSE_TOLERANCE

    if max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) > 0.5 + POSE_TOLERANCE:
        return False
    # Read as a polygon, (width, height) is the second vertex. Only a thin spike has that one far from all the others.
    dimensions = 3 if len(keypoints) % 3 == 0 and set(keypoints[2::3]) <= {0, 1} else 2
    points = [point for point in zip(keypoints[::dimensions], keypoints[1::dimensions], strict=False) if any(point)]
    return all(map(is_inside, points)) and not is_inside((width, height))


def parse_yolo_row(fields: list[str], keypoint_value_count: int | None) -> tuple[str, tuple[float, ...]]:
    """Return the class ID and the normalized xyxy box of a row, or raise ``ValueError``."""
    class_id, *values = parse_numbers(fields)
    if class_id < 0 or not class_id.is_integer():
        raise ValueError(f"the class id is {fields[0]}")
    if keypoint_value_count and len(values) > 5:
        if len(values) - keypoint_value_count not in (4, 5):
            raise ValueError(f"{len(fields)} values, where data.yaml's kpt_shape needs {5 + keypoint_value_count}")
        values = values[:4]
    if len(values) == 5 and not 0 <= values[4] <= 1:
        raise ValueError(
            f"the sixth value, {fields[5]}, is not a confidence; delete it if it is a track id, "
            "or write the four corners (YOLO OBB) if it is an angle"
        )
    if len(values) in (4, 5):  # a fifth value is a saved confidence
        x, y, width, height = values[:4]
        xyxy: tuple[float, ...] = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        xyxy = compute_bounding_box(values)
    else:
        raise ValueError(
            f"{len(fields)} values, where a box has 5, a polygon an odd number from 7, "
            "and a pose needs kpt_shape in data.yaml"
        )
    if max(map(abs, xyxy)) > MAX_FRACTION:
        raise ValueError("coordinates must be fractions of the image's size, from 0 to 1")
    return str(int(class_id)), xyxy


class YoloReader:
    """Reads the files of one dataset, and tracks whether its polygon rows look like undeclared poses.

    Args:
        keypoint_value_count: The product of data.yaml's ``kpt_shape``, or None if it has none.
    """

    def __init__(self, keypoint_value_count: int | None) -> None:
        self.keypoint_value_count = keypoint_value_count
        self.polygon_count = 0
        self.pose_like_rows: list[tuple[RawAnnotation, str]] = []

    def read_file(self, path: Path) -> list[RawAnnotation] | None:
        """Return None for prose, such as a caption."""
        rows = [line.partition("#")[0].split() for line in read_text(path).splitlines()]
        if first_row := next(filter(None, rows), None):
            reject_text_dialect(" ".join(first_row))
            if not any(sum(field[-1].isdigit() for field in fields) * 2 > len(fields) for fields in rows):
                return None
        raw_annotation = RawAnnotation(path, "yolo", path.name)
        for number, fields in enumerate(rows, 1):
            if not fields:
                continue
            source = f"{path}:{number}"
            try:
                raw_annotation.boxes.append(BoxAnnotation(*parse_yolo_row(fields, self.keypoint_value_count), source))
            except ValueError as error:
                raw_annotation.add_parse_error(source, error)
                continue
            if self.keypoint_value_count is None and len(fields) > 6:
                self.polygon_count += 1
                if _is_pose(parse_numbers(fields[1:])):
                    self.pose_like_rows.append((raw_annotation, source))
        return [raw_annotation]

    def reject_undeclared_poses(self) -> None:
        """One row can look like a pose by chance, so the majority of the dataset's polygon rows decides."""
        if 2 * len(self.pose_like_rows) > self.polygon_count:
            error = ValueError(
                "looks like a box followed by keypoints; add `kpt_shape: [COUNT, 2 or 3]` to data.yaml, "
                "or `kpt_shape: []` if the rows are polygons"
            )
            for raw_annotation, source in self.pose_like_rows:
                raw_annotation.add_parse_error(source, error)

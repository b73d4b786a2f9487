"""What geometry derived for one image. It is stored beside the inspection's result, which it leaves as it was."""

from typing import TypedDict

from ..structures.poses import Association, Pose
from ..structures.results import InspectionResult


class ImageGeometry(TypedDict):
    """The stored record.

    Attributes:
        input_hash: Identifies the images and detections of the tower from which it was derived.
        earlier_ids: The defects of earlier flights with which those were compared.
        pose: The camera.
        associations: The index of each associated box among ``boxes`` and then ``weak_boxes``, with its association.
        visible_defect_ids: Those of ``earlier_ids`` whose location is in view and large enough.
    """

    input_hash: str
    earlier_ids: list[str]
    pose: Pose
    associations: list[tuple[int, Association]]
    visible_defect_ids: list[str]


def apply_geometry(image: InspectionResult, geometry: ImageGeometry | None) -> None:
    """Add the pose, the associations and the accepted weak boxes to ``image``, in place, and drop the other ones."""
    weak_boxes = image.pop("weak_boxes", [])
    if geometry is None:
        return
    image["pose"], image["visible_defect_ids"] = geometry["pose"], geometry["visible_defect_ids"]
    boxes, count = image["boxes"] + weak_boxes, len(image["boxes"])
    for index, association in geometry["associations"]:
        boxes[index]["association"] = association
    if accepted_indices := [index for index, _ in geometry["associations"] if index >= count]:
        order = sorted([*range(count), *accepted_indices], key=lambda index: -boxes[index]["score"])
        image["status"], image["boxes"] = "defect", [boxes[index] for index in order]
        for box in image["boxes"]:
            if (insulator_index := box.get("insulator")) is not None:
                box["insulator"] = order.index(insulator_index)

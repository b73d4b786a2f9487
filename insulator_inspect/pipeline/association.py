"""Runs the survey of one tower on its defects, and describes the result for the store."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..geometry.cameras import LocalFrame, normalize_pixels
from ..geometry.intersection import CENTER_SIGMA_RATIO, MAX_CHI_SQUARE, Cluster, Sightings
from ..geometry.poses import create_pose, get_box_center, get_camera_position
from ..geometry.strings import find_disc_position, is_truncated
from ..geometry.survey import Scene, Survey
from ..store.geometry import ImageGeometry
from ..structures.defects import Defect
from ..structures.poses import Association
from ..structures.results import get_image_size
from .cameras import SurveyImage, create_prior, estimate_cameras

TRUNCATED_SIGMA_FACTOR = 3
DISC_SIZE_M, STRING_SIZE_M = 0.25, 2
MAX_LANDMARKS = 150
MIN_EXCLUSION_CHI_SQUARE = 4 * MAX_CHI_SQUARE
MAX_LISTED_CANDIDATES = 10


class KnownDefect(NamedTuple):
    """A defect as the register has it before the survey."""

    defect: Defect
    is_decided: bool  # whether an event has stored its ID
    is_earlier: bool  # whether an earlier flight has a box of it

    @property
    def has_fixed_id(self) -> bool:
        """Whether its ID must outlast the survey, so that it cannot be merged with another such defect."""
        return self.is_decided or self.is_earlier


class _Box(NamedTuple):
    image_index: int
    box_index: int | None  # among the image's ``boxes`` and then ``weak_boxes``
    label: str
    xyxy: Sequence[float]
    score: float
    usual_size_m: float
    owner: KnownDefect | None = None
    own_id: str = ""


def _list_defect_boxes(images: Sequence[SurveyImage], defects: Sequence[KnownDefect]) -> list[list[_Box]]:
    indices, groups = {image.key: index for index, image in enumerate(images)}, []
    for known in defects:
        group = []
        for image_key, _, box, _ in known.defect.observations:
            if image_key in indices and box["is_counted"]:
                # Without an insulator, it may be a disc or a whole defective string.
                size_m = DISC_SIZE_M if box["insulator_number"] else (DISC_SIZE_M * STRING_SIZE_M) ** 0.5
                fields = box["box_index"], known.defect.label, box["xyxy"], box["score"] or 1, size_m
                group.append(_Box(indices[image_key], *fields, known, box["defect_id"]))
        groups += [group] if group else []
    return groups


def _list_weak_boxes(images: Sequence[SurveyImage]) -> list[_Box]:
    return [
        _Box(image_index, box_index, box["label"], box["xyxy"], box["score"], DISC_SIZE_M)
        for image_index, image in enumerate(images)
        for box_index, box in enumerate(image.result.get("weak_boxes", ()), len(image.result["boxes"]))
    ]


def _list_insulator_boxes(images: Sequence[SurveyImage]) -> list[_Box]:
    return [
        _Box(image_index, box_index, box["label"], box["xyxy"], box["score"], STRING_SIZE_M)
        for image_index, image in enumerate(images)
        for box_index, box in enumerate(image.result["boxes"])
        if box["role"] == "insulator"
    ]


def _compute_conflicts(images: Sequence[SurveyImage], boxes: Sequence[_Box]) -> np.ndarray:
    """Mark the boxes of one image, of two classes, of two defects with fixed IDs, or at two positions of a string."""

    def compare_values(values: list[Any]) -> np.ndarray:
        return np.not_equal.outer(values, values)

    fixed_ids = [box.owner.defect.id if box.owner and box.owner.has_fixed_id else "" for box in boxes]
    is_fixed = np.array(list(map(bool, fixed_ids)))
    discs = [box.owner and find_disc_position(images[box.image_index].result, box.xyxy) for box in boxes]
    counts = [disc.disc_count if disc else 0 for disc in discs]
    # Either end of a string may be its first, so only the distance from the nearer end can be compared.
    depths = [min(disc.numbers[0], disc.disc_count + 1 - disc.numbers[-1]) if disc else 0 for disc in discs]
    return (
        ~compare_values([box.image_index for box in boxes])
        | compare_values([box.label for box in boxes])
        | (compare_values(fixed_ids) & is_fixed & is_fixed[:, None])
        | (compare_values(depths) & ~compare_values(counts))
    )


def _create_scene(images: Sequence[SurveyImage], defects: Sequence[KnownDefect]) -> tuple[Scene, list[_Box]]:
    sizes = [get_image_size(image.result) for image in images]
    groups, weak_boxes = _list_defect_boxes(images, defects), _list_weak_boxes(images)
    insulators = _list_insulator_boxes(images)
    whole_insulators = [box for box in insulators if not is_truncated(box.xyxy, sizes[box.image_index])]
    landmarks = sorted(whole_insulators, key=lambda box: -box.score)[:MAX_LANDMARKS]
    boxes = [*(box for group in groups for box in group), *weak_boxes, *landmarks]
    long_sides = np.array(
        [np.ptp(np.reshape(box.xyxy, (2, 2)), 0).max() / max(sizes[box.image_index]) for box in boxes]
    )
    factors = [TRUNCATED_SIGMA_FACTOR if is_truncated(box.xyxy, sizes[box.image_index]) else 1 for box in boxes]
    sightings = Sightings(
        camera_indices=np.array([box.image_index for box in boxes], int),
        points=np.reshape([get_box_center(images[box.image_index].result, box.xyxy) for box in boxes], (-1, 2)),
        sigmas=CENTER_SIGMA_RATIO * long_sides * factors,
        sizes=long_sides.clip(min=1e-4),
        usual_sizes_m=np.array([box.usual_size_m for box in boxes]),
    )
    starts = np.cumsum([0, *map(len, groups), len(weak_boxes), len(landmarks)]).tolist()
    *clusters, weak_indices, landmark_indices = (list(range(*ends)) for ends in pairwise(starts))
    corners = [normalize_pixels(np.reshape(box.xyxy, (2, 2)), sizes[box.image_index]) for box in insulators]
    scene = Scene(
        np.array(sizes),
        sightings,
        np.array([box.label for box in boxes]),
        _compute_conflicts(images, boxes) if boxes else np.empty((0, 0), bool),
        clusters,
        weak_indices,
        landmark_indices,
        np.array([box.image_index for box in insulators], int),
        np.reshape(corners, (-1, 2, 2)),
    )
    return scene, boxes


class _Identity(NamedTuple):
    """The ID of a cluster's undecided boxes, and its defect with a fixed ID."""

    own_id: str
    fixed: KnownDefect | None

    @property
    def defect_id(self) -> str:
        return self.fixed.defect.id if self.fixed else self.own_id


def _identify_cluster(boxes: Sequence[_Box]) -> _Identity:
    owners = [box.owner for box in sorted(boxes, key=lambda box: -box.score) if box.owner]
    fixed = next((owner for owner in owners if owner.has_fixed_id), None)
    free = next((owner for owner in owners if not owner.has_fixed_id), None)
    if fixed and free and fixed.defect.status == "repaired":  # a link would hide the new boxes in a closed defect
        fixed = None
    if fixed and not (fixed.is_decided and free):
        return _Identity(fixed.defect.id, fixed)
    return _Identity((free or owners[0]).defect.id, fixed)


class TowerSurvey:
    """Locates and associates the ``defects`` of one tower.

    Args:
        images: The images of this flight in time order, and then those of earlier flights.
        current_count: The number of the former.
        defects: The open, the repaired and the unreviewed defects.
        input_hash: See ``ImageGeometry``.

    Attributes:
        geometries: The record of each image of this flight, by its key.
        links: For the ID of each group of undecided boxes, the decided defect at whose position they are.
    """

    def __init__(
        self, images: Sequence[SurveyImage], current_count: int, defects: Sequence[KnownDefect], input_hash: str
    ) -> None:
        frame = LocalFrame(*get_camera_position(images[0].result))
        prior = create_prior(images, frame)
        scene, self._boxes = _create_scene(images, defects)
        self._survey = survey = Survey(prior, estimate_cameras(images, prior), scene)
        self._identities = [_identify_cluster([self._boxes[index] for index in item]) for item in survey.clusters]
        self.links = {item.own_id: item.defect_id for item in self._identities if item.own_id != item.defect_id}

        cameras, is_above_take_off = survey.bundle.cameras, "height_m" in images[0].result["pose_tags"]
        sigmas = np.sqrt(np.einsum("ijij->ij", survey.bundle.covariance))
        center, earlier_ids = survey.find_structure_center(), [item.defect.id for item in defects if item.is_earlier]
        self._records = []
        for index in range(current_count):
            pose = create_pose(cameras[index], sigmas[index], frame, survey.is_refined[index], is_above_take_off)
            if center is not None:
                pose["tower_center"] = [round(value, 7) for value in frame.convert_to_degrees(*center.tolist())]
            self._records.append(
                ImageGeometry(
                    input_hash=input_hash, earlier_ids=earlier_ids, pose=pose, associations=[], visible_defect_ids=[]
                )
            )
        for cluster, identity, costs in zip(
            survey.clusters, self._identities, survey.compute_merge_costs(), strict=True
        ):
            self._record_cluster(cluster, identity, costs)
        self.geometries = {image.key: record for image, record in zip(images, self._records, strict=False)}

    def _record_cluster(self, cluster: Cluster, identity: _Identity, costs: np.ndarray) -> None:
        visibility, count = self._survey.compute_visibility(cluster), len(self._records)
        if identity.fixed and identity.fixed.is_earlier:
            for index in np.flatnonzero(visibility.is_certain[:count]):
                self._records[index]["visible_defect_ids"].append(identity.defect_id)
        boxes = [box for index in cluster if (box := self._boxes[index]).image_index < count]
        if identity.fixed and identity.fixed.defect.status == "repaired":
            boxes = [box for box in boxes if box.owner]  # a repaired defect is no evidence for a weak box
        if not boxes:
            return
        view_count = len({*np.flatnonzero(visibility.is_likely[:count]).tolist(), *(box.image_index for box in boxes)})
        others = [(self._identities[index], costs[index]) for index in costs.argsort()]
        association = Association(
            defect_id=identity.own_id,
            view_count=view_count,
            score=round(sum(box.score for box in boxes) / view_count, 4),
            candidate_ids=[other.defect_id for other, cost in others if cost < MAX_CHI_SQUARE][:MAX_LISTED_CANDIDATES],
            excluded_ids=[
                other.defect_id
                for other, cost in others
                if cost > MIN_EXCLUSION_CHI_SQUARE and other.fixed and other.fixed.is_earlier
            ],
        )
        for box in boxes:
            if box.box_index is not None:
                own_id = box.own_id if box.owner and box.owner.has_fixed_id else identity.own_id
                self._records[box.image_index]["associations"].append(
                    (box.box_index, association | {"defect_id": own_id})
                )

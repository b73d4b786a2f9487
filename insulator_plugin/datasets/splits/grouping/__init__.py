"""Groups images that are not independent, by their content, names and GPS positions."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from insulator_inspect.io.images import read_position
from insulator_inspect.utils.files import get_cache_directory, get_file_state, write_json
from insulator_inspect.utils.parallel import map_with_progress

from ...annotations.structures import AnnotationSet, ImageAnnotation
from .augmented import find_augmented_pairs
from .copy_move import CANDIDATE_COUNT, VOTER_COUNT, extract_defect_patches, is_copy_move_match
from .disjoint_set import DisjointSet
from .features import propose_pairs
from .gps_clusters import find_gps_neighbors
from .near_duplicates import find_near_duplicates, read_thumbnail
from .roboflow import find_roboflow_duplicates

GPS_CLUSTER_RADIUS_M = 15.0
NEAR_DUPLICATE, COPY_MOVE, GPS_CLUSTER, USER_GROUP = "near-duplicate", "same defect", "same GPS cluster", "given group"
SAME_VIEW, ROBOFLOW = "same view", "same Roboflow source name"
MIN_COPY_CORRELATION = 0.85  # below this, an aligned pair is usually two exposures from one viewpoint


@dataclass
class ImageGroups:
    """Ids from 0, by ``AnnotationSet.get_image_name``."""

    duplicate_ids: dict[str, int]  # equal for the near-duplicates of one image
    group_ids: dict[str, int]  # equal for images that must stay in one split
    links: list[tuple[str, str, str]]  # (image, image, reason): a spanning tree of each group

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(set(self.group_ids.values()))

    def get_duplicate_ids(self, annotations: AnnotationSet, records: Sequence[ImageAnnotation]) -> list[int]:
        """Return the near-duplicate id of each of ``records``."""
        return [self.duplicate_ids[annotations.get_image_name(record)] for record in records]


def _find_content_links(records: list[ImageAnnotation], defect_classes: list[str]) -> list[tuple[int, int, str]]:
    disjoint_set = DisjointSet(len(records))
    thumbnails = map_with_progress(read_thumbnail, [record.path for record in records], "Finding near-duplicates")
    links = [(a, b, NEAR_DUPLICATE) for a, b in find_near_duplicates(thumbnails) if disjoint_set.merge(a, b)]

    members_by_set = defaultdict(list)
    for index, set_id in enumerate(disjoint_set.list_set_ids()):
        members_by_set[set_id].append(index)
    representatives = sorted(max(members, key=lambda i: len(records[i].boxes)) for members in members_by_set.values())
    for a, b, correlation in find_augmented_pairs([records[index].path for index in representatives]):
        disjoint_set.merge(representatives[a], representatives[b])
        links.append(
            (
                representatives[a],
                representatives[b],
                NEAR_DUPLICATE if correlation > MIN_COPY_CORRELATION else SAME_VIEW,
            )
        )

    patches_by_record = map_with_progress(
        lambda i: extract_defect_patches(records[i], defect_classes), representatives, "Finding copy-move matches"
    )
    patch_records = [
        record_index for record_index, patches in zip(representatives, patches_by_record, strict=True) for _ in patches
    ]
    patches = [patch for patches in patches_by_record for patch in patches]
    for a, mirror, b in propose_pairs(patches, VOTER_COUNT, CANDIDATE_COUNT):
        if disjoint_set.find_root(patch_records[a]) == disjoint_set.find_root(patch_records[b]):
            continue
        if is_copy_move_match(patches[a].mirror() if mirror else patches[a], patches[b]):
            disjoint_set.merge(patch_records[a], patch_records[b])
            links.append((patch_records[a], patch_records[b], COPY_MOVE))
    return links


def _find_content_links_cached(records: list[ImageAnnotation], defect_classes: list[str]) -> list[tuple[int, int, str]]:
    """Cache the links under a digest of the images, their boxes and this package's source."""
    digest = hashlib.sha256(repr(defect_classes).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    for record in records:
        digest.update(ascii((record.path, get_file_state(record.path), [box[:2] for box in record.boxes])).encode())
    if (cache_path := get_cache_directory() / "groups" / f"{digest.hexdigest()}.json").is_file():
        return json.loads(cache_path.read_bytes())
    links = _find_content_links(records, defect_classes)
    with suppress(OSError):  # a read-only home only costs time
        write_json(cache_path, links)
    return links


def find_groups(
    annotations: AnnotationSet, roles: Mapping[str, str | None], gps_radius_m: float = GPS_CLUSTER_RADIUS_M
) -> ImageGroups:
    """Group images by union-find. Copy-move matches are searched for in defects and in classes of unknown role."""
    # Rendered images come last, so that the links, which are among the others, index both lists.
    ordered = sorted(annotations.records, key=lambda record: record.is_rendered)
    names = [annotations.get_image_name(record) for record in ordered]
    records = [record for record in ordered if not record.is_rendered]
    defect_classes = [name for name in annotations.classes if roles.get(name) in ("defect", None)]
    all_links = _find_content_links_cached(records, defect_classes)
    all_links += [(a, b, ROBOFLOW) for a, b in find_roboflow_duplicates([record.path for record in records])]
    all_links += [
        (a, b, GPS_CLUSTER)
        for a, b in find_gps_neighbors([read_position(record.path) for record in records], gps_radius_m)
    ]
    first_members: dict[tuple[int, str], int] = {}
    all_links += [
        (index, first_members.setdefault((record.dataset_index, record.group), index), USER_GROUP)
        for index, record in enumerate(records)
        if record.group
    ]

    duplicate_sets, group_sets = DisjointSet(len(names)), DisjointSet(len(names))
    for a, b, reason in all_links:
        if reason in (NEAR_DUPLICATE, ROBOFLOW):
            duplicate_sets.merge(a, b)
    links = [(names[a], names[b], reason) for a, b, reason in all_links if group_sets.merge(a, b)]
    return ImageGroups(
        dict(zip(names, duplicate_sets.list_set_ids(), strict=True)),
        dict(zip(names, group_sets.list_set_ids(), strict=True)),
        links,
    )

"""The step that surveys each tower with a defect: its poses, its physical defects, and their links to earlier ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from tqdm import tqdm

from ..geometry.features import FEATURE_IMAGE_PX
from ..geometry.poses import has_pose_tags
from ..geometry.towers import convert_to_ecef_m
from ..io.content_id import hash_values
from ..io.images import UnreadableImageError
from ..io.lazy_image import LazyImage
from ..io.source_locator import SourceLocator, read_source_image
from ..store.database import Store
from ..store.events import LINK_EVENT_TYPE, create_event, create_undo_event
from ..store.register import Register
from ..structures.defects import Defect, get_image_key
from ..structures.results import InspectionResult
from .association import KnownDefect, TowerSurvey
from .cameras import SurveyImage
from .crops import decode_jpeg

MAX_SURVEY_IMAGES = 250  # the adjustment's time grows with the cube of this, so a larger tower is surveyed in parts
MAX_EARLIER_IMAGES = 12  # in addition to two of each earlier defect
MAX_VIDEO_FRAMES = 24  # of a tower, in addition to three of each track
PARALLEL_TOWER_DISTANCE_M = 60  # the images of a tower may show another one within this distance
LINK_AUTHOR = "geometry"


class _EarlierDefect(NamedTuple):
    defect: Defect
    store: Store  # which has its previews


class _Site(NamedTuple):
    """The towers that are surveyed together, with their images of this flight and their earlier defects."""

    tower_names: list[str]
    images: dict[str, InspectionResult]
    earlier_defects: list[_EarlierDefect]

    def compute_hash(self) -> str:
        """Return a hash that changes with the images, their tags and their detections."""
        fields = ((image["boxes"], image["pose_tags"], image["latitude"]) for image in self.images.values())
        return hash_values(list(self.images), list(fields))


def _is_counted(defect: Defect) -> bool:
    return defect.status in ("open", "unreviewed") and defect.observations[0].box["is_counted"]


def _is_usable(image: InspectionResult) -> bool:
    return "preview" in image and has_pose_tags(image)


def _list_earlier_defects(
    store: Store, register: Register, previous_stores: Sequence[Store]
) -> dict[str | None, list[_EarlierDefect]]:
    """Return, by tower, earlier flights' open and repaired defects, and the unreviewed in ``previous_stores``."""
    defects = defaultdict[str | None, list[_EarlierDefect]](list)
    for defect in register.defects.values():
        if defect.status in ("open", "repaired") and not all(item.is_current for item in defect.observations):
            defects[defect.tower].append(_EarlierDefect(defect, store))
    listed_ids = set(register.boxes.recorded_ids)
    for source in previous_stores:
        other = Register(source)
        for defect in other.defects.values():
            is_shared = any(item.image_key in register.boxes.images for item in defect.observations)
            if defect.status == "unreviewed" and _is_counted(defect) and defect.tower and not is_shared:
                name = register.towers.adopt_tower(other.towers.towers[defect.tower]).name
                defects[name] += [] if defect.id in listed_ids else [_EarlierDefect(defect, source)]
                listed_ids.add(defect.id)
    return defects


def _group_towers(register: Register, names: Iterable[str]) -> list[list[str]]:
    """Give each of ``names`` its listed neighbors, so that a defect between two lines is seen from both."""
    towers = [tower for tower in register.towers.towers.values() if tower.listed]
    tree = KDTree(np.reshape([convert_to_ecef_m(*tower[1:3]) for tower in towers], (-1, 3)))
    groups, grouped_names = [], set[str]()
    for tower in (register.towers.towers[name] for name in names if name not in grouped_names):
        indices = (
            tree.query_ball_point(convert_to_ecef_m(*tower[1:3]), PARALLEL_TOWER_DISTANCE_M) if tower.listed else []
        )
        groups.append(sorted({tower.name, *(towers[index].name for index in indices)} - grouped_names))
        grouped_names.update(groups[-1])
    return groups


def _list_sites(store: Store, register: Register, earlier: Mapping[str | None, list[_EarlierDefect]]) -> list[_Site]:
    defects = [defect for defect in register.defects.values() if defect.observations[0].box["role"] == "defect"]
    defects = [defect for defect in defects if defect.status == "open" or defect.current_observation]
    image_towers = (register.get_tower_name(item.image_key) for defect in defects for item in defect.observations)
    earlier_towers = {name for name, items in earlier.items() for item in items if item.defect.status != "repaired"}
    names = sorted(filter(None, {*earlier_towers, *image_towers}))
    sites = [
        _Site(group, {}, [item for name in group for item in earlier.get(name, ())])
        for group in _group_towers(register, names)
    ]
    sites_by_name = {name: site for site in sites for name in site.tower_names}
    for result, image in zip(register.iterate_results(store), store.iterate_images(has_geometry=False), strict=True):
        if result["tower"] in sites_by_name and _is_usable(image) and image.get("mode") != "fast":
            sites_by_name[result["tower"] or ""].images[get_image_key(image)] = image
    return [site for site in sites if site.images]


def _load_pixels(image: InspectionResult, locator: SourceLocator, preview: bytes | None) -> np.ndarray | None:
    with suppress(UnreadableImageError):
        if path := locator.find_source(image):
            is_frame = "time_s" in image
            pixels = LazyImage(read_source_image(path, image["time_s"])) if is_frame else None
            return (pixels or LazyImage.open(path, FEATURE_IMAGE_PX)).get_resized(FEATURE_IMAGE_PX)
    return decode_jpeg(preview)


def _sample_keys(keys: Sequence[str], count: int) -> list[str]:
    return [keys[index] for index in np.linspace(0, len(keys) - 1, min(count, len(keys))).round().astype(int)]


def _select_current_keys(site: _Site, defects: Iterable[Defect]) -> list[str]:
    """Return every still image and a sample of the video frames, in time order."""
    frame_keys = [key for key, image in site.images.items() if "frame" in image]
    keys = site.images.keys() - frame_keys | set(_sample_keys(frame_keys, MAX_VIDEO_FRAMES))
    for defect in defects:
        items = sorted(defect.observations, key=lambda item: item.image.get("frame", 0))
        keys.update(_sample_keys([item.image_key for item in items if item.image_key in site.images], 3))
    images = site.images
    return sorted(
        keys, key=lambda key: (images[key].get("capture_time", ""), images[key]["path"], images[key].get("frame", 0))
    )


def _select_earlier_images(site: _Site, register: Register) -> list[tuple[str, InspectionResult, str, Store]]:
    """Return the key, the result, the flight and the store of the best images of the earlier defects."""
    ranked: dict[str, tuple[int, tuple[str, InspectionResult, str, Store]]] = {}
    for defect, source in site.earlier_defects:
        items = (item for item in defect.observations if item.image_key not in site.images and _is_usable(item.image))
        for rank, item in enumerate(
            sorted(items, key=lambda item: item.image.get("capture_time", "")[:10], reverse=True)
        ):
            flight_id = (
                register.get_flight(item.image_key).id if item.image_key in register.captures else defect.flight_id
            )
            if item.image_key not in ranked or rank < ranked[item.image_key][0]:
                ranked[item.image_key] = rank, (item.image_key, item.image, flight_id, source)
    ordered = sorted(ranked.values(), key=lambda entry: entry[0])
    selected = [entry for index, (rank, entry) in enumerate(ordered) if rank < 2 or index < MAX_EARLIER_IMAGES]
    return sorted(selected, key=lambda entry: (entry[2], entry[1].get("capture_time", "")))


def _survey_site(store: Store, register: Register, site: _Site, locator: SourceLocator) -> Iterator[TowerSurvey]:
    def create_image(key: str, result: InspectionResult, flight_id: str, source: Store) -> SurveyImage:
        preview = source.read_thumbnail(result["preview"])
        return SurveyImage(key, result, flight_id, partial(_load_pixels, result, locator, preview))

    box_ids = (defect_id for key in site.images for defect_id in register.boxes.list_defect_ids(key))
    current = {defect.id: defect for id_ in box_ids if (defect := register.find_defect(id_)) and _is_counted(defect)}
    earlier = {item.defect.id: register.defects.get(item.defect.id, item.defect) for item in site.earlier_defects}
    recorded_ids = register.boxes.recorded_ids.keys()
    defects = [
        KnownDefect(defect, not recorded_ids.isdisjoint(defect.member_ids), defect.id in earlier)
        for defect in (earlier | current).values()
    ]
    earlier_images = [create_image(*entry) for entry in _select_earlier_images(site, register)]
    keys = _select_current_keys(site, current.values())
    part_count = -(-len(keys) // MAX_SURVEY_IMAGES)
    for part in batched(keys, -(-len(keys) // part_count), strict=False):
        images = [create_image(key, site.images[key], register.flight.id, store) for key in part]
        yield TowerSurvey(images + earlier_images, len(images), defects, site.compute_hash())


def _is_surveyed(store: Store, site: _Site) -> bool:
    geometries, input_hash = store.read_geometries(site.images.values()), site.compute_hash()
    earlier_ids = {item.defect.id for item in site.earlier_defects if item.defect.status != "repaired"}
    return bool(geometries) and all(
        geometry["input_hash"] == input_hash and earlier_ids.issubset(geometry["earlier_ids"])
        for geometry in geometries
    )


def _revoke_stale_links(store: Store) -> None:
    """Cancel this report's automatic links whose boxes are no longer associated, and that no reviewer has decided."""
    register, associated_ids = Register(store), store.read_associated_ids()
    event_ids = [
        event.id
        for event, change in register.log.iterate_history("merged_into", register.log.list_subjects("merged_into"))
        if event.type == LINK_EVENT_TYPE
        and not event.is_imported
        and change.subject not in register.boxes.recorded_ids
        and change.subject not in associated_ids
    ]
    store.add_events([create_undo_event("undo", LINK_AUTHOR, event_ids)] if event_ids else [])


def locate_defects(store: Store, locator: SourceLocator, previous_stores: Sequence[Store] = ()) -> None:
    """Survey the towers that have a defect or an open one, unless the store has their survey of the same inputs.

    Args:
        store: The report. Each tower is stored atomically, so a stopped run continues.
        locator: Finds the source files. An image whose file is lost is matched by its preview.
        previous_stores: Earlier reports, whose unreviewed detections keep their IDs if they are seen again.
    """
    register = Register(store)
    sites = _list_sites(store, register, _list_earlier_defects(store, register, previous_stores))
    sites = [site for site in sites if not _is_surveyed(store, site)]
    with store.open_transaction():
        store.write_geometries((image, None) for site in sites for image in site.images.values())
        _revoke_stale_links(store)
    register = Register(store) if sites else register
    for site in tqdm(sites, "Locating defects", unit="tower", disable=None, leave=False):
        surveys = list(_survey_site(store, register, site, locator))
        with store.open_transaction():
            for survey in surveys:
                store.write_geometries((site.images[key], record) for key, record in survey.geometries.items())
                for own_id, defect_id in survey.links.items():
                    changes = register.log.create_changes({("merged_into", own_id): defect_id}, {})
                    store.add_events([create_event(LINK_EVENT_TYPE, LINK_AUTHOR, changes)])

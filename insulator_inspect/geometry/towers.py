"""Assigns positions to the nearest listed tower, or else to a cluster."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count, product
from pathlib import PurePosixPath

from ..structures.results import CaptureFields
from ..structures.towers import Tower

EARTH_RADIUS_M = 6_371_000
WIDE_LENS_RADIUS_M = 75  # on real flights the camera was within 34 m of its tower, and 135 m or more from the next
WIDE_LENS_FOCAL_LENGTH_MM = 24
MAX_TOWER_DISTANCE_M = 500  # with any lens
CLUSTER_RADIUS_M = 60
SAME_TOWER_RADIUS_M = 10  # between two lists
SAME_SITE_RADIUS_M = 2 * CLUSTER_RADIUS_M  # a site is placed at its first image, on either side of the tower


def convert_to_ecef_m(latitude: float, longitude: float) -> tuple[float, ...]:
    """Convert degrees to Earth-centered (x, y, z) meters on a sphere, which has no singularity at poles or 180°."""
    latitude_rad, longitude_rad = math.radians(latitude), math.radians(longitude)
    axis_distance_m = EARTH_RADIUS_M * math.cos(latitude_rad)
    x_m, y_m = axis_distance_m * math.cos(longitude_rad), axis_distance_m * math.sin(longitude_rad)
    return x_m, y_m, EARTH_RADIUS_M * math.sin(latitude_rad)


class _SpatialHash:
    """A uniform grid in Earth-centered coordinates, for nearest-neighbor search within ``max_radius_m``."""

    def __init__(self, max_radius_m: float) -> None:
        self._cell_size_m = 2 * max_radius_m
        self._cells: dict[tuple[int, ...], list[tuple[tuple[float, ...], Tower]]] = defaultdict(list)

    def add_tower(self, tower: Tower) -> None:
        point = convert_to_ecef_m(tower.latitude, tower.longitude)
        self._cells[tuple(int(coordinate // self._cell_size_m) for coordinate in point)].append((point, tower))

    def find_nearest(self, latitude: float, longitude: float, radius_m: float) -> tuple[float, Tower] | None:
        if not self._cells:
            return None
        point, size_m = convert_to_ecef_m(latitude, longitude), self._cell_size_m
        cells = product(*({int((value - radius_m) // size_m), int((value + radius_m) // size_m)} for value in point))
        candidates = ((math.dist(point, other), tower) for cell in cells for other, tower in self._cells.get(cell, ()))
        return min((pair for pair in candidates if pair[0] <= radius_m), default=None)


def compute_tower_radius_m(focal_length_mm: float | None) -> float:
    """Return how far from the camera a photographed tower can plausibly be, by the 35 mm equivalent focal length."""
    zoom = max((focal_length_mm or 0) / WIDE_LENS_FOCAL_LENGTH_MM, 1)
    return min(WIDE_LENS_RADIUS_M * zoom, MAX_TOWER_DISTANCE_M)


class TowerIndex:
    """A position that is not near a listed tower joins a cluster, named "Site 1", "Site 2" and so on.

    Args:
        towers: The listed towers.
        radius_m: The greatest distance from a position to its tower. By default it follows from the focal length.

    Attributes:
        towers: The listed towers, the sites and the adopted towers, by name.
        adopted_names: The names of the towers and sites that only other flights recorded.
    """

    def __init__(self, towers: Sequence[Tower], radius_m: float | None = None) -> None:
        self.towers: dict[str, Tower] = {}
        self.adopted_names: set[str] = set()
        self._listed = _SpatialHash(max(radius_m or 0, MAX_TOWER_DISTANCE_M))
        self._sites = _SpatialHash(SAME_SITE_RADIUS_M)
        self._radius_m, self._site_names = radius_m, (f"Site {number}" for number in count(1))
        self._names_by_folded_name: dict[str, str] = {}
        self._counterparts: dict[Tower, Tower] = {}
        for tower in towers:
            self._add_tower(tower)

    def _add_tower(self, tower: Tower) -> Tower:
        self.towers[tower.name] = tower
        (self._listed if tower.listed else self._sites).add_tower(tower)
        if tower.listed:
            self._names_by_folded_name[tower.name.casefold()] = tower.name
        return tower

    def _find_listed_tower(self, capture: CaptureFields) -> tuple[float, Tower] | None:
        camera_radius_m = compute_tower_radius_m(capture.get("focal_length_35mm"))
        is_target = capture.get("position_of") == "target"
        searches = [(capture["latitude"], capture["longitude"], WIDE_LENS_RADIUS_M if is_target else camera_radius_m)]
        if "camera_latitude" in capture:  # the rangefinder may have missed the tower and measured distant ground
            searches.append((capture["camera_latitude"], capture["camera_longitude"], camera_radius_m))
        for latitude, longitude, radius_m in searches:
            if nearest := self._listed.find_nearest(latitude, longitude, self._radius_m or radius_m):
                return nearest
        return None

    def find_nearest_name(self, latitude: float, longitude: float) -> str | None:
        """Return the listed tower that a located object belongs to."""
        nearest = self._listed.find_nearest(latitude, longitude, self._radius_m or WIDE_LENS_RADIUS_M)
        return nearest[1].name if nearest else None

    def _find_directory_tower(self, path: str) -> str | None:
        """Return the listed tower after which the innermost such directory of ``path`` is named."""
        for parent in PurePosixPath(path).parents:
            name = " ".join(parent.name.split())
            if name in self.towers and self.towers[name].listed:
                return name
            if name.casefold() in self._names_by_folded_name:
                return self._names_by_folded_name[name.casefold()]
        return None

    def assign_tower(self, capture: CaptureFields, path: str = "") -> tuple[str | None, float | None]:
        """Return the name of an image's tower or cluster, and the distance in meters if it is a listed tower.

        An image without a position is assigned by the directories of its ``path``, and has no distance.
        """
        if "latitude" not in capture:
            return self._find_directory_tower(path) if self._names_by_folded_name else None, None
        if nearest := self._find_listed_tower(capture):
            return nearest[1].name, round(nearest[0], 1)
        if nearest := self._sites.find_nearest(capture["latitude"], capture["longitude"], CLUSTER_RADIUS_M):
            return nearest[1].name, None
        name = next(name for name in self._site_names if name not in self.towers)
        return self._add_tower(Tower(name, capture["latitude"], capture["longitude"], listed=False)).name, None

    def _find_counterpart(self, tower: Tower) -> Tower | None:
        position, namesake, distance_m = (tower.latitude, tower.longitude), self.towers.get(tower.name), math.inf
        if namesake and namesake.listed == tower.listed:
            distance_m = math.dist(convert_to_ecef_m(*position), convert_to_ecef_m(*namesake[1:3]))
        if distance_m <= SAME_TOWER_RADIUS_M:
            return namesake
        if tower.listed:
            nearest = self._listed.find_nearest(*position, SAME_TOWER_RADIUS_M)
            return nearest[1] if nearest else namesake if distance_m <= WIDE_LENS_RADIUS_M else None
        nearest = self._listed.find_nearest(*position, WIDE_LENS_RADIUS_M)
        nearest = nearest or self._sites.find_nearest(*position, SAME_SITE_RADIUS_M)
        return nearest[1] if nearest else None

    def adopt_tower(self, tower: Tower) -> Tower:
        """Return this flight's counterpart of a tower or a site that was recorded earlier, and add it if there is none.

        A tower is identified by its position, so it may have been renamed. One whose coordinates were corrected is
        identified by its name. Sites are numbered anew in each report, so an added one is marked as earlier.
        """
        if tower not in self._counterparts:
            if not (counterpart := self._find_counterpart(tower)):
                numbered_names = (f"{tower.name} (earlier {number})" for number in count(2))
                names = chain([tower.name] if tower.listed else [], [f"{tower.name} (earlier)"], numbered_names)
                name = next(name for name in names if name not in self.towers)
                counterpart = self._add_tower(tower._replace(name=name))
                self.adopted_names.add(name)
            self._counterparts[tower] = counterpart
        return self._counterparts[tower]

"""Assigns positions to the nearest listed tower, or else to a cluster."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .io.tower_lists import read_tower_records
from .io.tower_names import name_towers
from .structures.results import CaptureFields

EARTH_RADIUS_M = 6_371_000
WIDE_LENS_RADIUS_M = 75  # on real flights the camera was within 34 m of its tower, and 135 m or more from the next
WIDE_LENS_FOCAL_LENGTH_MM = 24
MAX_TOWER_DISTANCE_M = 500  # with any lens
CLUSTER_RADIUS_M = 60


class Tower(NamedTuple):
    """A tower or a cluster, at a position in WGS 84 degrees."""

    name: str
    latitude: float
    longitude: float
    listed: bool = True  # False for a cluster of images, whose position is that of its first image
    attributes: tuple[tuple[str, str], ...] = ()  # the other columns of the tower list, as (heading, value)


def read_towers(path: Path, name_field: str | None = None) -> list[Tower]:
    """Read and validate a tower list in CSV, KML, KMZ or GeoJSON. ``name_field`` is the heading of the names."""
    return [
        Tower(name, record.latitude, record.longitude, attributes=tuple(record.fields.items()))
        for name, record in name_towers(read_tower_records(path), name_field).items()
    ]


def convert_to_ecef_m(latitude: float, longitude: float) -> tuple[float, ...]:
    """Convert degrees to Earth-centered (x, y, z) meters on a sphere, which has no singularity at poles or 180°."""
    latitude_rad, longitude_rad = math.radians(latitude), math.radians(longitude)
    axis_distance_m = EARTH_RADIUS_M * math.cos(latitude_rad)
    x_m, y_m = axis_distance_m * math.cos(longitude_rad), axis_distance_m * math.sin(longitude_rad)
    return x_m, y_m, EARTH_RADIUS_M * math.sin(latitude_rad)


class _SpatialHash:
    """A uniform grid in Earth-centered coordinates, for nearest-neighbor search within ``radius_m``."""

    def __init__(self, radius_m: float) -> None:
        self.radius_m = radius_m
        self.cells: dict[tuple[int, ...], list[tuple[tuple[float, ...], Tower]]] = defaultdict(list)

    def add(self, tower: Tower) -> None:
        point = convert_to_ecef_m(tower.latitude, tower.longitude)
        self.cells[tuple(int(coordinate // self.radius_m) for coordinate in point)].append((point, tower))

    def find_nearest(self, latitude: float, longitude: float) -> tuple[float, Tower] | None:
        point = convert_to_ecef_m(latitude, longitude)
        cells = product(*([int(coordinate // self.radius_m) + step for step in (-1, 0, 1)] for coordinate in point))
        candidates = ((math.dist(point, other), tower) for cell in cells for other, tower in self.cells.get(cell, ()))
        return min((pair for pair in candidates if pair[0] <= self.radius_m), default=None)


def compute_tower_radius_m(focal_length_mm: float | None) -> float:
    """Return how far from the camera a photographed tower can plausibly be, by the 35 mm equivalent focal length."""
    zoom = max((focal_length_mm or 0) / WIDE_LENS_FOCAL_LENGTH_MM, 1)
    return min(WIDE_LENS_RADIUS_M * zoom, MAX_TOWER_DISTANCE_M)


class TowerIndex:
    """A position that is not near a listed tower joins a cluster, named "Site 1", "Site 2" and so on.

    Args:
        towers: The listed towers.
        radius_m: The greatest distance from a position to its tower. By default it follows from the focal length.
    """

    def __init__(self, towers: Sequence[Tower], radius_m: float | None = None) -> None:
        self.listed, self.clusters = _SpatialHash(radius_m or MAX_TOWER_DISTANCE_M), _SpatialHash(CLUSTER_RADIUS_M)
        self.towers = {tower.name: tower for tower in towers}
        self._radius_m, self._cluster_count = radius_m, 0
        self._names_by_folded_name = {tower.name.casefold(): tower.name for tower in towers}
        for tower in towers:
            self.listed.add(tower)

    def _find_listed_tower(self, capture: CaptureFields) -> tuple[float, Tower] | None:
        camera_radius_m = compute_tower_radius_m(capture.get("focal_length_35mm"))
        is_target = capture.get("position_of") == "target"
        searches = [(capture["latitude"], capture["longitude"], WIDE_LENS_RADIUS_M if is_target else camera_radius_m)]
        if "camera_latitude" in capture:  # the rangefinder may have missed the tower and measured distant ground
            searches.append((capture["camera_latitude"], capture["camera_longitude"], camera_radius_m))
        for latitude, longitude, radius_m in searches:
            nearest = self.listed.find_nearest(latitude, longitude)
            if nearest and nearest[0] <= (self._radius_m or radius_m):
                return nearest
        return None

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
            return self._find_directory_tower(path), None
        if nearest := self._find_listed_tower(capture):
            return nearest[1].name, round(nearest[0], 1)
        if nearest := self.clusters.find_nearest(capture["latitude"], capture["longitude"]):
            return nearest[1].name, None
        self._cluster_count += 1
        while (name := f"Site {self._cluster_count}") in self.towers:
            self._cluster_count += 1
        self.towers[name] = Tower(name, capture["latitude"], capture["longitude"], listed=False)
        self.clusters.add(self.towers[name])
        return name, None

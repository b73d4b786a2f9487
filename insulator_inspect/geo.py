"""Assigns positions to the nearest listed tower, or else to a cluster."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from .io.tower_lists import read_tower_records
from .io.tower_names import name_towers

EARTH_RADIUS_M = 6_371_000
MAX_TOWER_DISTANCE_M = 500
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


class TowerIndex:
    """A position that is not near a listed tower joins a cluster, named "Site 1", "Site 2" and so on."""

    def __init__(self, towers: Sequence[Tower]) -> None:
        self.listed, self.clusters = _SpatialHash(MAX_TOWER_DISTANCE_M), _SpatialHash(CLUSTER_RADIUS_M)
        self.towers = {tower.name: tower for tower in towers}
        self._cluster_count = 0
        for tower in towers:
            self.listed.add(tower)

    def assign_tower(
        self, latitude: float, longitude: float, fallback: tuple[float, float] | None = None
    ) -> tuple[str, float | None]:
        """Return the name of the tower or cluster, and the distance in meters if it is a listed tower.

        ``fallback`` is the camera's position, for a rangefinder that missed the tower and measured distant ground.
        """
        if nearest := self.listed.find_nearest(latitude, longitude) or (
            fallback and self.listed.find_nearest(*fallback)
        ):
            return nearest[1].name, round(nearest[0], 1)
        if nearest := self.clusters.find_nearest(latitude, longitude):
            return nearest[1].name, None
        self._cluster_count += 1
        while (name := f"Site {self._cluster_count}") in self.towers:
            self._cluster_count += 1
        self.towers[name] = Tower(name, latitude, longitude, listed=False)
        self.clusters.add(self.towers[name])
        return name, None

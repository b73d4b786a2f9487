"""Assigns positions to the nearest listed tower, or else to a cluster."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from .io.tower_lists import read_tower_records
from .utils.errors import InputError

EARTH_RADIUS_M = 6_371_000
MAX_TOWER_DISTANCE_M = 500
CLUSTER_RADIUS_M = 60

_TO_ASCII = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # full-width forms
_NUMBER = r"(\d+(?:[.,]\d*)?(?:E[-+]?\d+)?)"
_ANGLE = re.compile(rf"([-+NSEW]?) ?{_NUMBER}(?:[°º ]+(?:{_NUMBER}['′’ ]*(?:{_NUMBER}[\"″”']*)?)?)? ?([NSEW]?)")


class Tower(NamedTuple):
    """A tower or a cluster, at a position in WGS 84 degrees."""

    name: str
    latitude: float
    longitude: float
    listed: bool = True  # False for a cluster of images, whose position is that of its first image
    attributes: tuple[tuple[str, str], ...] = ()  # the other columns of the tower list, as (heading, value)


def _parse_degrees(text: str, hemispheres: str, limit: int, description: str) -> float:
    """Parse decimal degrees, or degrees, minutes and seconds. ``hemispheres`` has the positive letter first."""
    if len(text) < 100 and (match := _ANGLE.fullmatch(" ".join(text.translate(_TO_ASCII).upper().split()))):
        prefix, *numbers, suffix = match.groups()
        parts = [float(number.replace(",", ".")) for number in numbers if number]
        degrees, sign = sum(part / 60**power for power, part in enumerate(parts)), prefix + suffix
        if sign in ("", "+", "-", *hemispheres) and degrees <= limit and max(parts[1:], default=0) < 60:
            return -degrees if sign in ("-", hemispheres[1]) else degrees
    raise InputError(f"{description} is '{text}': expected WGS 84 degrees from -{limit} to {limit}, as in EPSG:4326")


def read_towers(path: Path) -> list[Tower]:
    """Read and validate a tower list in CSV, KML, KMZ or GeoJSON."""
    towers: dict[str, Tower] = {}
    for record in read_tower_records(path):
        if not (name := " ".join(record.name.replace("\0", " ").split())):
            raise InputError(f"{record.location}: the tower has no name")
        latitude = _parse_degrees(record.latitude, "NS", 90, f"{record.location}: {name}'s latitude")
        longitude = _parse_degrees(record.longitude, "EW", 180, f"{record.location}: {name}'s longitude")
        attributes = tuple((heading, value.replace("\0", "")) for heading, value in record.attributes.items())
        first = towers.setdefault(name, Tower(name, latitude, longitude, attributes=attributes))
        if (first.latitude, first.longitude) != (latitude, longitude):
            raise InputError(f"{record.location}: {name} is listed twice, at different positions; use unique names")
    if not towers:
        raise InputError(f"{path}: lists no towers")
    return list(towers.values())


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

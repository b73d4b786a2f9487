"""A tower of the line."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Tower(NamedTuple):
    """A listed tower or a site, at a position in WGS 84 degrees."""

    name: str
    latitude: float
    longitude: float
    listed: bool = True  # False for a site: a cluster of images, whose position is that of its first image
    attributes: tuple[tuple[str, str], ...] = ()  # the other columns of the tower list, as (heading, value)


def parse_tower(fields: Sequence[Any]) -> Tower:
    """Restore a ``Tower`` from the list that JSON makes of it."""
    name, latitude, longitude, listed, attributes = fields
    return Tower(name, latitude, longitude, bool(listed), tuple(map(tuple, attributes)))

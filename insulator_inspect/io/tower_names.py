"""Chooses each listed tower's name from its fields, and makes the names unique."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from ..utils.errors import InputError
from .tables import format_headings, normalize_heading

SAME_TOWER_DISTANCE_M = 5
_METERS_PER_DEGREE = 111_195

_TOWER_NOUNS = ("tower", "structure", "pole", "pylon")
_OTHER_NOUNS = ("mast", "support", "struct", "str", "twr", "asset", "facility", "equipment")
_NUMBER_SUFFIXES = ("no", "number", "num", "name")
_OSM_ID_HEADINGS = ("@id", "osm_id", "full_id")
_ID_HEADINGS = (*(f"{noun} id" for noun in _OTHER_NOUNS), *_OSM_ID_HEADINGS)
# In order of preference. "ref" is OpenStreetMap's tag for the number on the tower.
_NAME_HEADINGS = (
    "tower",
    *(f"{noun} {suffix}" for suffix in ("id", *_NUMBER_SUFFIXES) for noun in _TOWER_NOUNS),
    *("杆塔号", "杆塔", "ref", "name", *_TOWER_NOUNS[1:], "label", "杆塔编号", "塔号", "杆号"),
    *(f"{noun} {suffix}" for suffix in ("ref", "nr", "tag", "code") for noun in (*_TOWER_NOUNS, *_OTHER_NOUNS)),
    *(f"{noun} {suffix}" for suffix in _NUMBER_SUFFIXES for noun in _OTHER_NOUNS),
    *(*_ID_HEADINGS, "objectid", "oid", "fid", "number", "globalid"),
)
_LINE_HEADINGS = (
    *(f"{noun} {suffix}" for noun in ("line", "circuit", "feeder") for suffix in ("", "id", "ref", *_NUMBER_SUFFIXES)),
    *("route", "线路", "线路名称"),
)
_CONSTRUCTION_TYPE = re.compile(
    r"\b(lattice|tubular|monopole|steel|wood|wooden|concrete|guyed|frame|suspension|tension|dead.?end)\b", re.IGNORECASE
)


class TowerRecord(NamedTuple):
    """A point of a tower list, at a position in WGS 84 degrees."""

    location: str  # in the file, for error messages
    latitude: float
    longitude: float
    fields: dict[str, str]  # values by heading
    group: str = ""  # the name of the KML folder, which is usually that of the line


def _select_headings(headings: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the ``headings`` that are among ``names``, in the order of ``names``."""
    matches = defaultdict(list)
    for heading in headings:
        matches[normalize_heading(heading)].append(heading)
    return [heading for name in names for heading in matches.pop(normalize_heading(name), ())]


def _is_category(heading: str, records: Sequence[TowerRecord], is_osm_export: bool) -> bool:
    """Return whether a field classifies the towers, as ``structure=lattice`` does, and does not identify them."""
    points = {(value, record.latitude, record.longitude) for record in records if (value := record.fields.get(heading))}
    words = [value for value, _, _ in points if len(value) > 2 and not re.search(r"\d", value)]
    if len(words) <= len(points) / 2:
        return False
    if len(set(words)) <= len(words) / 2:
        return True
    if normalize_heading(heading) not in _TOWER_NOUNS:
        return False
    return is_osm_export or sum(bool(_CONSTRUCTION_TYPE.search(word)) for word in words) >= len(words) / 2


def _rank_name_headings(records: Sequence[TowerRecord], headings: list[str], name_field: str | None) -> list[str]:
    """Return the headings that can give a name, in order of preference."""
    is_osm_export = "power" in headings or any(heading in headings for heading in _OSM_ID_HEADINGS)
    candidates = _select_headings(headings, _NAME_HEADINGS)
    candidates = [heading for heading in candidates if not _is_category(heading, records, is_osm_export)]
    if name_field is None:
        return candidates
    requested = [name_field] if name_field in headings else _select_headings(headings, [name_field])
    if not requested:
        raise InputError(
            f"{records[0].location}: --tower-name is '{name_field}', but the list's fields with values are "
            f"{format_headings(headings)}"
        )
    return requested + candidates


def _drop_duplicate_points(records: Sequence[TowerRecord]) -> list[TowerRecord]:
    """Keep the first of the ``records`` within ``SAME_TOWER_DISTANCE_M``: a tower may be listed once per circuit."""
    if len(records) == 1:
        return list(records)
    cells: dict[tuple[int, ...], list[tuple[float, float]]] = defaultdict(list)
    meters_per_longitude = _METERS_PER_DEGREE * math.cos(math.radians(records[0].latitude))
    distinct_records = []
    for record in records:
        point = (record.longitude * meters_per_longitude, record.latitude * _METERS_PER_DEGREE)
        column, row = (int(coordinate // SAME_TOWER_DISTANCE_M) for coordinate in point)
        nearby_cells = product(range(column - 1, column + 2), range(row - 1, row + 2))
        neighbors = (neighbor for cell in nearby_cells for neighbor in cells.get(cell, ()))
        if all(math.dist(point, neighbor) > SAME_TOWER_DISTANCE_M for neighbor in neighbors):
            cells[column, row].append(point)
            distinct_records.append(record)
    return distinct_records


def _qualify_name(
    name: str, records: Sequence[TowerRecord], line_headings: list[str], id_headings: list[str]
) -> Iterable[list[str]]:
    """Yield alternative names for ``records``, which share ``name``, in order of preference.

    None depends on the order of the rows, so that the next export of the list gives the same names.
    """
    alternatives = [[record.fields.get(heading, "") for record in records] for heading in line_headings]
    alternatives.append([record.group for record in records])
    alternatives += [[record.fields.get(heading, "") for record in records] for heading in id_headings]
    alternatives.append([f"{record.latitude:.5f}, {record.longitude:.5f}" for record in records])
    for qualifiers in alternatives:
        if all(qualifiers) and len(set(qualifiers)) == len(records):
            yield [f"{name} ({' '.join(qualifier.split())})" for qualifier in qualifiers]


def name_towers(records: Sequence[TowerRecord], name_field: str | None = None) -> dict[str, TowerRecord]:
    """Map a unique name to each tower, whose ``fields`` no longer have the one that gave the name.

    A tower's name is its first non-empty name field. Where towers share one, each gets its line, its ID or its
    position in brackets.

    Args:
        records: The points of a tower list, with non-empty fields only.
        name_field: The heading to prefer to those that are recognized.
    """
    headings = list({heading: None for record in records for heading in record.fields})
    name_headings = _rank_name_headings(records, headings, name_field)
    records_by_name = defaultdict(list)
    for record in records:
        name_heading = next((heading for heading in name_headings if heading in record.fields), None)
        if name_heading is None:
            raise InputError(
                f"{record.location}: the tower has no name. The list's fields with values are "
                f"{format_headings(headings)}, and names come from {format_headings(name_headings)}; "
                "fill in the name, or choose a field with --tower-name FIELD"
            )
        attributes = dict(record.fields)
        name = " ".join(attributes.pop(name_heading).split())
        records_by_name[name].append(record._replace(fields=attributes))

    line_headings = _select_headings(headings, _LINE_HEADINGS)
    id_headings = _select_headings(headings, _ID_HEADINGS)
    towers: dict[str, TowerRecord] = {}
    for name, same_name_records in records_by_name.items():
        distinct_records = _drop_duplicate_points(same_name_records)
        if len(distinct_records) == 1:
            towers[name] = distinct_records[0]
            continue
        for names in _qualify_name(name, distinct_records, line_headings, id_headings):
            if not any(new_name in records_by_name or new_name in towers for new_name in names):
                towers.update(zip(names, distinct_records, strict=True))
                break
        else:
            raise InputError(f"{distinct_records[1].location}: {name} is listed twice; use unique names")
    return towers
